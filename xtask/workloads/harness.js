// How a workload talks to the benchmark. It prints `ready [PORT]`, starts on a line from standard
// input, prints its CPU time for a unit of work in microseconds, and exits when the input closes.
'use strict';

exports.ready = (work, port = '') => {
  process.stdin.once('data', work).once('end', () => process.exit());
  console.log(`ready ${port}`);
};

// The CPU time of all threads, in user and kernel mode.
exports.cpuMicros = () => {
  const { user, system } = process.cpuUsage();
  return user + system;
};

exports.finish = (microsPerUnit) => console.log(String(microsPerUnit));
