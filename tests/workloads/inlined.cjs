// Three callers of one loop, which take 60, 30 and 10% of its turns. V8 inlines them all into `all`.
'use strict';

const { repeat } = require('./common.cjs');

function mix(hash, turns) {
  for (let i = 0; i < turns; i++) hash = Math.imul(Math.imul(hash, 31) ^ i, 17);
  return hash;
}

const sixty = (hash) => mix(hash, 6000);
const thirty = (hash) => mix(hash, 3000);
const ten = (hash) => mix(hash, 1000);

function all(hash) {
  return ten(thirty(sixty(hash)));
}

let state = 1;
repeat(() => {
  for (let i = 0; i < 50; i++) state = all(state) & 0xffff;
});
