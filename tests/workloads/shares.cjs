// Three functions that take 60, 30 and 10% of the time, by the clock.
'use strict';

const { repeat, say } = require('./common.cjs');

let hash = 1;

function sixty() {
  const end = performance.now() + 12;
  while (performance.now() < end) for (let i = 0; i < 5000; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
}

function thirty() {
  const end = performance.now() + 6;
  while (performance.now() < end) for (let i = 0; i < 5000; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
}

function ten() {
  const end = performance.now() + 2;
  while (performance.now() < end) for (let i = 0; i < 5000; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
}

repeat(sixty, thirty, ten);
const { user, system } = process.cpuUsage();
say(`cpu ${(user + system) / 1e6}`);
