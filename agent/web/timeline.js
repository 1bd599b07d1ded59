// One lane for each thread, with its stalls. Dragging selects a range of time.

import { button, find, make, time } from './dom.js';
import { get, set } from './state.js';

/** @import { Lane, Stall, Timeline } from './api.js' */

const SVG = 'http://www.w3.org/2000/svg';
const LEAST_DRAG_PIXELS = 3;
const panel = find('#timeline', HTMLElement);

/** @param {HTMLElement} element @param {number} from @param {number} to @param {number} duration */
function span(element, from, to, duration) {
  element.style.left = `${(100 * from) / duration}%`;
  element.style.width = `${(100 * (to - from)) / duration}%`;
  return element;
}

/** @param {Timeline} timeline */
function axis({ start, duration }) {
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 10e3, 30e3, 60e3, 120e3, 300e3, 900e3, 3600e3, 10_800e3];
  const step = steps.find((size) => duration / size <= 12) ?? 86_400e3;
  const track = make('div', 'track');
  for (let at = 0; at < duration; at += step) {
    const label = step < 30e3 ? time(at) : new Date(start + at).toLocaleTimeString([], { hourCycle: 'h23' });
    track.append(span(make('span', 'tick', label), at, Math.min(at + step, duration), duration));
  }
  return make('div', 'lane', make('span', 'faint', make('span', '', 'Threads')), track);
}

/** @param {number[]} heights */
function graph(heights) {
  const [svg, path] = [document.createElementNS(SVG, 'svg'), document.createElementNS(SVG, 'path')];
  svg.setAttribute('viewBox', `0 0 ${heights.length || 1} 110`);
  svg.setAttribute('preserveAspectRatio', 'none');
  path.setAttribute('d', `M0 110${heights.map((height) => `V${110 - height}h1`).join('')}V110z`);
  svg.append(path);
  return svg;
}

/** @param {Stall} stall */
export function openStall({ index }) {
  set({ view: null, stall: index, root: null, from: null, to: null, thread: null });
}

/** @param {Lane} thread @param {Timeline} timeline */
function lane(thread, { stalls, duration }) {
  const chosen = get('thread') === String(thread.tid);
  const choose = () => set({ thread: chosen ? null : thread.tid, stall: null });
  const name = button('', choose, make('span', '', thread.name), make('span', 'faint', String(thread.tid)));
  name.title = thread.title;
  name.ariaPressed = String(chosen);
  const track = make('div', 'track', graph(thread.heights));
  for (const stall of stalls.filter(({ tid }) => tid === thread.tid)) {
    const mark = span(button('stall', () => openStall(stall)), stall.from, stall.to, duration);
    mark.title = `Stall: ${stall.headline}`;
    track.append(mark);
  }
  return make('div', 'lane', name, track);
}

/** @param {HTMLElement} lanes @param {HTMLElement} overlay @param {HTMLElement} range @param {number} duration */
function allowDragging(lanes, overlay, range, duration) {
  lanes.addEventListener('pointerdown', (down) => {
    if (down.target instanceof Element && down.target.closest('button')) return;
    const { left, width } = overlay.getBoundingClientRect();
    /** @param {PointerEvent} event */
    const times = (event) =>
      [down.clientX, event.clientX]
        .map((x) => Math.min(Math.max((x - left) / width, 0), 1) * duration)
        .toSorted((a, b) => a - b);
    const dragging = new AbortController();
    lanes.setPointerCapture(down.pointerId);
    panel.dataset.dragging = 'true';
    const draw = (/** @type {PointerEvent} */ event) => {
      const [from, to] = times(event);
      span(range, from, to, duration).hidden = false;
    };
    const finish = (/** @type {PointerEvent} */ event) => {
      dragging.abort();
      delete panel.dataset.dragging;
      const [from, to] = Math.abs(event.clientX - down.clientX) < LEAST_DRAG_PIXELS ? [] : times(event);
      set({ from: from?.toFixed(1) ?? null, to: to?.toFixed(1) ?? null, stall: null });
    };
    lanes.addEventListener('pointermove', draw, dragging);
    lanes.addEventListener('pointerup', finish, dragging);
  });
}

/** @param {Timeline} timeline */
export function drawTimeline(timeline) {
  if (panel.dataset.dragging) return;
  const stall = timeline.stalls.find(({ index }) => String(index) === get('stall'));
  const [from, to] = stall ? [stall.from, stall.to] : [Number(get('from')), Number(get('to'))];
  const range = span(make('div', 'range'), from, to, timeline.duration);
  range.hidden = to === 0;
  const overlay = make('div', 'overlay', range);
  const lanes = make('div', 'lanes', axis(timeline), ...timeline.threads.map((thread) => lane(thread, timeline)), overlay);
  allowDragging(lanes, overlay, range, timeline.duration);
  panel.hidden = timeline.threads.length === 0;
  panel.replaceChildren(lanes);
}
