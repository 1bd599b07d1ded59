// On SIGUSR2, stalls the event loop in each of several ways, for as many milliseconds as its argument
// says, and prints `stall NAME MILLISECONDS` for each. Before and between them it is idle, or runs a
// chain of immediates, which is no stall.
'use strict';

const { execSync, spawn } = require('node:child_process');
const { closeSync, openSync, readSync } = require('node:fs');
const { setImmediate: immediate, setTimeout: sleep } = require('node:timers/promises');
const { Worker, isMainThread, parentPort, workerData } = require('node:worker_threads');
const { say, spin } = require('./common.cjs');

const length = workerData ?? Number(process.argv[2]);
const deadline = () => {
  const end = performance.now() + length;
  return () => performance.now() < end;
};

function busyLoop() {
  for (const lasts = deadline(); lasts(); ) spin(100_000);
}

async function microtasks() {
  for (const lasts = deadline(); lasts(); await Promise.resolve()) spin(100_000);
}

function backtracking() {
  for (const lasts = deadline(); lasts(); ) /^(a+)+$/.test(`${'a'.repeat(17)}!`);
}

function child() {
  execSync(`sleep ${length / 1000}`);
}

function waiting() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, length);
}

function reading() {
  const descriptor = openSync('pipe', 'r+');
  spawn('sh', ['-c', `sleep ${length / 1000}; echo >pipe`]);
  readSync(descriptor, Buffer.alloc(1));
  closeSync(descriptor);
}

function inWorker() {
  waiting();
}

async function timed(task) {
  await sleep(length / 2);
  const start = performance.now();
  await task();
  const took = performance.now() - start;
  await sleep(length / 4);
  say(`stall ${task.name} ${took}`);
}

async function main() {
  for (const lasts = deadline(); lasts(); ) await immediate();
  for (const task of [busyLoop, microtasks, backtracking, child, waiting, reading]) await timed(task);
  const worker = new Worker(__filename, { workerData: length });
  // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a worker has no origin
  worker.once('message', () => worker.postMessage('go')).once('exit', () => say('done'));
}

if (isMainThread) {
  execSync('mkfifo pipe');
  process.once('SIGUSR2', main);
  setInterval(() => {}, 20);
  setImmediate(() => say('ready'));
} else {
  parentPort.once('message', () => timed(inWorker));
  // oxlint-disable-next-line unicorn/require-post-message-target-origin -- a worker has no origin
  parentPort.postMessage('ready');
}
