// Spins under 60 JavaScript frames, for as long as it is left to. Run it without inlining.
'use strict';

const { ready } = require('./harness.js');

const DEPTH = 60;

function descend(depth) {
  if (depth < DEPTH) return descend(depth + 1) + 1;
  let hash = 0;
  for (let i = 0; i < 1e7; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
  return hash;
}

function spin() {
  descend(1);
  setImmediate(spin);
}

ready(spin);
