// Type-checks the source of rxjs once, from cold. The unit of work is that check.
// With AGAIN in the environment, it goes on checking.
'use strict';

const { cpuMicros, finish, ready } = require('./harness.js');
const { check } = require('./rxjs_check.js');

ready(() => {
  const start = cpuMicros();
  check();
  finish(cpuMicros() - start);
  if (process.env.AGAIN) setInterval(check);
});
