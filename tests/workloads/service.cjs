// A service whose loop turns: it divides, touches new memory, waits for a lock and idles. Its hottest
// instruction is the division. On SIGUSR2 it stalls for 600 ms.
'use strict';

const { say } = require('./common.cjs');

const lock = new Int32Array(new SharedArrayBuffer(4));
const divisors = Int32Array.of(7, 1_000_003);

function divide(turns) {
  let rest = 1;
  for (let i = 0; i < turns; i++) {
    rest = (((rest + i) | 0x4000_0000) % divisors[i & 1]) | 0; // a secret comment
  }
  return rest;
}

function touch() {
  return Buffer.allocUnsafeSlow(64 << 20).fill(1, 0, 2 << 20);
}

function wait(milliseconds) {
  Atomics.wait(lock, 0, 0, milliseconds);
}

const { '<img src=x onerror=alert(1)>\u001b[31m': odd } = {
  '<img src=x onerror=alert(1)>\u001b[31m'() {
    for (const end = performance.now() + 2; performance.now() < end; ) for (let i = 0; i < 9999; i++) divisors[0] |= i & 1;
  },
};

function turn() {
  for (const end = performance.now() + 12; performance.now() < end; ) divide(50_000);
  odd();
  touch();
  wait(4);
  setTimeout(turn, 4);
}

process.on('SIGUSR2', function stall() {
  wait(600);
  say('stalled');
});
// Maglev gives all of a loop that it has peeled the line of its header.
if (Number.parseInt(process.versions.node, 10) >= 22) require('node:v8').setFlagsFromString('--no-maglev-loop-peeling');
turn();
setTimeout(() => say('ready'), 500);
if (process.argv[2]) setTimeout(() => process.exit(), 1000 * process.argv[2]);
