//! Finishes a walk in user space, with the kernel's own step, on the copy of the stack.

use v8tap_common::arch::{HOST, Registers};
use v8tap_common::frame::RawFrame;
use v8tap_common::record::{MAX_USER_FRAMES, PAGE_BYTES, end};
use v8tap_common::rule::Rule;
use v8tap_common::tables::BLOCK_BITS;
use v8tap_common::walk::{self, Step, Thread};

use super::records::StackCopy;
use super::{RawSample, UnwindTables};
use crate::native::Libraries;
use crate::process::Memory;

struct Copied<'a> {
    pages: &'a [(u64, Vec<u64>)],
    registers: &'a Registers,
    libraries: &'a Libraries,
    memory: Option<&'a Memory>,
    tables: &'a mut UnwindTables,
}

impl Thread for Copied<'_> {
    fn rule(&mut self, address: u64) -> Option<Rule> {
        let Some(backing) = self.libraries.backing(address) else {
            return self.libraries.contains(address).then_some(Rule::FRAME_POINTER);
        };
        let offset = backing.offset_of(address);
        self.tables.load_block(&backing.file, (offset >> BLOCK_BITS) as u32);
        Some(backing.file.rule(offset))
    }

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        let within = address as usize % PAGE_BYTES;
        let page =
            self.pages.binary_search_by_key(&(address - within as u64), |page| page.0).ok()?;
        Some(self.pages[page].1[within / 8])
    }

    fn heap_word(&mut self, address: u64) -> Option<u64> {
        self.memory?.value(address)
    }

    fn register(&self, index: u8) -> u64 {
        self.registers[usize::from(index)]
    }
}

/// Walks the rest of `sample`'s stack, and gives the kernel the rules that it lacked. Returns how
/// the walk ended: [`Step::NoRule`] at an address that is not executable.
pub fn finish_walk(
    sample: &mut RawSample,
    libraries: &Libraries,
    memory: Option<&Memory>,
    tables: &mut UnwindTables,
) -> Step {
    let Some(StackCopy { mut cursor, pages }) = sample.copy.take() else {
        return if sample.header.end == end::ROOT { Step::Root } else { Step::Cut };
    };
    let mut thread =
        Copied { pages: &pages, registers: &sample.header.registers, libraries, memory, tables };
    while sample.user.len() < MAX_USER_FRAMES {
        let mut frame = RawFrame::default();
        let step = walk::step(HOST, &mut thread, &mut cursor, &mut frame);
        sample.user.push(frame);
        if step != Step::Caller {
            return step;
        }
    }
    Step::Cut
}
