// Type-checks the source of rxjs once, from cold. The unit of work is that check.
'use strict';

const path = require('node:path');
const ts = require('typescript');
const { cpuMicros, finish, ready } = require('./harness.js');

const source = path.join(path.dirname(require.resolve('rxjs/package.json')), 'src');
const options = {
  lib: ['lib.esnext.d.ts', 'lib.dom.d.ts'],
  moduleResolution: ts.ModuleResolutionKind.Node10,
  noEmit: true,
  strict: true,
  target: ts.ScriptTarget.ES2020,
  types: [],
};

ready(() => {
  const files = ts.sys.readDirectory(source, ['.ts']);
  if (files.length === 0) throw new Error(`no TypeScript in ${source}`);
  const start = cpuMicros();
  ts.getPreEmitDiagnostics(ts.createProgram(files, options));
  finish(cpuMicros() - start);
});
