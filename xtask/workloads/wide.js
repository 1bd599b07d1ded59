// Programs that v8tap has not been tuned to, and crowds. Each works for as long as it is left to.
// PROGRAM, in the environment, chooses one.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { Worker } = require('node:worker_threads');
const { ready } = require('./harness.js');

const rxjs = (part) => path.join(path.dirname(require.resolve('rxjs/package.json')), 'dist', part);

// Each gets ready, and returns one unit of its work.
const programs = {
  bundler() {
    const { rollup } = require('rollup');
    return async () => {
      const bundle = await rollup({ input: rxjs('esm/index.js'), external: ['tslib'], logLevel: 'silent' });
      await bundle.generate({ format: 'cjs', sourcemap: true });
    };
  },
  linter() {
    const linter = new (require('eslint').Linter)();
    const { builtinRules } = require('eslint/use-at-your-own-risk');
    const rules = Object.fromEntries([...builtinRules.keys()].map((name) => [name, 'warn']));
    const folder = rxjs('esm/internal/operators');
    const names = fs.readdirSync(folder).filter((name) => name.endsWith('.js'));
    return (turn) => linter.verify(fs.readFileSync(path.join(folder, names[turn % names.length]), 'utf8'), { rules });
  },
  renderer() {
    const { createElement } = require('react');
    const { renderToString } = require('react-dom/server');
    const Tree = ({ depth }) => {
      const children = Array.from({ length: depth > 0 ? 4 : 0 }, (_, key) => createElement(Tree, { key, depth: depth - 1 }));
      return createElement('div', { style: { paddingLeft: depth }, title: `<${depth}>` }, children);
    };
    return () => renderToString(createElement(Tree, { depth: 4 }));
  },
  threads() {
    const work = 'setInterval(() => JSON.parse(JSON.stringify(Array.from({ length: 3000 }, (_, i) => ({ i })))), 200)';
    const workers = Array.from({ length: 200 }, () => new Worker(work, { eval: true }));
    return () => new Promise((done) => setTimeout(done, workers.length));
  },
  functions() {
    const all = Array.from({ length: 1000 }, (_, batch) => {
      const body = '{ let sum = 0; for (let i = 0; i < 999; i++) sum += i; return sum; }';
      return new Function(`return [${Array.from({ length: 1000 }, (__, i) => `(function f${batch}_${i}() ${body})`).join()}]`)();
    });
    return (turn) => all[turn % all.length].forEach((one) => one());
  },
};

const work = programs[process.env.PROGRAM]();

async function again(turn) {
  await work(turn);
  setImmediate(again, turn + 1);
}

ready(() => again(0));
