// JS calls a builtin, which calls JS, which calls zlib.
'use strict';

const { deflateSync } = require('node:zlib');
const { repeat } = require('./common.cjs');

const pages = [1, 2].map((seed) => Buffer.from(Array.from({ length: 20000 }, (_, i) => (i * i * seed) % 9973).join()));

function compress(page) {
  return deflateSync(page).length;
}

function compressAll() {
  return pages.flatMap(compress);
}

repeat(compressAll);
