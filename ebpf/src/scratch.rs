//! One CPU's working memory, and the sampled thread as the walker sees it through that.

use v8tap_common::frame::{MAX_FRAME_WORDS, RawFrame};
use v8tap_common::record::{Handover, MAX_KERNEL_FRAMES, MAX_USER_FRAMES, SampleHeader};
use v8tap_common::rule::Rule;
use v8tap_common::tables::{AddressSpace, UnwindTable};
use v8tap_common::walk::{Cursor, Thread};

use crate::identities::IdentityCache;
use crate::kernel::{read_user, reload};
use crate::rules::RuleCache;

/// Room for the deepest stack; a power of two, so that a mask bounds an index.
pub const SAMPLE_WORDS: usize =
    (MAX_KERNEL_FRAMES + MAX_USER_FRAMES * MAX_FRAME_WORDS).next_power_of_two();

/// The stack is read in aligned pieces of this size, which never cross a page.
const PIECE_WORDS: usize = 256;
const PIECE_BYTES: u64 = PIECE_WORDS as u64 * 8;

#[repr(C)]
pub struct Scratch {
    pub handover: Handover,
    /// Where the walk is. Past a handover, it goes on by guesswork, for the identities' sake.
    pub cursor: Cursor,
    pub frame: RawFrame,
    pub stack: StackWindow,
    pub rules: RuleCache,
    pub identities: IdentityCache,
    pub sample: Sample,
}

/// A sample as it goes into the ring buffer, of which only the used part is sent.
#[repr(C)]
pub struct Sample {
    pub header: SampleHeader,
    pub words: [u64; SAMPLE_WORDS],
}

/// The last two pieces of the stack that were read: a frame may straddle them.
#[repr(C)]
pub struct StackWindow {
    addresses: [u64; 2],
    pieces: [[u64; PIECE_WORDS]; 2],
}

impl StackWindow {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.addresses = [u64::MAX; 2];
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(PIECE_BYTES - 1);
        let half = (address / PIECE_BYTES) as usize & 1;
        if reload(&self.addresses[half]) != start {
            if !read_user(&mut self.pieces[half], start) {
                self.addresses[half] = u64::MAX;
                return None;
            }
            self.addresses[half] = start;
        }
        Some(self.pieces[half][(address / 8) as usize % PIECE_WORDS])
    }
}

/// The interrupted thread.
pub struct Interrupted<'a> {
    pub registers: &'a [u64],
    pub stack: &'a mut StackWindow,
    pub rules: &'a mut RuleCache,
    pub space: &'a AddressSpace,
    pub table: &'a UnwindTable,
    pub guessing: bool,
}

impl Thread for Interrupted<'_> {
    #[inline(always)]
    fn rule(&mut self, address: u64) -> Option<Rule> {
        self.rules.find(self.space, self.table, address).or(self.guessing.then_some(Rule::JIT))
    }

    #[inline(always)]
    fn stack_word(&mut self, address: u64) -> Option<u64> {
        self.stack.word(address)
    }

    #[inline(always)]
    fn length_word(&mut self, address: u64) -> Option<u64> {
        let mut word = [0];
        (!self.space.heap.are_known() && read_user(&mut word, address)).then_some(word[0])
    }

    #[inline(always)]
    fn register(&self, index: u8) -> u64 {
        // No rule names the registers after the first 32.
        self.registers[usize::from(index) % 32]
    }
}
