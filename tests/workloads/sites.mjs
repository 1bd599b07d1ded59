// One stack with every kind of frame, each in a known tier, that never returns. It prints `expect`
// and, leaf first, each frame's name and tier with the line and column that V8 itself reports.
import { writeSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';

setFlagsFromString('--allow-natives-syntax');
const native = (name) => new Function('f', `return %${name}(f)`);
const hasMaglev = Number.parseInt(process.versions.node, 10) >= 24;
const forever = new Int32Array(1);

const frames = [
  ['leaf', 'ignition'],
  ['innermost', 'turbofan', true],
  ['helper', 'turbofan', true],
  ['optimized', 'turbofan'],
  ['relay', 'ignition'],
  ['midTier', hasMaglev ? 'maglev' : 'turbofan'],
  ['between', 'ignition'],
  ['baseline', 'sparkplug'],
  ['посчитать名前', 'ignition'],
  ['evaluated', 'ignition'],
  ['get size', 'ignition'],
  ['<instance_members_initializer>', 'ignition'],
  ['Widget', 'ignition'],
  ['step', 'ignition'],
  ['walk', 'ignition'],
  ['holder.inferred', 'ignition'],
  ['<static_initializer>', 'ignition'],
  ['<anonymous>', 'ignition'],
];

function loop(sites) {
  const expected = frames.map(([name, tier, inlined = false], i) => ({
    name, tier, inlined, file: sites[i].getScriptNameOrSourceURL(), line: sites[i].getLineNumber(), column: sites[i].getColumnNumber(),
  }));
  writeSync(1, `expect ${JSON.stringify(expected)}\n`);
  enteredInItsLoop();
}

function enteredInItsLoop() {
  for (let i = 0; forever[0] === 1; i = (i + 1) & 0xffff) frames.turn = i;
}

function callSites() {
  Error.stackTraceLimit = 100;
  Error.prepareStackTrace = (_, sites) => sites.filter((site) => site.getLineNumber() !== null);
  return new Error().stack.slice(1);
}

function leaf() {
  if (forever[0] === 1) loop(callSites());
  return 1;
}

function innermost(n) {
  return n + leaf();
}

function helper(n) {
  const doubled = n * 2;
  return 1 + innermost(doubled);
}

function optimized(n) {
  // Small integers that are live across the call are spilled where an interpreter keeps its offset.
  const [a, b, c] = [n + 70, n + 71, n + 72];
  return helper(n) + a * b * c;
}

function relay(n) {
  return optimized(n) + 1;
}

function midTier(n) {
  return 1 + relay(n);
}

function between(n) {
  return midTier(n) + 1;
}

function baseline(n) {
  const wide = n + 100000;
  if (wide < 0) return 0;
  return wide + between(n);
}

function посчитать名前() {
  return ['😀'].map((text) => text).length + baseline(3);
}

// oxlint-disable-next-line no-eval
const evaluated = (0, eval)('(next) => function evaluated() {\n  return 1 + next();\n}\n//# sourceURL=made-by-eval.js')(посчитать名前);

class Widget {
  width = this.size;

  constructor() {
    this.height = 1;
  }

  get size() {
    return evaluated() + 1;
  }
}

async function step() {
  return new Widget();
}

function* walk() {
  yield 0;
  yield step();
}

const holder = {};
holder.inferred = function () {
  return [...walk()];
};

for (const plain of [leaf, relay, between]) native('NeverOptimizeFunction')(plain);
for (const hot of [innermost, helper, optimized, midTier]) native('PrepareFunctionForOptimization')(hot);
baseline(1);
baseline(2);
native('CompileBaseline')(baseline);
native('OptimizeFunctionOnNextCall')(optimized);
native(hasMaglev ? 'OptimizeMaglevOnNextCall' : 'OptimizeFunctionOnNextCall')(midTier);
baseline(3);
forever[0] = 1;

export class Main {
  run = true;

  static {
    holder.inferred();
  }
}
