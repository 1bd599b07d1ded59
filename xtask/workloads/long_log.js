// Type-checks rxjs again and again, until v8.log has as many bytes as the first argument says.
'use strict';

const { statSync } = require('node:fs');
const { check } = require('./rxjs_check.js');

while (statSync('v8.log').size < Number(process.argv[2])) check();
