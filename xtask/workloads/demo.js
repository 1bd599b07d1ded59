// A toy log pipeline, whose time is spread over JavaScript, regular expressions, JSON and zlib.
// Usage: demo.js [PID_FILE]
'use strict';

const zlib = require('node:zlib');

const RUN_MS = 4000;
const BATCH_SIZE = 5000;
const ROUTES = ['/', '/login', '/search', '/cart', '/checkout', '/api/items', '/api/users'];
const LOG_LINE = /^(\d+(?:\.\d+){3}) "(GET|POST) ([^?\s]+)\S*" (\d{3}) (\d+)ms$/;

const randomBelow = (limit) => Math.floor(Math.random() * limit);

function generateLine() {
  const address = `10.0.${randomBelow(4)}.${randomBelow(256)}`;
  const method = randomBelow(5) === 0 ? 'POST' : 'GET';
  const url = `${ROUTES[randomBelow(ROUTES.length)]}?id=${randomBelow(1e6)}`;
  return `${address} "${method} ${url}" ${randomBelow(50) === 0 ? 500 : 200} ${randomBelow(900)}ms`;
}

function parseLine(line) {
  const [, address, method, route, status, latency] = LOG_LINE.exec(line);
  return { address, method, route, status: Number(status), latency: Number(latency) };
}

// Quadratic on purpose: this is the hot spot that the profile should point at.
function countVisitors(requests) {
  const seen = [];
  for (const { address } of requests) {
    if (!seen.some((other) => other === address)) seen.push(address);
  }
  return seen.length;
}

function medianLatency(requests) {
  const latencies = Float64Array.from(requests, (request) => request.latency);
  latencies.sort();
  return latencies[latencies.length >> 1];
}

function archive(batch) {
  return zlib.gzipSync(JSON.stringify(batch));
}

function restore(bytes) {
  return JSON.parse(zlib.gunzipSync(bytes));
}

function processBatch() {
  const requests = Array.from({ length: BATCH_SIZE }, generateLine).map(parseLine);
  const summary = { visitors: countVisitors(requests), median: medianLatency(requests) };
  return restore(archive({ summary, requests })).requests.length;
}

let lines = 0;
while (performance.now() < RUN_MS) lines += processBatch();
console.log(`Processed ${lines} log lines`);
