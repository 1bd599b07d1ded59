// Compiles a million functions, and then works without ever blocking.
'use strict';

const { repeat, spin } = require('./common.cjs');

const functions = Array.from({ length: 100 }, (_, batch) => {
  const texts = Array.from({ length: 10000 }, (__, i) => `(function f${batch}_${i}() { return ${i}; })`);
  return new Function(`return [${texts.join()}];`)();
}).flat();

repeat(function serve() {
  return spin(1e6) + functions.length;
});
