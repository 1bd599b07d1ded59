// Compiles and drops functions without end, so that addresses are reused. `inner7` is only ever
// called by `outer7`. Run it with --expose-gc.
'use strict';

const { repeat } = require('./common.cjs');

let generation = 0;

function generate() {
  const n = generation++;
  const outer = new Function(`
    function inner${n}(turns) {
      let hash = ${n};
      for (let i = 0; i < turns; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
      ${'hash++;'.repeat(n % 7)}
      return hash;
    }
    return function outer${n}() {
      let sum = 0;
      for (let i = 0; i < ${20 * 10 ** (n % 4)}; i++) sum += inner${n}(200);
      return sum;
    };`)();
  outer();
  if (n % 10 === 0) globalThis.gc();
}

repeat(generate);
