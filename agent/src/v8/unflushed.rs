//! The end of a file that the target has written but not flushed.
//!
//! V8 writes its jitdump through a stdio buffer and never flushes it. The newest code, which is the
//! hottest, would stay there until more is compiled, and in a warm process that can be hours.

use std::rc::Rc;

use zerocopy::{FromBytes, IntoBytes};

use crate::native::{self, Libraries};
use crate::process::Memory;

const MAX_STREAMS: usize = 1024;
const MAX_BUFFER_BYTES: u64 = 4 << 20;
const MAGIC: u32 = 0xfbad;

/// The start of glibc's `FILE`, which is part of its ABI.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
struct Stream {
    flags: u64,
    read_pointers: [u64; 3],
    write_base: u64,
    write_pointer: u64,
    write_end: u64,
    buffer_base: u64,
    buffer_end: u64,
    backup_pointers: [u64; 4],
    next: u64,
    descriptor: u32,
    more_flags: u32,
}

/// One of the target's stdio streams.
pub(super) struct Unflushed {
    memory: Rc<Memory>,
    address: u64,
    descriptor: u32,
}

impl Unflushed {
    /// The stream that writes to `descriptor`, if the target uses glibc.
    pub fn find(memory: &Rc<Memory>, libraries: &Libraries, descriptor: u32) -> Option<Self> {
        let (range, libc) =
            libraries.files().find(|(_, backing)| backing.file.file_name().starts_with("libc."))?;
        let (image, load_bias) = native::loaded(&range, libc)?;
        let (_, list) = image.exported_variables(&["_IO_list_all"]).pop()?;
        let first = memory.value::<u64>(list.wrapping_add(load_bias));
        let address =
            std::iter::successors(first, |&address| Some(memory.value::<Stream>(address)?.next))
                .take(MAX_STREAMS)
                .find(|&address| {
                    memory
                        .value::<Stream>(address)
                        .is_some_and(|stream| stream.descriptor == descriptor)
                })?;
        Some(Self { memory: memory.clone(), address, descriptor })
    }

    /// What is in the buffer; `None` if it is changing.
    pub fn read(&self) -> Option<Vec<u8>> {
        let stream: Stream = self.memory.value(self.address)?;
        let length = stream.write_pointer.wrapping_sub(stream.write_base);
        let open = stream.flags as u32 >> 16 == MAGIC && stream.descriptor == self.descriptor;
        // A full buffer may be on disk already, with its pointers not yet reset.
        if !open || length > MAX_BUFFER_BYTES || stream.write_pointer == stream.buffer_end {
            return None;
        }
        let bytes = self.memory.bytes(stream.write_base, length as usize)?;
        (self.memory.value(self.address) == Some(stream)).then_some(bytes)
    }
}
