//! Reads which function each JS frame runs, while the thread stands still and nothing can move.

use v8tap_common::frame::RawFrame;
use v8tap_common::identity::{HeapReader, Identity, TRUSTED_NANOSECONDS};
use v8tap_common::tables::AddressSpace;

use crate::kernel::{hash, read_user};

const CACHE_BITS: u32 = 9;

/// The frames of this CPU's last few samples. Most of a stack is the same as in the sample before,
/// and reading every frame's identity again would cost more than all the rest.
#[repr(C)]
pub struct IdentityCache {
    /// The last identity that was read for this sample.
    recent: Identity,
    entries: [Entry; 1 << CACHE_BITS],
}

#[repr(C)]
struct Entry {
    function: u64,
    /// The frame's bytecode, or its return address.
    code: u64,
    time: u64,
    version: u64,
    identity: Identity,
}

struct RunningProcess;

impl HeapReader for RunningProcess {
    #[inline(always)]
    fn read(&mut self, address: u64, words: &mut [u64]) -> bool {
        read_user(words, address)
    }
}

impl IdentityCache {
    #[inline(always)]
    pub fn start_sample(&mut self) {
        self.recent.script = 0;
    }

    /// Fills in the identity of `frame`, if it has a function of some script.
    #[inline(always)]
    pub fn identify(&mut self, frame: &mut RawFrame, space: &AddressSpace, time: u64) {
        let Some(function) = frame.function().filter(|_| space.heap.are_known()) else { return };
        let code = if frame.has(RawFrame::HAS_BYTECODE) {
            frame.pc ^ frame.bytecode.array
        } else {
            frame.pc
        };
        let entry = &mut self.entries[hash(function ^ code, CACHE_BITS)];
        let same = entry.function == function
            && entry.code == code
            && entry.version == space.version.into();
        // The leaf's address may be a builtin's, which says nothing about the function.
        if !same
            || time.wrapping_sub(entry.time) > TRUSTED_NANOSECONDS
            || frame.has(RawFrame::INTERRUPTED)
        {
            let Some(identity) =
                space.heap.of_function(&mut RunningProcess, function, &self.recent)
            else {
                return;
            };
            self.recent = identity;
            *entry = Entry { function, code, time, version: space.version.into(), identity };
        }
        entry.time = time;
        frame.identity = entry.identity;
        frame.flags |= RawFrame::HAS_IDENTITY;
    }
}
