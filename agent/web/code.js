// The code explorer: a kind, a function, and its source beside its instructions.

import { button, make, percent, setStatus, swatch } from './dom.js';
import { get, set } from './state.js';

/** @import { Functions, Instruction, Listing, Tokens, Version } from './api.js' */

/** @param {number} address */
const hex = (address) => `0x${address.toString(16)}`;

/** @param {Tokens} tokens */
const coloured = (tokens) => tokens.map(([kind, text]) => (kind ? make('span', kind, text) : text));

/** @param {string} label @param {[string, string][]} options @param {string} value @param {(value: string) => void} choose */
function menu(label, options, value, choose) {
  const element = make('select', '', ...options.map(([key, text]) => new Option(text, key)));
  [element.ariaLabel, element.value] = [label, value];
  element.addEventListener('change', () => choose(element.value));
  return element;
}

/** @param {Functions} answer @param {number | null | undefined} chosen */
function sidebar({ kinds, functions }, chosen) {
  const options = Object.entries(kinds).map(([kind, count]) => /** @type {[string, string]} */ ([kind, `${kind} (${count})`]));
  const forget = { version: null, at: null };
  const list = functions.map(([{ id, name, place, kind }, count]) => {
    const parts = [swatch(kind), make('span', 'name', name), make('span', 'faint', count ? count.toLocaleString('en') : '')];
    const element = button('', () => set({ function: id, ...forget }), ...parts);
    [element.title, element.ariaCurrent] = [`${name} ${place}`, String(id === chosen)];
    return element;
  });
  const chooseKind = (/** @type {string} */ kind) => set({ kind, function: null, ...forget });
  return make('div', 'side', menu('Kind of code', [['', 'Every kind'], ...options], get('kind'), chooseKind), make('div', 'scroll functions', ...list));
}

/** The two panes of one version, whose rows select one another. */
class Panes {
  /** @param {Version} version @param {Listing['tokens'][0]} tokens */
  constructor(version, tokens) {
    this.version = version;
    const [source, assembly] = [make('div'), make('div')];
    this.lines = version.source.map((line, index) => {
      const before = version.source[index - 1];
      if (before?.name !== line.name || before.function_line !== line.function_line) {
        source.append(make('div', 'row title', before ? `${line.name}, inlined` : line.name));
      }
      return source.appendChild(this.row(line, String(line.line), coloured(tokens.source[index]), `L${index}`));
    });
    this.instructions = version.instructions.map((instruction, index) => {
      const before = version.instructions[index - 1];
      if (before?.block !== instruction.block) assembly.append(this.heading('title', `B${instruction.block}`, `B${instruction.block}`));
      const at = instruction.source?.[0];
      if (at !== undefined && at !== before?.source?.[0]) {
        assembly.append(this.heading('place', `${version.source[at].name}:${version.source[at].line}`, `L${at}`));
      }
      const parts = this.linked(instruction, tokens.instructions[index]);
      return assembly.appendChild(this.row(instruction, hex(instruction.address), parts, `I${index}`));
    });
    const panes = [make('div', 'scroll source', source), make('div', 'scroll assembly', assembly)];
    panes[0].hidden = this.lines.length === 0;
    panes.forEach((pane, side) => {
      pane.tabIndex = 0;
      pane.addEventListener('keydown', (event) => this.step(event, side === 0 ? 'L' : 'I'));
    });
    this.element = make('div', 'panes', ...panes);
  }

  /** @param {string} className @param {string} text @param {string} at */
  heading(className, text, at) {
    const element = make('div', `row ${className}`, text);
    element.addEventListener('click', () => this.select(at));
    return element;
  }

  /** @param {{samples: number, heat: number}} counted @param {string} gutter @param {(Node | string)[]} parts @param {string} at */
  row({ samples, heat }, gutter, parts, at) {
    const element = this.heading(`heat-${heat}`, '', at);
    element.append(make('span', 'share', samples ? percent(samples, this.version.samples) : ''), make('span', 'gutter', gutter), ...parts);
    return element;
  }

  /** @param {Instruction} instruction @param {Tokens} tokens */
  linked({ target, target_name: name }, tokens) {
    const destination = target === undefined ? -1 : this.version.instructions.findIndex(({ address }) => address === target);
    const parts = coloured(tokens).map((part, index) => {
      if (target === undefined || destination < 0 || tokens[index][1] !== hex(target)) return part;
      const link = make('a', '', hex(target));
      link.addEventListener('click', (event) => {
        event.stopPropagation();
        this.select(`I${destination}`);
      });
      return link;
    });
    return name ? [...parts, make('span', 'string', `  ${name}`)] : parts;
  }

  /** Selects a line (`L3`), an instruction (`I7`) or a block (`B2`), with its counterparts. @param {string} at */
  select(at, block = /** @type {ScrollLogicalPosition} */ ('nearest')) {
    const [what, number] = [at[0], Number(at.slice(1))];
    const chosen = this.version.instructions.map((instruction, index) => {
      if (what === 'L') return instruction.source?.includes(number) ?? false;
      return (what === 'B' ? instruction.block : index) === number;
    });
    const lines = what === 'L' ? [number] : this.version.instructions.flatMap(({ source }, index) => (chosen[index] && source) || []);
    this.instructions.forEach((element, index) => element.classList.toggle('selected', chosen[index]));
    this.lines.forEach((element, index) => element.classList.toggle('selected', lines.includes(index)));
    const heat = (/** @type {number} */ index) => (chosen[index] ? this.version.instructions[index].samples : -1);
    const hottest = chosen.reduce((best, _, index) => (heat(index) > heat(best) ? index : best), 0);
    if (chosen[hottest] && (what !== 'B' || block === 'center')) this.instructions[hottest].scrollIntoView({ block });
    this.lines[lines[0]]?.scrollIntoView({ block });
    set({ at }, 'quiet');
  }

  /** @param {KeyboardEvent} event @param {'L' | 'I'} what */
  step(event, what) {
    const [rows, by] = [what === 'L' ? this.lines : this.instructions, { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!by) return;
    event.preventDefault();
    const now = rows.findIndex((element) => element.classList.contains('selected'));
    this.select(`${what}${Math.min(Math.max(now + by, 0), rows.length - 1)}`);
  }
}

/** @param {Version} version */
function describe({ tier, kind, inlined_in: host, size, samples }) {
  return `${tier ?? kind}${host ? `, inlined into ${host.name}` : ''} · ${samples.toLocaleString('en')} samples · ${size} bytes`;
}

/** @param {HTMLElement} view @param {Functions} functions @param {Listing | undefined} listing */
export function drawCode(view, functions, listing) {
  const [side, top] = [sidebar(functions, listing?.function.id), view.querySelector('.functions')?.scrollTop ?? 0];
  setStatus('Click an instruction, a block or a line to select its counterparts, and an address to go there.');
  if (listing?.code.length) {
    const ofKind = Math.max(listing.code.findIndex(({ tier }) => tier === get('kind')), 0);
    const chosen = Math.min(Number(get('version') || ofKind), listing.code.length - 1);
    const options = listing.code.map((version, index) => /** @type {[string, string]} */ ([String(index), describe(version)]));
    const versions = menu('Compiled version', options, String(chosen), (version) => set({ version, at: null }));
    const heading = make('div', 'heading', make('b', '', listing.function.name), make('span', 'faint', listing.function.place), versions);
    const panes = new Panes(listing.code[chosen], listing.tokens[chosen]);
    view.replaceChildren(side, make('div', 'listing', heading, panes.element));
    const { instructions } = panes.version;
    const hottest = instructions.reduce((best, { samples }, index) => (samples > instructions[best].samples ? index : best), 0);
    if (get('at')) panes.select(get('at'), 'center');
    else for (const element of [panes.instructions[hottest], panes.lines[instructions[hottest]?.source?.[0] ?? 0]]) element?.scrollIntoView({ block: 'center' });
  } else {
    view.replaceChildren(side, make('p', 'empty', listing ? `${listing.function.name} has no samples of its own here.` : 'There is no code here.'));
  }
  side.lastElementChild?.scrollTo(0, top);
}
