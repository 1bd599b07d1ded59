//! Puts back the caller that a frame pointer skips when the interrupted code has no frame.

use v8tap_common::arch::HOST;
use v8tap_common::frame::{Bytecode, RawFrame};

use crate::native::Libraries;
use crate::native::frameless::{ReturnAddress, return_address};
use crate::process::Memory;
use crate::sampler::RawSample;

pub(super) fn restore_caller(
    sample: &mut RawSample,
    libraries: &Libraries,
    memory: Option<&Memory>,
) {
    let Some(&leaf) = sample.user.first().filter(|leaf| leaf.has(RawFrame::BY_FRAME_POINTER))
    else {
        return;
    };
    let read = |address: u64, bytes: &mut [u8]| match libraries.backing(address) {
        Some(backing) => backing
            .file
            .image
            .as_ref()
            .map_or(0, |image| image.read_some(backing.offset_of(address), bytes)),
        None => memory.map_or(0, |memory| memory.read_some(address, bytes)),
    };
    let caller = match return_address(HOST, leaf.pc, libraries.backing(leaf.pc).is_some(), read) {
        ReturnAddress::InFrame => return,
        ReturnAddress::OnStack(slot) => sample.header.top.get(slot).copied(),
        ReturnAddress::InRegister(register) => Some(sample.header.registers[usize::from(register)]),
        ReturnAddress::Lost => None,
    };
    let pc =
        caller.map(|pc| pc & HOST.address_mask).filter(|&pc| libraries.contains(pc)).unwrap_or(0);
    // The slots that were read are the caller's.
    sample.user[0] = RawFrame { pc, flags: leaf.flags & !RawFrame::INTERRUPTED, ..leaf };
    sample.user.insert(
        0,
        RawFrame { pc: leaf.pc, flags: RawFrame::INTERRUPTED, bytecode: Bytecode::default() },
    );
}
