// The flame graph, roots on top. Only the rows in view are painted.

import { amountWithUnit, find, make, percent, setStatus, swatch } from './dom.js';
import { get, openFunction, set } from './state.js';

/** @import { Cell, Flame } from './api.js' */

const ROW = 18;
const KINDS = ['js', 'wasm', 'regexp', 'builtin', 'native', 'kernel', 'unknown'];
const TIERS = ['ignition', 'sparkplug', 'maglev', 'turbofan'];

const canvas = make('canvas');
const sheet = make('div', '', canvas);
const panel = make('div', 'scroll flame', sheet);
panel.tabIndex = 0;
panel.ariaLabel = 'Flame graph: arrows move, Enter zooms, c opens the code';

/** @type {Flame} */
let flame = { unit: 'samples', whole: 0, width: 0, found: null, functions: [], cells: [] };
/** @type {Cell | undefined} */
let current;
let zoomedTo = '';

/** A canvas cannot read `light-dark()`, but an element resolves it. */
function palette() {
  const probe = document.body.appendChild(make('span'));
  const entries = [...KINDS, ...TIERS, 'liftoff', 'text', 'found', 'accent'].map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return /** @type {Record<string, string>} */ (Object.fromEntries(entries));
}

/** @param {Cell} cell */
function extent([, , start, total]) {
  const scale = panel.clientWidth / flame.width;
  return [start * scale, Math.min(total, flame.width) * scale];
}

/** @param {Cell} cell */
function colourOf([, , , , , index, tier]) {
  const { kind } = flame.functions[index];
  return get('colour') === 'tier' ? (tier ?? (kind === 'js' ? 'js' : 'unknown')) : kind;
}

function paint() {
  const [context, colours, ratio] = [canvas.getContext('2d'), palette(), devicePixelRatio];
  if (!context) return;
  [canvas.width, canvas.height] = [panel.clientWidth * ratio, panel.clientHeight * ratio];
  [canvas.style.width, canvas.style.height] = [`${panel.clientWidth}px`, `${panel.clientHeight}px`];
  context.scale(ratio, ratio);
  context.font = '11.5px system-ui, sans-serif';
  context.textBaseline = 'middle';
  const [rootDepth, top, height] = [flame.cells.find(([node]) => String(node) === get('root'))?.[1] ?? 0, panel.scrollTop, panel.clientHeight];
  for (const cell of flame.cells) {
    const [, depth, , , , index, , found] = cell;
    const y = depth * ROW - top;
    if (y < -ROW || y > height) continue;
    const [x, width] = extent(cell);
    context.globalAlpha = depth < rootDepth || (flame.found !== null && !found) ? 0.45 : 1;
    context.fillStyle = colours[found ? 'found' : colourOf(cell)];
    const opacity = context.globalAlpha;
    // Neighbours of one kind differ a little.
    context.globalAlpha *= 1 - (((flame.functions[index].id ?? 0) * 7) % 11) / 40;
    context.fillRect(x, y, Math.max(width - 1, 0.6), ROW - 1);
    context.globalAlpha = opacity;
    if (width < 24) continue;
    context.save();
    context.beginPath();
    context.rect(x, y, width - 4, ROW);
    context.clip();
    const { name, place } = flame.functions[index];
    context.fillStyle = colours.text;
    context.fillText(name, x + 4, y + ROW / 2);
    context.globalAlpha *= 0.55;
    context.fillText(place.slice(place.lastIndexOf('/') + 1), x + 12 + context.measureText(name).width, y + ROW / 2);
    context.restore();
  }
  if (current) {
    const [x, width] = extent(current);
    [context.globalAlpha, context.strokeStyle, context.lineWidth] = [1, colours.accent, 2];
    context.strokeRect(x + 1, current[1] * ROW - top + 1, Math.max(width - 3, 1), ROW - 3);
  }
}

/** @param {Cell | undefined} cell */
function point(cell) {
  current = cell;
  const describe = (/** @type {number} */ count) => `${percent(count, flame.whole)} (${amountWithUnit(count, flame.unit)})`;
  if (cell) {
    const [, , , total, own, index, tier] = cell;
    const { name, place } = flame.functions[index];
    const details = `  total ${describe(total)}, self ${describe(own)}  `;
    setStatus(swatch(colourOf(cell)), make('b', '', name), details, make('span', 'faint', `${tier ?? ''} ${place}`));
  } else if (flame.found === null) {
    setStatus(amountWithUnit(flame.whole, flame.unit), make('span', 'faint', ' · Click to zoom, Ctrl-click for the code, Esc to go back out'));
  } else {
    setStatus(`Found in ${describe(flame.found)}`);
  }
  paint();
}

/** @param {MouseEvent} event */
function cellAt({ offsetX, offsetY }) {
  const depth = Math.floor((offsetY + panel.scrollTop) / ROW);
  return flame.cells.find((cell) => {
    const [x, width] = extent(cell);
    return cell[1] === depth && offsetX >= x && offsetX < x + width;
  });
}

/** The cell that an arrow key leads to. @param {string} key @param {Cell} from */
function neighbour(key, from) {
  const at = flame.cells.indexOf(from);
  const [before, after, depth] = [flame.cells.slice(0, at), flame.cells.slice(at + 1), from[1]];
  if (key === 'ArrowUp') return before.findLast((cell) => cell[1] === depth - 1);
  if (key === 'ArrowLeft') return before.findLast((cell) => cell[1] === depth);
  if (key === 'ArrowRight') return after.find((cell) => cell[1] === depth);
  return after[0]?.[1] === depth + 1 ? after[0] : undefined;
}

canvas.addEventListener('mousemove', (event) => {
  const cell = cellAt(event);
  if (cell !== current) point(cell);
});
canvas.addEventListener('mouseleave', () => point(undefined));
canvas.addEventListener('click', (event) => {
  const cell = cellAt(event);
  if (cell && (event.ctrlKey || event.metaKey)) openFunction(flame.functions[cell[5]].id);
  else if (cell) set({ root: cell[0] });
});
panel.addEventListener('scroll', paint);
panel.addEventListener('keydown', (event) => {
  if (event.key.startsWith('Arrow')) {
    event.preventDefault();
    const cell = current ? (neighbour(event.key, current) ?? current) : flame.cells[0];
    panel.scrollTop = Math.min(Math.max(panel.scrollTop, (cell[1] + 2) * ROW - panel.clientHeight), cell[1] * ROW);
    point(cell);
  } else if (current && event.key === 'Enter') set({ root: current[0] });
  else if (current && event.key === 'c') openFunction(flame.functions[current[5]].id);
});
new ResizeObserver(paint).observe(panel);

/** @param {HTMLElement} view @param {Flame} answer */
export function drawFlame(view, answer) {
  if (answer.cells.length === 0) return view.replaceChildren(make('p', 'empty', 'There are no samples here.'));
  flame = answer;
  if (!panel.isConnected) {
    view.replaceChildren(panel);
    if (!(document.activeElement instanceof HTMLInputElement)) panel.focus();
  }
  sheet.style.height = `${(flame.cells.reduce((deepest, cell) => Math.max(deepest, cell[1]), 0) + 2) * ROW}px`;
  if (zoomedTo !== get('root')) {
    zoomedTo = get('root');
    panel.scrollTop = ((flame.cells.find(([node]) => String(node) === zoomedTo)?.[1] ?? 0) - 3) * ROW;
  }
  const names = get('colour') === 'tier' ? TIERS : KINDS.filter((name) => flame.functions.some(({ kind }) => kind === name));
  find('#legend', HTMLElement).replaceChildren(...names.map((name) => make('span', '', swatch(name), name)));
  return point(flame.cells.find(([node]) => node === current?.[0]));
}
