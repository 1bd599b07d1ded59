//! An unwind rule: one row of `.eh_frame`, reduced to what finds the caller.

use zerocopy::{Immutable, IntoBytes};

/// How to get from a frame to its caller.
///
/// The canonical frame address (CFA), which is the caller's stack pointer, is `base + offset`, or
/// with [`Rule::INDIRECT`] the word there plus `addend`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rule {
    /// Added to the base register.
    pub offset: i32,
    /// Added after an indirect load.
    pub addend: i32,
    /// Where the caller's frame pointer is, in words from the CFA.
    pub fp_slot: i16,
    /// Where the return address is, in words from the CFA.
    pub return_slot: i16,
    /// The constants of this type, combined.
    pub flags: u16,
    /// The base register.
    pub base: u8,
    /// With [`Rule::INDEXED`], a register that counts words to add to the base.
    pub index: u8,
}

impl Rule {
    /// The code has no unwind information and is taken to keep a frame pointer, as V8's does.
    pub const BY_FRAME_POINTER: u16 = 1;
    /// The thread's first frame.
    pub const OUTERMOST: u16 = 1 << 1;
    /// The CFA is loaded from memory.
    pub const INDIRECT: u16 = 1 << 2;
    /// `index` is used.
    pub const INDEXED: u16 = 1 << 3;
    /// `fp_slot` is used; otherwise the frame pointer is still the caller's.
    pub const FP_SAVED: u16 = 1 << 4;
    /// `return_slot` is used; otherwise the return address is in the link register.
    pub const RETURN_SAVED: u16 = 1 << 5;
    /// `fp_slot` counts from the base register.
    pub const FP_FROM_BASE: u16 = 1 << 6;
    /// A signal frame: `return_slot` counts from the base register and holds an exact address.
    pub const SIGNAL: u16 = 1 << 7;
    /// The code belongs to no file.
    pub const ANONYMOUS: u16 = 1 << 8;

    /// The rule for JIT code.
    pub const JIT: Self = Self::with_flags(Self::BY_FRAME_POINTER | Self::ANONYMOUS);
    /// The rule for V8's builtins, and the best guess for native code without unwind information.
    pub const FRAME_POINTER: Self = Self::with_flags(Self::BY_FRAME_POINTER);
    /// The rule for a thread's first frame.
    pub const ROOT: Self = Self::with_flags(Self::OUTERMOST);

    /// A rule that has `flags` and nothing else.
    pub const fn with_flags(flags: u16) -> Self {
        Self { offset: 0, addend: 0, fp_slot: 0, return_slot: 0, flags, base: 0, index: 0 }
    }

    /// Whether `flag` is set.
    #[inline]
    pub const fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}
