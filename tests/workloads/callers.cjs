// A chain of tiny functions, so that most samples fall in prologues and in frameless builtins.
'use strict';

const { repeat } = require('./common.cjs');

const shapes = Array.from({ length: 16 }, (_, i) => ({ [`key${i}`]: i, value: i }));

function inner(i) {
  return shapes[i & 15].value;
}

function middle(i) {
  return inner(i) + inner(i + 1);
}

function outer() {
  let sum = 0;
  for (let i = 0; i < 20000; i++) sum += middle(i);
  return sum;
}

repeat(outer);
