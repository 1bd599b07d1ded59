// Compiles and drops chains of functions without end, and collects while they are on the stack.
// `f7_3` is on line 4 of `generation7.js`, and only `f7_2` ever calls it. Run it with --expose-gc.
'use strict';

const { runInThisContext } = require('node:vm');
const { repeat, spin } = require('./common.cjs');

const DEPTH = 24;
let generation = 0;

function bottom(turns) {
  if (turns === 0) globalThis.gc();
  return spin(turns);
}

function generate() {
  const n = generation++;
  const lines = Array.from({ length: DEPTH }, (_, k) => {
    const callee = k + 1 < DEPTH ? `f${n}_${k + 1}` : 'bottom';
    return `function f${n}_${k}(turns) { return ${callee}(turns) + ${k}; }`;
  });
  const first = runInThisContext(`(bottom) => { ${lines.join('\n')}\nreturn f${n}_0; }`, `generation${n}.js`)(bottom);
  // Some chains stay interpreted, and others are optimized and inlined.
  const calls = [3, 400, 40000][n % 3];
  for (let i = 0; i < calls; i++) first(Math.ceil(3e6 / calls));
  first(0);
}

repeat(generate);
