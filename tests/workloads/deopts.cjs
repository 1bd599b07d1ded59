// `costly` is deoptimized once, and then runs long unoptimized. `shaky` is deoptimized four times
// in one place, and then hardly runs. Run it with --allow-natives-syntax.
'use strict';

const { say } = require('./common.cjs');

const native = (name) => new Function('f', `return %${name}(f)`);

function costly(point) {
  let sum = point.x;
  for (let i = 0; i < 300; i++) sum = (sum * 31 + i) & 0xffff;
  return sum;
}

function shaky(point) {
  return point.x;
}

function optimize(subject) {
  native('PrepareFunctionForOptimization')(subject);
  subject({ x: 1 });
  subject({ x: 1 });
  native('OptimizeFunctionOnNextCall')(subject);
  subject({ x: 1 });
}

function runFor(milliseconds) {
  for (const end = Date.now() + milliseconds; Date.now() < end; ) for (let i = 0; i < 100; i++) costly({ x: i });
}

native('NeverOptimizeFunction')(runFor);
for (const extra of ['a', 'b', 'c', 'd']) {
  optimize(shaky);
  shaky({ [extra]: 0, x: 1 });
}
optimize(costly);
runFor(300);
costly({ other: 0, x: 1 });
native('NeverOptimizeFunction')(costly);
runFor(600);
say('done');
