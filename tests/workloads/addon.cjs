// Loads addon.node at SIGUSR2, and then works in it.
'use strict';

const { repeat, say } = require('./common.cjs');

process.on('SIGUSR2', () => {
  const work = require('./addon.node');
  repeat(function callAddon() {
    return [work()];
  });
});
setInterval(() => {}, 1000);
say('waiting');
