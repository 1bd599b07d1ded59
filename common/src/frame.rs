//! One walked frame, and its encoding as one to three words.

/// The most words that one frame takes.
pub const MAX_FRAME_WORDS: usize = 3;

const FLAG_SHIFT: u32 = 56;

/// A frame as the walker found it, not yet named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct RawFrame {
    /// A return address or, with [`RawFrame::INTERRUPTED`], the next instruction to run.
    pub pc: u64,
    /// The constants of this type, combined.
    pub flags: u64,
    /// With [`RawFrame::HAS_BYTECODE`], what the interpreter's slots held.
    pub bytecode: Bytecode,
}

/// The bytecode that an interpreted frame runs. Other frames can hold look-alikes, so it counts
/// only where the code at the frame's PC is the interpreter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Bytecode {
    /// The untagged address of the `BytecodeArray`.
    pub array: u64,
    /// The current bytecode's distance from the tagged address of the array.
    pub offset: u32,
    /// The array's length when the sample was taken; 0 if it could not be read.
    pub length: u32,
}

impl RawFrame {
    /// `pc` is where the thread was interrupted, not a return address.
    pub const INTERRUPTED: u64 = 1;
    /// The caller was found through the frame pointer.
    pub const BY_FRAME_POINTER: u64 = 1 << 1;
    /// The frame has one of V8's type markers, so it is no JS function's.
    pub const TYPED: u64 = 1 << 2;
    /// `bytecode` is filled in.
    pub const HAS_BYTECODE: u64 = 1 << 3;

    /// Whether `flag` is set.
    #[inline]
    pub const fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// An address inside the instruction that the frame is executing. A return address is not:
    /// after a function's last call, it belongs to the next function.
    #[inline]
    pub const fn lookup_address(&self) -> u64 {
        if self.has(Self::INTERRUPTED) { self.pc } else { self.pc.wrapping_sub(1) }
    }

    /// The encoded words, and how many of them count.
    #[inline]
    pub const fn encode(&self) -> ([u64; MAX_FRAME_WORDS], usize) {
        let Bytecode { array, offset, length } = self.bytecode;
        let words =
            [self.pc | self.flags << FLAG_SHIFT, array, offset as u64 | (length as u64) << 32];
        (words, if self.has(Self::HAS_BYTECODE) { MAX_FRAME_WORDS } else { 1 })
    }

    /// Takes one frame from `words`.
    pub fn decode(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let first = words.next()?;
        let pc = first & ((1 << FLAG_SHIFT) - 1);
        let mut frame = Self { pc, flags: first >> FLAG_SHIFT, bytecode: Bytecode::default() };
        if frame.has(Self::HAS_BYTECODE) {
            let (array, extent) = (words.next()?, words.next()?);
            frame.bytecode =
                Bytecode { array, offset: extent as u32, length: (extent >> 32) as u32 };
        }
        Some(frame)
    }
}
