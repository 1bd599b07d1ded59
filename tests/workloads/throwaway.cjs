// Makes ten new functions, runs them once, and drops them.
'use strict';

const { repeat, spin } = require('./common.cjs');

let count = 0;

repeat(() => {
  const calls = Array.from({ length: 10 }, () => `(function once${count++}() { return `).join('');
  new Function('spin', `return ${calls} spin(150000)${'; })()'.repeat(10)};`)(spin);
});
