//! Puts back the caller that a frame pointer skips when the interrupted code has no frame.

use std::hash::BuildHasher;
use std::io::Read;

use foldhash::HashMap;
use v8tap_common::arch::HOST;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::untag;
use v8tap_common::record::CODE_LEAD;
use zerocopy::IntoBytes;

use crate::native::Libraries;
use crate::native::frameless::{ReturnAddress, return_address};
use crate::process::Memory;
use crate::sampler::RawSample;

/// A bytecode offset counts from the start of the array, whose header comes first.
const BYTECODE_OFFSETS: std::ops::Range<u64> = 32..1 << 24;

/// More places than this are forgotten.
const MAX_PLACES: usize = 14_000;

/// Where the return address is, by the hash of an instruction's address and of the code there.
#[derive(Default)]
pub(super) struct Places(HashMap<u64, ReturnAddress>);

impl Places {
    fn find(
        &mut self,
        sample: &RawSample,
        pc: u64,
        file: Option<u32>,
        libraries: &Libraries,
        memory: Option<&Memory>,
    ) -> ReturnAddress {
        let sampled = sample.header.code.as_bytes();
        let (has_code, mut has_moved) = (sample.header.code.iter().any(|&word| word != 0), false);
        let read = |address: u64, bytes: &mut [u8]| {
            if let Some(backing) = libraries.backing(address) {
                let image = backing.file.image.as_ref();
                return image.map_or(0, |image| image.read_some(backing.offset_of(address), bytes));
            }
            let length = memory.map_or(0, |memory| memory.read_some(address, bytes));
            let from = address.wrapping_sub(pc).wrapping_add(CODE_LEAD) as usize;
            let mut then = sampled.get(from..).unwrap_or_default();
            // The collector may have put other code there since. Then the sample's own bytes must do.
            has_moved |= !bytes[..length].starts_with(then) && has_code;
            if has_moved { then.read(bytes).unwrap_or(0) } else { length }
        };

        let search = || return_address(HOST, pc, file.is_some(), read);
        if !has_code && file.is_none() {
            return search();
        }
        if self.0.len() == MAX_PLACES {
            self.0.clear();
        }
        let key = self.0.hasher().hash_one((pc, file, sampled));
        *self.0.entry(key).or_insert_with(search)
    }
}

pub(super) fn restore_caller(
    sample: &mut RawSample,
    places: &mut Places,
    libraries: &Libraries,
    memory: Option<&Memory>,
) {
    let Some(&leaf) = sample.user.first().filter(|leaf| leaf.has(RawFrame::BY_FRAME_POINTER))
    else {
        return;
    };
    let register = |index: u8| sample.header.registers[usize::from(index)];
    let file = libraries.backing(leaf.pc).map(|backing| backing.file.number);
    let place = places.find(sample, leaf.pc, file, libraries, memory);
    let caller = match place {
        ReturnAddress::OnStack(slot) => sample.header.top.get(slot).copied(),
        ReturnAddress::InRegister(index) => Some(register(index)),
        ReturnAddress::InFrame | ReturnAddress::Lost => None,
    };
    if place != ReturnAddress::InFrame {
        // The slots that were read are the caller's.
        let pc = caller.map(|pc| pc & HOST.address_mask).filter(|&pc| libraries.contains(pc));
        let mut caller =
            RawFrame { pc: pc.unwrap_or(0), flags: leaf.flags & !RawFrame::INTERRUPTED, ..leaf };
        // The interpreter writes its offset to the frame only before a call.
        let offset = register(HOST.bytecode_offset);
        if leaf.has(RawFrame::HAS_BYTECODE)
            && register(HOST.bytecode_array) == leaf.bytecode.array | 1
            && BYTECODE_OFFSETS.contains(&offset)
        {
            caller.bytecode.offset = offset as u32;
        }
        sample.user[0] =
            RawFrame { pc: leaf.pc, flags: RawFrame::INTERRUPTED, ..RawFrame::default() };
        sample.user.insert(1, caller);
    }
    // A prologue has its function in a register.
    let leaf = &mut sample.user[0];
    if let Some(function) = untag(register(HOST.function))
        .filter(|_| file.is_none() && !leaf.has(RawFrame::HAS_OBJECT | RawFrame::TYPED))
    {
        (leaf.object, leaf.flags) = (function, leaf.flags | RawFrame::HAS_OBJECT);
    }
}
