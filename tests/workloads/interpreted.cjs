// A chain of calls through `Array.prototype.map`.
'use strict';

const { repeat, spin } = require('./common.cjs');

function third(turns) {
  return spin(turns) + 1;
}

function second() {
  return [20000, 30000].map(third).length;
}

function first() {
  return second() + 1;
}

repeat(first);
