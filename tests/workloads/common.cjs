// A workload prints `ready` once it is warm. It runs for as many seconds as its first argument says,
// or else until it is killed.
'use strict';

const { writeSync } = require('node:fs');

const WARM_UP_MILLISECONDS = 400;

exports.say = (line) => writeSync(1, `${line}\n`);

// Calls each of `tasks` in turn. A call through `Reflect.apply` with an array that is not a literal
// is one that V8 does not inline.
exports.repeat = function repeat(...tasks) {
  const start = Date.now();
  const end = start + 1000 * Number(process.argv[2] ?? 600);
  const nothing = [];
  for (let ready = false; Date.now() < end; ) {
    for (let i = 0; i < tasks.length; i++) Reflect.apply(tasks[i], null, nothing);
    if (!ready && Date.now() - start > WARM_UP_MILLISECONDS) {
      ready = true;
      exports.say('ready');
    }
  }
};

exports.spin = function spin(turns) {
  let hash = 1;
  for (let i = 0; i < turns; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
  return hash;
};
