// A function's name and a pattern of 10,000 characters. With `script`, a script of 270 million, and
// with `stack`, zlib under 100 frames of 4 KiB each.
'use strict';

const { runInThisContext } = require('node:vm');
const { deflateSync } = require('node:zlib');
const { repeat, spin } = require('./common.cjs');

const define = (name, padding) =>
  runInThisContext(`(spin) => function ${name}() { return spin(300000) + 1; }${' '.repeat(padding)}`)(spin);

if (process.argv[3] === 'script') {
  repeat(define('inLongScript', 270e6));
} else if (process.argv[3] === 'stack') {
  const data = require('node:crypto').randomBytes(1 << 20);
  const bulky = (depth) => (depth > 1 ? Reflect.apply(bulky, null, Array(512).fill(depth - 1)) : deflateSync(data));
  repeat(() => bulky(100));
} else {
  const pattern = new RegExp(`${'p'.repeat(10000)}|(?:a|b)+,c`);
  const text = 'ab'.repeat(400);
  repeat(define('n'.repeat(10000), 0), () => pattern.test(text));
}
