//! Finishes a walk in user space, with the kernel's own step, on the copy of the stack.

use v8tap_common::arch::{HOST, Registers};
use v8tap_common::frame::RawFrame;
use v8tap_common::record::{MAX_USER_FRAMES, end};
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
    tables: Option<&'a mut UnwindTables>,
}

impl Thread for Copied<'_> {
    fn rule(&mut self, address: u64) -> Option<Rule> {
        let Some(backing) = self.libraries.backing(address) else {
            return self.libraries.contains(address).then_some(Rule::JIT);
        };
        let offset = backing.offset_of(address);
        if let Some(tables) = &mut self.tables {
            tables.load_block(&backing.file, (offset >> BLOCK_BITS) as u32);
        }
        Some(backing.file.rule(offset))
    }

    fn stack_word(&mut self, address: u64) -> Option<u64> {
        let (start, words) =
            self.pages[..self.pages.partition_point(|page| page.0 <= address)].last()?;
        words.get((address - start) as usize / 8).copied()
    }

    fn length_word(&mut self, address: u64) -> Option<u64> {
        self.memory?.value(address)
    }

    fn register(&self, index: u8) -> u64 {
        self.registers[usize::from(index)]
    }
}

/// Walks the rest of `sample`'s stack, and gives the kernel the rules that it lacked. Returns how
/// the walk ended: [`Step::NoRule`] at an address that is not executable, from which it can be
/// taken up again without its last frame. `memory` is for the
/// lengths of bytecode, if they are needed.
pub fn finish_walk(
    sample: &mut RawSample,
    libraries: &Libraries,
    memory: Option<&Memory>,
    tables: Option<&mut UnwindTables>,
) -> Step {
    let Some(StackCopy { cursor, pages, guessed }) = &mut sample.copy else {
        return if sample.header.end == end::ROOT { Step::Root } else { Step::Cut };
    };
    let mut thread =
        Copied { pages, registers: &sample.header.registers, libraries, memory, tables };
    while sample.user.len() < MAX_USER_FRAMES {
        let mut frame = RawFrame::default();
        let step = walk::step(HOST, &mut thread, cursor, &mut frame);
        // The kernel has read what the functions that its guesses found were at the sample.
        if let Some(&identity) = frame.function().and_then(|function| guessed.get(&function)) {
            (frame.identity, frame.flags) = (identity, frame.flags | RawFrame::HAS_IDENTITY);
        }
        sample.user.push(frame);
        if step != Step::Caller {
            return step;
        }
    }
    Step::Cut
}
