//! Reads a target's memory without stopping it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use v8tap_common::identity::HeapReader;
use zerocopy::{FromBytes, IntoBytes};

/// One address space. After an exec or an exit, every read fails.
#[derive(Debug)]
pub struct Memory(File);

impl Memory {
    pub(super) fn new(file: File) -> Self {
        Self(file)
    }

    /// Reads as much of `bytes` as is mapped at `address`, and returns that length.
    pub fn read_some(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.0.read_at(bytes, address).unwrap_or(0)
    }

    /// Reads exactly `length` bytes.
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (self.read_some(address, &mut bytes) == length).then_some(bytes)
    }

    /// Reads one value.
    pub fn value<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        (self.read_some(address, value.as_mut_bytes()) == size_of::<T>()).then_some(value)
    }
}

impl HeapReader for &Memory {
    fn read(&mut self, address: u64, words: &mut [u64]) -> bool {
        self.read_some(address, words.as_mut_bytes()) == size_of_val(words)
    }
}
