// Usage: churn.js SECONDS. For a tenth of the time, makes new functions, runs them once and drops them.
'use strict';

let count = 0;

setInterval(() => {
  for (const end = performance.now() + 5; performance.now() < end; ) {
    const calls = Array.from({ length: 10 }, () => `(function once${count++}() { return `).join('');
    new Function(`return ${calls} Array.from({ length: 2000 }, (_, i) => i * i)${'; })()'.repeat(10)};`)();
  }
  if (process.uptime() > Number(process.argv[2])) process.exit();
}, 50);
