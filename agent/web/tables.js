// The views that are tables: functions flat or as trees, deopts and stalls.

import { amount, amountWithUnit, button, make, percent, setStatus, swatch, time } from './dom.js';
import { openFunction } from './state.js';
import { openStall } from './timeline.js';

/** @import { Deopt, Table, Timeline } from './api.js' */

/** A row's callees start open if it has this much of the whole, and the row is not too deep. */
const OPEN_SHARE = 0.2;
const OPEN_DEPTH = 60;

/** The paths that the user has opened or closed. @type {Map<string, boolean>} */
const toggled = new Map();

/** @param {string} text */
const number = (text) => make('td', 'number', text);

/** @param {number} part @param {number} whole */
function bar(part, whole) {
  const cell = make('td', 'number bar', percent(part, whole));
  cell.style.setProperty('--share', percent(part, whole));
  return cell;
}

/** @param {(HTMLElement)[]} cells @param {() => void} [open] what Enter does */
function row(cells, open) {
  const element = make('tr', '', ...cells);
  element.tabIndex = 0;
  element.addEventListener('keydown', (event) => {
    const next = { ArrowDown: element.nextElementSibling, ArrowUp: element.previousElementSibling }[event.key];
    if (next instanceof HTMLElement) {
      event.preventDefault();
      next.focus();
    } else if (event.key === 'Enter' && event.target === element) open?.();
  });
  return element;
}

/**
 * Keeps the scroll position and the focus if the view has the same table already.
 * @param {HTMLElement} view @param {string[]} headings those of numbers start with `#` @param {HTMLElement[]} rows @param {string} empty
 */
function show(view, headings, rows, empty) {
  const head = headings.map((text) => make('th', text.startsWith('#') ? 'number' : '', text.replace('#', '')));
  const panel = make('div', 'scroll', make('table', '', make('thead', '', make('tr', '', ...head)), make('tbody', '', ...rows)));
  panel.dataset.headings = headings.join();
  const old = view.firstElementChild;
  const top = old instanceof HTMLElement && old.dataset.headings === panel.dataset.headings ? old.scrollTop : 0;
  const focused = document.activeElement?.closest('tr')?.sectionRowIndex;
  view.replaceChildren(rows.length > 0 ? panel : make('p', 'empty', empty));
  panel.scrollTop = top;
  if (focused !== undefined) rows[focused]?.focus({ preventScroll: true });
}

/** @param {HTMLElement} view @param {Table} table @param {'flat' | 'top-down' | 'bottom-up'} shape */
export function drawTable(view, table, shape) {
  const { unit, whole, functions } = table;
  const [rows, path] = /** @type {[HTMLElement[], number[]]} */ ([[], []]);
  let hiddenBelow = Infinity;
  table.rows.forEach(([depth, total, own, index, found], at) => {
    if (depth > hiddenBelow) return;
    const { id, name, place, kind } = functions[index];
    path.splice(depth, Infinity, id ?? -1);
    const [key, hasChildren] = [`${shape}${path}`, table.rows[at + 1]?.[0] > depth];
    const open = toggled.get(key) ?? (shape === 'top-down' && total >= OPEN_SHARE * whole && depth < OPEN_DEPTH);
    hiddenBelow = open ? Infinity : depth;
    const turn = (/** @type {boolean} */ to) => {
      toggled.set(key, to);
      drawTable(view, table, shape);
    };
    const twist = hasChildren ? button('twist', () => turn(!open), open ? '▾' : '▸') : make('button', 'twist');
    const link = button('name', () => openFunction(id), name);
    [twist.tabIndex, link.tabIndex, twist.hidden] = [-1, -1, shape === 'flat'];
    const title = make('td', '', twist, swatch(kind), link, make('span', 'faint', place));
    title.style.paddingLeft = `${10 + depth * 12}px`;
    const counts = { flat: [own, total], 'top-down': [total, own], 'bottom-up': [total] }[shape];
    const element = row([...counts.flatMap((count) => [bar(count, whole), number(amount(count, unit))]), title], () => openFunction(id));
    element.classList.toggle('found', found && shape !== 'flat');
    element.addEventListener('keydown', (event) => {
      if (hasChildren && ['ArrowRight', 'ArrowLeft'].includes(event.key)) turn(event.key === 'ArrowRight');
    });
    rows.push(element);
  });
  const count = unit === 'samples' ? '#Samples' : '#Time';
  const headings = {
    flat: ['#Self', count, '#Total', count, 'Function'],
    'top-down': ['#Total', count, '#Self', count, 'Function, then its callees'],
    'bottom-up': ['#Total', count, 'Function, then its callers'],
  };
  show(view, headings[shape], rows, 'There are no samples here.');
  setStatus(amountWithUnit(whole, unit), make('span', 'faint', ' · Click a name for its code'));
}

/** @param {HTMLElement} view @param {Deopt[]} deopts */
export function drawDeopts(view, deopts) {
  const rows = deopts.slice(0, 1000).map((deopt) => {
    const place = deopt.line ? `${deopt.deopt_file}:${deopt.line}` : `${deopt.file ?? ''}:${deopt.function_line ?? ''}`;
    const why = deopt.reason ? `${deopt.type}: ${deopt.reason} ` : 'fell back a tier in the samples ';
    return row([
      number(time(deopt.cost_ns / 1e6)),
      number(String(deopt.count)),
      make('td', '', why, make('span', 'loop', deopt.loop ? 'loop' : '')),
      make('td', '', make('span', 'name', deopt.name), make('span', 'faint', place)),
    ]);
  });
  show(view, ['#Cost', '#Count', 'Reason', 'Function'], rows, 'No function lost its optimized code.');
  setStatus('The cost is the CPU time that the function then spent below its top tier, in the whole profile. Reasons need record --deopts.');
}

/** @param {HTMLElement} view @param {Timeline} timeline */
export function drawStalls(view, { stalls }) {
  const rows = stalls.map((stall) => {
    const times = [stall.from, ...stall.parts].map((milliseconds) => number(time(milliseconds)));
    return row([...times, make('td', '', button('name', () => openStall(stall), stall.headline))], () => openStall(stall));
  });
  show(view, ['#At', '#JS', '#GC', '#Blocked', '#No CPU', 'Stall'], rows, 'No stall of an event loop was recorded.');
  setStatus('Click a stall for its flame graph.');
}
