// A cluster of two workers, which each work for a second.
'use strict';

const cluster = require('node:cluster');
const { repeat, spin } = require('./common.cjs');

function serve() {
  return spin(1e6) + 1;
}

if (cluster.isPrimary) {
  cluster.setupPrimary({ args: ['1'] });
  cluster.fork();
  cluster.fork();
} else {
  repeat(serve);
  process.exit();
}
