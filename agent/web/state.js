// The state of the page, which lives in its URL.

/**
 * @typedef {'view' | 'from' | 'to' | 'thread' | 'event' | 'stall' | 'colour' | 'frames' | 'search'
 *   | 'root' | 'kind' | 'function' | 'version' | 'at' | 'theme'} Key
 * @typedef {Partial<Record<Key, string | number | null>>} Changes
 */

/** @param {Key} key */
export const get = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? '';

/**
 * Changes the URL. An empty value takes its key out.
 * @param {Changes} changes
 * @param {'push' | 'replace' | 'quiet'} how whether Back undoes it, or the page is not even drawn again
 */
export function set(changes, how = 'push') {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === '') state.delete(key);
    else state.set(key, String(value));
  }
  history[how === 'push' ? 'pushState' : 'replaceState'](null, '', `#${state}`);
  if (how !== 'quiet') dispatchEvent(new Event('popstate'));
}

/** @param {number | null} id */
export function openFunction(id) {
  if (id !== null) set({ view: 'code', function: id, kind: null, version: null, at: null, stall: null });
}
