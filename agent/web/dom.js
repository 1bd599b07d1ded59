// Builds elements and writes numbers. A target's text only ever becomes a text node.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className = '', ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {() => void} action
 * @param {(Node | string)[]} children
 */
export function button(className, action, ...children) {
  const element = make('button', className, ...children);
  element.addEventListener('click', (event) => {
    event.stopPropagation();
    action();
  });
  return element;
}

/**
 * @template {Element} Type
 * @param {string} selector
 * @param {new () => Type} type
 */
export function find(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} kind a kind of code, or a tier */
export function swatch(kind) {
  const element = make('span', 'swatch');
  element.style.background = `var(--${kind})`;
  return element;
}

/** @param {(Node | string)[]} parts */
export const setStatus = (...parts) => find('#status', HTMLElement).replaceChildren(...parts);

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** @param {number} milliseconds */
export function time(milliseconds) {
  const units = /** @type {const} */ ([[3600e3, 'h'], [120e3, 'min'], [1000, 's']]);
  const [least, unit] = units.find(([size]) => milliseconds >= size) ?? [1, 'ms'];
  return `${Number((milliseconds / (unit === 'min' ? 60e3 : least)).toPrecision(3))} ${unit}`;
}

/** @param {number} count @param {string} unit */
export function amount(count, unit) {
  return unit === 'samples' ? count.toLocaleString('en') : time(unit === 'us' ? count / 1000 : count);
}

/** @param {number} count @param {string} unit */
export const amountWithUnit = (count, unit) => amount(count, unit) + (unit === 'samples' ? ' samples' : '');
