// A function's name and a pattern of 10,000 characters or, with `script`, a script of 270 million.
'use strict';

const { runInThisContext } = require('node:vm');
const { repeat, spin } = require('./common.cjs');

const define = (name, padding) =>
  runInThisContext(`(spin) => function ${name}() { return spin(300000) + 1; }${' '.repeat(padding)}`)(spin);

if (process.argv[3] === 'script') {
  repeat(define('inLongScript', 270e6));
} else {
  const pattern = new RegExp(`${'p'.repeat(10000)}|(?:a|b)+,c`);
  const text = 'ab'.repeat(400);
  repeat(define('n'.repeat(10000), 0), () => pattern.test(text));
}
