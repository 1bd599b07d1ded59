//! The `.v8tap` file format, which `docs/recording-format.md` describes: one writer, one reader.

pub mod history;
mod reader;
mod writer;

pub use reader::{Reader, Recording, is_recording, read};
use serde::{Deserialize, Serialize};
pub use writer::Writer;
use zerocopy::little_endian::{I64, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::profile::{Event, Frame, Id, Stack, Thread, VmState};

/// What a file begins with: eight bytes that tell its kind, and its version. Chunks follow.
pub const HEADER: &[u8; 12] = b"V8TAPREC\x01\0\0\0";
const MAGIC_BYTES: usize = 8;
/// Marks a chunk that starts a segment, after which every table is empty.
const SEGMENT_MARK: [u8; 4] = *b"SEGM";
/// Marks a chunk that adds to the tables of the chunks before it.
const CHUNK_MARK: [u8; 4] = *b"CHNK";
/// The most that a chunk unpacks to.
const MAX_CHUNK_BYTES: usize = 256 << 20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ChunkHeader {
    mark: [u8; 4],
    checksum: U32,
    packed_bytes: U32,
    unpacked_bytes: U32,
    /// The wall-clock times of its first and last samples.
    first_time: I64,
    last_time: I64,
}

impl ChunkHeader {
    fn checksum_with(&self, packed: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.mark);
        hasher.update(&self.as_bytes()[8..]);
        hasher.update(packed);
        hasher.finalize()
    }
}

/// The types of record. A reader skips those that it does not know.
mod tag {
    pub const ARCHITECTURE: u32 = 1;
    pub const ANCHORS: u32 = 2;
    pub const LIBRARIES: u32 = 3;
    pub const FUNCTIONS: u32 = 4;
    pub const LISTINGS: u32 = 5;
    pub const CODE: u32 = 6;
    pub const FRAMES: u32 = 7;
    pub const STACKS: u32 = 8;
    pub const THREADS: u32 = 9;
    pub const EVENTS: u32 = 10;
    pub const SAMPLES: u32 = 11;
    pub const COUNTERS: u32 = 12;
    pub const TEXTS: u32 = 13;
    pub const DEOPTS: u32 = 14;
    pub const STALLS: u32 = 15;
}

/// Stacks, one field after the other, which compresses better.
#[derive(Default, Serialize, Deserialize)]
struct StackColumns {
    /// How many rows back the caller is; 0 for none.
    callers: Vec<u32>,
    frames: Vec<Id<Frame>>,
}

/// Samples, one field after the other.
#[derive(Default, Serialize, Deserialize)]
struct SampleColumns {
    /// Each from the sample before it in the record, and the first from 0.
    time_steps: Vec<i64>,
    weights: Vec<u64>,
    threads: Vec<Id<Thread>>,
    events: Vec<Id<Event>>,
    stacks: Vec<Id<Stack>>,
    states: Vec<(VmState, bool)>,
}

#[cfg(test)]
mod tests;
