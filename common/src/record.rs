//! The records that the eBPF program sends through its ring buffer. Each begins with its kind.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::arch::Registers;
use crate::walk::Cursor;

/// The most user frames in a stack.
pub const MAX_USER_FRAMES: usize = 1024;
/// The most kernel frames in a stack, which is the kernel's own default limit.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The unit in which a stack is copied.
pub const PAGE_BYTES: usize = 4096;
/// The most pages of stack that are copied for one sample.
pub const MAX_COPIED_PAGES: usize = 64;
/// Words kept from the top of the stack, where frameless code has its return address.
pub const TOP_WORDS: usize = 8;
/// Words kept of the code around the interrupted instruction.
pub const CODE_WORDS: usize = 10;
/// How many of their bytes come before it.
pub const CODE_LEAD: u64 = 16;

/// The first field of every record.
pub mod kind {
    /// A [`super::SampleHeader`], its kernel addresses and its encoded frames.
    pub const SAMPLE: u32 = 1;
    /// A [`super::Handover`].
    pub const HANDOVER: u32 = 2;
    /// A [`super::StackPage`].
    pub const STACK_PAGE: u32 = 3;
    /// A [`super::ThreadEvent`]: a target ran `exec`.
    pub const EXECUTED: u32 = 4;
    /// A [`super::ThreadEvent`]: a target has a new thread.
    pub const STARTED: u32 = 5;
    /// A [`super::ThreadEvent`]: a target's thread has a CPU again.
    pub const RESUMED: u32 = 6;
}

/// How a walk ended.
pub mod end {
    /// It reached the thread's first frame.
    pub const ROOT: u32 = 0;
    /// It could not go on, or the stack is too deep.
    pub const CUT: u32 = 1;
    /// It lacked a rule. A [`super::Handover`] and pages from the same CPU came before the sample.
    pub const HANDED_OVER: u32 = 2;
}

/// The fixed part of a sample.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SampleHeader {
    /// [`kind::SAMPLE`].
    pub kind: u32,
    /// The CPU that took the sample.
    pub cpu: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The event's count that this sample stands for.
    pub period: u64,
    /// [`crate::tables::Target::image`] at the time.
    pub image: u64,
    /// The process, in the agent's pid namespace.
    pub pid: u32,
    /// The thread, in the agent's pid namespace.
    pub tid: u32,
    /// The thread's name, padded with NULs.
    pub thread_name: [u8; 16],
    /// The [`crate::tables::AddressSpace::version`] that the walk used; 0 for none.
    pub version: u32,
    /// One of [`end`].
    pub end: u32,
    /// Kernel addresses after the header, leaf first.
    pub kernel_frames: u32,
    /// Words after the header: the kernel addresses, then the encoded user frames, leaf first.
    pub words: u32,
    /// The cookie of the perf event that fired; 0 for a timer.
    pub event: u32,
    /// How many pages of code the process has mapped, which changes when it loads a library.
    pub code_pages: u32,
    /// The user registers.
    pub registers: Registers,
    /// On x86-64, the words at the stack pointer.
    pub top: [u64; TOP_WORDS],
    /// The code from [`CODE_LEAD`] before the program counter, which the collector may move before
    /// the agent could read it. All 0 if it was not read.
    pub code: [u64; CODE_WORDS],
}

/// Something that happened to a thread.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ThreadEvent {
    /// One of [`kind`].
    pub kind: u32,
    /// The process, in the agent's pid namespace.
    pub pid: u32,
    /// The thread, in the agent's pid namespace.
    pub tid: u64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
}

/// The answer to the agent's question about a thread.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadState {
    /// The registers that it had when it last left user mode.
    pub registers: Registers,
    /// An address at or above its first frame; 0 if the thread was not found.
    pub stack_top: u64,
    /// Where the search through the kernel's lists is.
    pub cursor: u64,
}

/// Where the kernel left a walk, for user space to finish.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handover {
    /// [`kind::HANDOVER`].
    pub kind: u32,
    /// The CPU whose next sample this belongs to.
    pub cpu: u32,
    /// The frame for which there was no rule.
    pub cursor: Cursor,
}

/// One page of the stack above a [`Handover`].
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StackPage {
    /// [`kind::STACK_PAGE`].
    pub kind: u32,
    /// The CPU whose next sample this belongs to.
    pub cpu: u32,
    /// Where the page is in the target.
    pub address: u64,
    /// Its contents.
    pub words: [u64; PAGE_BYTES / 8],
}

/// The room for a kernel symbol, with its offset, its size and its module.
pub const SYMBOL_BYTES: usize = 640;
