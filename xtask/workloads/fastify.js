// Usage: fastify.js SECONDS. Serves JSON; after warming up, counts the requests that it answers in
// SECONDS of CPU time. The unit of work is a request.
'use strict';

const app = require('fastify')();
const { cpuMicros, finish, ready } = require('./harness.js');

const WARM_UP_REQUESTS = 20_000;
const REQUESTS_PER_CLOCK_READ = 1000;
const budgetMicros = Number(process.argv[2]) * 1e6;

let requests = 0;
let start;
let measuring = false;

function countRequest() {
  requests += 1;
  if (requests === WARM_UP_REQUESTS) {
    start = cpuMicros();
    measuring = true;
  } else if (measuring && requests % REQUESTS_PER_CLOCK_READ === 0) {
    const used = cpuMicros() - start;
    measuring = used < budgetMicros;
    if (!measuring) finish(used / (requests - WARM_UP_REQUESTS));
  }
}

app.get('/', (_request, reply) => {
  countRequest();
  reply.send({ id: requests, hello: 'world', tags: ['a', 'b', 'c'] });
});

// The load drives this workload, so there is nothing to start.
app.listen({ host: '127.0.0.1', port: 0 }).then(() => ready(() => {}, app.server.address().port));
