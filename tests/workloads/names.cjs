// Names that break careless readers and writers, two functions that share a name, and a regexp.
'use strict';

const { repeat, spin } = require('./common.cjs');

const odd = {
  'a,b;c\nd'() { return spin(300000) + 1; },
  'имя 名前'() { return spin(300000) + 1; },
  '<script>&\u001b[31m'() { return spin(300000) + 1; },
};
const one = { twin() { return spin(300000) + 1; } };
const other = { twin() { return spin(300000) + 1; } };

const text = 'ab'.repeat(400);
function search() {
  return /(?:a|b)+,é/.test(text);
}

repeat(...Object.values(odd), one.twin, other.twin, search);
