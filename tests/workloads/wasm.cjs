// A wasm function that calls back into JS and then loops, and a regexp that backtracks.
'use strict';

const { repeat, spin } = require('./common.cjs');

const section = (id, ...bytes) => [id, bytes.length, ...bytes];
// call 0; loop; local.get 0; i32.const 1; i32.sub; local.tee 0; br_if 0; end; end
const body = [0, 0x10, 0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x0b];
const bytes = Uint8Array.from([
  0, 0x61, 0x73, 0x6d, 1, 0, 0, 0,
  ...section(1, 2, 0x60, 0, 0, 0x60, 1, 0x7f, 0),
  ...section(2, 1, 1, 0x6d, 1, 0x66, 0, 0),
  ...section(3, 1, 1),
  ...section(7, 1, 3, 0x72, 0x75, 0x6e, 0, 1),
  ...section(10, 1, body.length, ...body),
]);

function calledBack() {
  spin(1e6);
}

const { run } = new WebAssembly.Instance(new WebAssembly.Module(bytes), { m: { f: calledBack } }).exports;

function callWasm() {
  run(4e6);
}

const text = 'ab'.repeat(400);
function search() {
  return /(?:a|b)+,é/.test(text);
}

repeat(callWasm, search);
