// A real program: TypeScript, whose folder is the first argument, compiles its own declarations.
'use strict';

const { readFileSync } = require('node:fs');

const ts = require(process.argv[2]);
const text = readFileSync(`${process.argv[2]}/lib/typescript.d.ts`, 'utf8').replaceAll('declare ', '');
for (let i = 0; i < 3; i++) ts.transpileModule(text, {});
