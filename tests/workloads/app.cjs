// The source of a minified bundle.
'use strict';

const { repeat } = require('./common.cjs');

function checksum(turns) {
  let hash = 1;
  for (let i = 0; i < turns; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;
  return hash;
}

const priceOrder = (order) => checksum(order.items) + 1;

class Invoice {
  currency = 'EUR';

  constructor(order) {
    this.total = priceOrder(order);
  }
}

function handleRequest() {
  return new Invoice({ items: 1e6 });
}

repeat(handleRequest);
