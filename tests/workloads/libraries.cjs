// Spends its time in OpenSSL's assembly, in the vDSO, in the kernel and in the garbage collector.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs');
const { repeat } = require('./common.cjs');

const data = Buffer.alloc(1 << 20, 7);
const { privateKey } = crypto.generateKeyPairSync('rsa', { modulusLength: 2048 });
const zeros = fs.openSync('/dev/zero');
let kept = [];

function hash() {
  for (const name of ['sha256', 'sha512']) crypto.createHash(name).update(data).digest();
}

function encrypt() {
  for (let i = 0; i < 4; i++) crypto.createCipheriv('aes-128-gcm', data.subarray(0, 16), data.subarray(0, 12)).update(data);
}

function sign() {
  for (let i = 0; i < 4; i++) crypto.sign('sha256', data.subarray(0, 32), privateKey);
}

function readClock() {
  for (let i = 0; i < 40000; i++) process.hrtime();
}

function readZeros() {
  for (let i = 0; i < 60; i++) fs.readSync(zeros, data);
}

function allocate() {
  kept = Array.from({ length: 40000 }, (_, i) => ({ i, previous: kept.length }));
}

repeat(hash, encrypt, sign, readClock, readZeros, allocate);
