// Works at the bottom of a recursion of 900 calls, and of one of 5,000.
'use strict';

const { repeat, spin } = require('./common.cjs');

function deep(depth) {
  return depth === 1 ? spin(2e6) : deep(depth - 1) + 1;
}

function tooDeep(depth) {
  return depth === 1 ? spin(2e6) : tooDeep(depth - 1) + 1;
}

repeat(() => deep(900), () => tooDeep(5000));
