// Draws the page from its URL, whenever that changes.

import { ask } from './api.js';
import { drawCode } from './code.js';
import { button, find, make, setStatus, time } from './dom.js';
import { drawFlame } from './flame.js';
import { get, set } from './state.js';
import { drawDeopts, drawStalls, drawTable } from './tables.js';
import { drawTimeline } from './timeline.js';

/** @import { Timeline } from './api.js' */
/** @import { Changes } from './state.js' */

const VIEWS = [['flame', 'Flame graph'], ['flat', 'Functions'], ['top-down', 'Top down'], ['bottom-up', 'Bottom up'], ['code', 'Code'], ['stalls', 'Stalls'], ['deopts', 'Deopts']];
const REFRESH_MILLISECONDS = 2000;

const view = find('#view', HTMLElement);
const search = find('#search', HTMLInputElement);
const frames = find('#frames input', HTMLInputElement);
const colour = find('#colour', HTMLSelectElement);
const events = find('#event', HTMLSelectElement);
const pause = find('#pause', HTMLButtonElement);

/** The timeline, and the event that it was asked for. @type {[string, Timeline] | undefined} */
let known;
/** Counts the drawings, so that a slow answer never replaces a later one. */
let drawings = 0;
let paused = false;

/** What narrows the view, each with the change that undoes it, the innermost first. @param {Timeline} timeline @returns {[string, Changes][]} */
function narrowings({ stalls, threads }) {
  const stall = stalls.find(({ index }) => String(index) === get('stall'));
  const thread = threads.find(({ tid }) => String(tid) === get('thread'));
  /** @type {[unknown, string, Changes][]} */
  const all = [
    [get('root'), 'Zoomed', { root: null }],
    [stall, `Stall: ${stall?.headline}`, { stall: null, root: null }],
    [get('to'), `${time(Number(get('from')))} to ${time(Number(get('to')))}`, { from: null, to: null }],
    [get('thread'), thread?.name ?? `Thread ${get('thread')}`, { thread: null }],
  ];
  return all.filter(([applies]) => applies).map(([, text, undo]) => [text, undo]);
}

/** @param {Timeline} timeline @param {string} name */
function drawControls(timeline, name) {
  document.title = `${timeline.title} · v8tap`;
  document.documentElement.dataset.theme = get('theme');
  find('#title', HTMLElement).textContent = timeline.title;
  find('#about', HTMLElement).textContent = timeline.duration ? `${time(timeline.duration)} from ${new Date(timeline.start).toLocaleString([], { hourCycle: 'h23' })}` : '';
  const tabs = VIEWS.map(([key, text]) => {
    const tab = button('', () => set({ view: key }), key === 'stalls' && timeline.stalls.length > 0 ? `${text} (${timeline.stalls.length})` : text);
    [tab.role, tab.ariaSelected] = ['tab', String(key === name)];
    return tab;
  });
  find('#tabs', HTMLElement).replaceChildren(...tabs);
  find('#chips', HTMLElement).replaceChildren(...narrowings(timeline).map(([text, undo]) => button('chip', () => set(undo), `✕ ${text}`)));
  events.replaceChildren(...timeline.events.map((event) => new Option(event, event, false, event === timeline.event)));
  [events.hidden, colour.hidden, pause.hidden] = [timeline.events.length < 2, name !== 'flame', !timeline.live];
  [search.value, colour.value, frames.checked] = [get('search'), get('colour'), get('frames') === 'js'];
  pause.textContent = paused ? 'Resume' : 'Live: pause';
  find('#legend', HTMLElement).replaceChildren();
}

/** Asks for a view, and returns what draws it. @param {string} name @param {Timeline} timeline @returns {Promise<() => void>} */
async function prepare(name, timeline) {
  if (name === 'stalls') return () => drawStalls(view, timeline);
  if (name === 'deopts') return ask(name).then(({ deopts }) => () => drawDeopts(view, deopts));
  if (name === 'flat' || name === 'top-down' || name === 'bottom-up') return ask(name).then((table) => () => drawTable(view, table, name));
  if (name !== 'code') return ask('flame').then((flame) => () => drawFlame(view, flame));
  const [functions, query] = [await ask('functions'), new URLSearchParams(location.hash.slice(1))];
  const id = get('function') || functions.functions[0]?.[0].id;
  query.set('function', String(id));
  const listing = id === undefined ? undefined : await ask('code', String(query));
  return () => drawCode(view, functions, listing);
}

async function draw() {
  const drawing = ++drawings;
  document.body.ariaBusy = 'true';
  try {
    const event = get('event');
    if (known?.[0] !== event) known = [event, await ask('timeline')];
    const timeline = known[1];
    // A dump of code has no samples.
    const name = get('view') || (timeline.threads.length > 0 || timeline.live ? 'flame' : 'code');
    const finish = await prepare(name, timeline);
    if (drawing !== drawings) return;
    drawControls(timeline, name);
    drawTimeline(timeline);
    finish();
  } catch (error) {
    view.replaceChildren(make('p', 'empty', `v8tap did not answer: ${error}`));
  }
  document.body.ariaBusy = 'false';
}

/** A live profile moves on, except under a listing, which is for reading. */
async function follow() {
  if (!paused && !document.hidden && get('view') !== 'code') {
    const notices = await ask('refresh').catch(() => []);
    known = undefined;
    await draw();
    if (notices.length > 0) setStatus(notices.join(' · '));
  }
  if (known?.[1].live) setTimeout(follow, REFRESH_MILLISECONDS);
}

function togglePause() {
  paused = !paused;
  draw();
}

function toggleTheme() {
  const dark = get('theme') ? get('theme') === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  set({ theme: dark ? 'light' : 'dark' }, 'replace');
}

/** @param {KeyboardEvent} event */
function press(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const tab = VIEWS[Number(event.key) - 1];
  if (event.target === search) {
    if (event.key === 'Escape' || event.key === 'Enter') search.blur();
  } else if (event.key === '/') {
    event.preventDefault();
    search.focus();
  } else if (event.key === 'Escape' && known) set(narrowings(known[1])[0]?.[1] ?? { search: null });
  else if (event.key === 't') toggleTheme();
  else if (event.key === 'p') togglePause();
  else if (tab) set({ view: tab[0] });
}

search.addEventListener('input', () => set({ search: search.value }, 'replace'));
frames.addEventListener('change', () => set({ frames: frames.checked ? 'js' : null, root: null }));
colour.addEventListener('change', () => set({ colour: colour.value, root: null }));
events.addEventListener('change', () => set({ event: events.value, stall: null }));
pause.addEventListener('click', togglePause);
find('#theme', HTMLElement).addEventListener('click', toggleTheme);
addEventListener('keydown', press);
addEventListener('popstate', draw);
await draw();
if (known?.[1].live) follow();
