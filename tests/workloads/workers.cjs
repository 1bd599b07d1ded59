// One worker from the start, and another at SIGUSR2.
'use strict';

const { Worker, isMainThread, workerData } = require('node:worker_threads');
const { repeat, say, spin } = require('./common.cjs');

function earlyWork() {
  return spin(1e6) + 1;
}

function lateWork() {
  return spin(1e6) + 1;
}

if (isMainThread) {
  const start = (name) => new Worker(__filename, { workerData: name }).on('online', () => say(`started ${name}`));
  process.on('SIGUSR2', () => start('late'));
  start('early');
} else {
  repeat(workerData === 'early' ? earlyWork : lateWork);
}
