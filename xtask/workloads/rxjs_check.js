// A type check of the source of rxjs.
'use strict';

const path = require('node:path');
const ts = require('typescript');

const source = path.join(path.dirname(require.resolve('rxjs/package.json')), 'src');
const options = {
  lib: ['lib.esnext.d.ts', 'lib.dom.d.ts'],
  moduleResolution: ts.ModuleResolutionKind.Node10,
  noEmit: true,
  strict: true,
  target: ts.ScriptTarget.ES2020,
  types: [],
};
const files = ts.sys.readDirectory(source, ['.ts']);
if (files.length === 0) throw new Error(`no TypeScript in ${source}`);

exports.check = () => ts.getPreEmitDiagnostics(ts.createProgram(files, options));
