//! What the agent tells the eBPF program: whom to sample, and how to unwind their code.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::identity::HeapOffsets;
use crate::rule::Rule;

/// The most processes that are sampled at once.
pub const MAX_TARGETS: u32 = 16_384;
/// The most processes whose stacks are walked in the kernel; the rest are handed over.
pub const MAX_ADDRESS_SPACES: u32 = 256;
/// The most executable regions of one process that the kernel knows.
pub const MAX_REGIONS: usize = 256;
/// Unwind rules are loaded for 2 to this power bytes of a file at a time.
pub const BLOCK_BITS: u32 = 16;
/// The most blocks loaded at once.
pub const MAX_BLOCKS: u32 = 4096;
/// The most rows loaded at once.
pub const MAX_ROWS: usize = 1 << 19;
/// The most distinct rules.
pub const MAX_RULES: usize = 1 << 13;
/// The index of no rule: the kernel hands the walk over.
pub const NO_RULE: u16 = 0;
/// The index of [`Rule::JIT`].
pub const JIT_RULE: u16 = 1;
/// The file number of a region that has no unwind information, such as JIT code.
pub const NO_FILE: u32 = 0;

/// Facts about the running kernel and the agent, fixed at load. Offsets are bytes into the kernel's
/// structures, from its BTF.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    /// The inode of the agent's pid namespace; 0 if that is the first one.
    pub pid_namespace: u32,
    /// The size of the ring buffer.
    pub ring_bytes: u32,
    /// `task_struct.tgid`
    pub task_tgid: u32,
    /// `task_struct.pid`
    pub task_pid: u32,
    /// `task_struct.tasks`
    pub task_tasks: u32,
    /// `task_struct.thread_node`
    pub task_thread_node: u32,
    /// `task_struct.signal`
    pub task_signal: u32,
    /// `task_struct.stack`
    pub task_stack: u32,
    /// `signal_struct.thread_head`
    pub signal_thread_head: u32,
    /// `mm_struct.exec_vm`
    pub mm_exec_vm: u32,
    /// `task_struct.group_leader`
    pub task_group_leader: u32,
    /// `task_struct.thread_pid`
    pub task_thread_pid: u32,
    /// `task_struct.mm`
    pub task_mm: u32,
    /// The user's thread pointer in `task_struct.thread`.
    pub task_thread_pointer: u32,
    /// `mm_struct.start_stack`
    pub mm_start_stack: u32,
    /// `pid.level`
    pub pid_level: u32,
    /// `pid.numbers`
    pub pid_numbers: u32,
    /// `pid_namespace.ns.inum`
    pub namespace_inode: u32,
}

/// A process that the program knows, under its pid in the agent's namespace.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Target {
    /// Changes at every fork and exec, so that no table outlives the memory that it describes.
    pub image: u64,
    /// The constants of this type, combined.
    pub flags: u64,
}

impl Target {
    /// The process is sampled. One without this flag gets it at its next exec.
    pub const SAMPLED: u64 = 1;
    /// Its children become targets, with the same flags.
    pub const FOLLOWED: u64 = 1 << 1;
}

/// The executable regions of one process.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AddressSpace {
    /// The [`Target::image`] that this describes.
    pub image: u64,
    /// Unique among all tables of all processes, and never 0.
    pub version: u32,
    /// How many of `regions` are used.
    pub length: u32,
    /// How to tell which function a frame runs.
    pub heap: HeapOffsets,
    /// Ordered by address.
    pub regions: [Region; MAX_REGIONS],
}

/// One executable mapping.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Region {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The file offset of `start`.
    pub file_offset: u32,
    /// The file's number, or [`NO_FILE`].
    pub file: u32,
}

/// Names one block of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BlockKey {
    /// The file's number.
    pub file: u32,
    /// The file offset, shifted right by [`BLOCK_BITS`].
    pub block: u32,
}

/// Where a block's rows are in [`UnwindTable::rows`]. The first is for offset 0.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BlockRows {
    /// The first row.
    pub first: u32,
    /// How many there are.
    pub length: u32,
}

/// The rule that holds from an offset in a block up to the next row's.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct Row {
    /// The offset in the block.
    pub offset: u16,
    /// An index into [`UnwindTable::rules`].
    pub rule: u16,
}

/// The unwind rules of every loaded block. The agent writes it through a shared mapping.
#[repr(C)]
pub struct UnwindTable {
    /// Each distinct rule, once.
    pub rules: [Rule; MAX_RULES],
    /// The rows of each block, ordered by offset.
    pub rows: [Row; MAX_ROWS],
}
