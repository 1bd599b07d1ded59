//! What differs between x86-64 and arm64, as data, so that either can be tested on the other.

/// Words in a saved register set: enough for the general part of either kernel's `pt_regs`.
pub const REGISTER_WORDS: usize = 34;

/// A thread's registers, in the order of the kernel's `pt_regs`.
pub type Registers = [u64; REGISTER_WORDS];

/// One processor architecture. Registers are indices into [`Registers`].
#[derive(Debug, PartialEq, Eq)]
pub struct Arch {
    /// Words of `pt_regs` that are copied.
    pub register_words: usize,
    /// The program counter.
    pub pc: u8,
    /// The stack pointer.
    pub sp: u8,
    /// The frame pointer.
    pub fp: u8,
    /// The link register, where a call leaves its return address in one.
    pub lr: Option<u8>,
    /// Where a thread that is in a system call has its number.
    pub system_call: u8,
    /// Where a JS function is, on entry to its code.
    pub function: u8,
    /// Where a bytecode handler has the bytecode array.
    pub bytecode_array: u8,
    /// Where a bytecode handler has the offset into it.
    pub bytecode_offset: u8,
    /// How far above its frame pointer a regexp's code has its ninth argument, the regexp.
    pub regexp_slot: u8,
    /// The bits of a return address that remain once its signature is stripped.
    pub address_mask: u64,
    /// Whether a frame's saved frame pointer and return address are always its topmost words.
    /// If not, following a frame pointer does not tell the caller's stack pointer.
    pub frame_record_on_top: bool,
}

/// x86-64.
pub const X86_64: Arch = Arch {
    register_words: 21,
    pc: 16,
    sp: 19,
    fp: 4,
    lr: None,
    system_call: 15,
    function: 14,
    bytecode_array: 3,
    bytecode_offset: 8,
    regexp_slot: 32,
    address_mask: (1 << 56) - 1,
    frame_record_on_top: true,
};

/// arm64.
pub const AARCH64: Arch = Arch {
    register_words: 34,
    pc: 32,
    sp: 31,
    fp: 29,
    lr: Some(30),
    system_call: 8,
    function: 1,
    bytecode_array: 20,
    bytecode_offset: 19,
    regexp_slot: 96,
    address_mask: (1 << 48) - 1,
    frame_record_on_top: false,
};

/// The architecture that the agent was built for.
pub const HOST: &Arch = if cfg!(target_arch = "aarch64") { &AARCH64 } else { &X86_64 };
