// Preloaded with --require: runs @datadog/pprof's time profiler, and saves its count of samples.
'use strict';

const fs = require('node:fs');
const { time } = require('@datadog/pprof');

time.start({ intervalMicros: Number(process.env.SAMPLE_INTERVAL_MICROS) });

// Ahead of the library's own listener, which discards the profile.
process.prependListener('exit', () => {
  const samples = time.stop().sample.reduce((sum, { value }) => sum + Number(value[0]), 0);
  fs.writeFileSync('datadog.json', JSON.stringify({ samples }));
});
