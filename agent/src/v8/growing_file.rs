//! Buffered reads, at any offset, from a file that its writer is still appending to.

use std::fs::File;
use std::os::unix::fs::FileExt;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct GrowingFile {
    file: File,
    /// The length on disk when it was last measured.
    written: u64,
    /// What comes after that, and is still in the writer's memory.
    tail: Vec<u8>,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl GrowingFile {
    pub fn new(file: File) -> Self {
        Self { file, written: 0, tail: Vec::new(), buffer: Vec::new(), buffer_start: 0 }
    }

    /// The length as last measured.
    pub fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    pub fn length_on_disk(&self) -> u64 {
        self.file.metadata().map_or(self.written, |metadata| metadata.len())
    }

    /// Measures the file again. Returns whether it was truncated.
    pub fn measure(&mut self) -> bool {
        let (before, now) = (self.written, self.length_on_disk());
        if now < before {
            self.buffer.clear();
            self.tail.clear();
        }
        self.tail.drain(..self.tail.len().min(now.saturating_sub(before) as usize));
        self.written = now;
        now < before
    }

    /// Adds what the writer has buffered after the measured length, unless it has written since.
    pub fn set_tail(&mut self, tail: Vec<u8>) -> bool {
        let follows = self.length_on_disk() == self.written;
        if follows {
            self.tail = tail;
        }
        follows
    }

    /// Up to `length` bytes at `offset`, buffering what follows.
    pub fn next_bytes(&mut self, offset: u64, length: usize) -> &[u8] {
        let end = offset.saturating_add(length as u64).min(self.len()).max(offset);
        if offset < self.buffer_start || end > self.buffer_start + self.buffer.len() as u64 {
            (self.buffer_start, self.buffer) =
                (offset, self.bytes(offset, length.max(BUFFER_BYTES)));
        }
        let rest = &self.buffer[(offset - self.buffer_start) as usize..];
        &rest[..rest.len().min(length)]
    }

    /// Up to `length` bytes at `offset`.
    pub fn bytes(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length.min(self.written.saturating_sub(offset) as usize)];
        if self.file.read_exact_at(&mut bytes, offset).is_err() {
            return Vec::new();
        }
        let tail =
            self.tail.get(offset.saturating_sub(self.written) as usize..).unwrap_or_default();
        bytes.extend_from_slice(&tail[..tail.len().min(length - bytes.len())]);
        bytes
    }
}
