//! One walked frame, and its encoding as one to seven words.

use crate::identity::Identity;

/// The most words that one frame takes.
pub const MAX_FRAME_WORDS: usize = 7;

const ADDRESS_BITS: u32 = 56;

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
    /// With [`RawFrame::HAS_OBJECT`], its `JSFunction`, untagged. A frame of JIT code that has none
    /// has what would be a regexp's data, under its type marker in the top byte.
    pub object: u64,
    /// With [`RawFrame::HAS_IDENTITY`], what `object` was when the sample was taken.
    pub identity: Identity,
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
    /// The array's length when the sample was taken; 0 if it was not read.
    pub length: u32,
}

impl RawFrame {
    /// `pc` is where the thread was interrupted, not a return address.
    pub const INTERRUPTED: u64 = 1;
    /// The caller was found through the frame pointer.
    pub const BY_FRAME_POINTER: u64 = 1 << 1;
    /// The frame has one of V8's type markers, or no function, so it is no JS function's.
    pub const TYPED: u64 = 1 << 2;
    /// `bytecode` is filled in.
    pub const HAS_BYTECODE: u64 = 1 << 3;
    /// `object` is filled in.
    pub const HAS_OBJECT: u64 = 1 << 4;
    /// `identity` is filled in.
    pub const HAS_IDENTITY: u64 = 1 << 5;
    /// The frame was found by a guess, and only its identity is of use.
    pub const GUESSED: u64 = 1 << 6;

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

    /// Its `JSFunction`, if it may be a JS function's frame.
    #[inline]
    pub fn function(&self) -> Option<u64> {
        (self.has(Self::HAS_OBJECT) && !self.has(Self::TYPED)).then_some(self.object)
    }

    /// The type marker of a frame of JIT code, and what would be a regexp's data.
    pub fn marker_and_regexp(&self) -> Option<(u8, u64)> {
        let (regexp, marker) = split(self.object);
        (self.has(Self::HAS_OBJECT) && self.has(Self::TYPED)).then_some((marker as u8, regexp))
    }

    /// What is known of the function from the time of the sample.
    pub fn identity(&self) -> Option<Identity> {
        self.has(Self::HAS_IDENTITY).then_some(self.identity)
    }

    /// Passes each word of its encoding to `push`.
    #[inline]
    pub fn encode(&self, mut push: impl FnMut(u64)) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        push(join(self.pc, self.flags));
        if self.has(Self::HAS_BYTECODE) {
            push(self.bytecode.array);
            push(pair(self.bytecode.offset, self.bytecode.length));
        }
        if self.has(Self::HAS_OBJECT) {
            push(self.object);
        }
        if self.has(Self::HAS_IDENTITY) {
            push(self.identity.shared);
            push(self.identity.script);
            push(pair(self.identity.script_id, self.identity.literal_id));
        }
    }

    /// Takes one frame from `words`.
    pub fn decode(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let halves = |word: u64| (word as u32, (word >> 32) as u32);
        let (pc, flags) = split(words.next()?);
        let mut frame = Self { pc, flags, ..Self::default() };
        if frame.has(Self::HAS_BYTECODE) {
            let (array, (offset, length)) = (words.next()?, halves(words.next()?));
            frame.bytecode = Bytecode { array, offset, length };
        }
        if frame.has(Self::HAS_OBJECT) {
            frame.object = words.next()?;
        }
        if frame.has(Self::HAS_IDENTITY) {
            let (shared, script, (script_id, literal_id)) =
                (words.next()?, words.next()?, halves(words.next()?));
            frame.identity = Identity { shared, script, script_id, literal_id };
        }
        Some(frame)
    }
}

/// Puts a byte above an address.
#[inline]
pub(crate) const fn join(address: u64, byte: u64) -> u64 {
    address & ((1 << ADDRESS_BITS) - 1) | byte << ADDRESS_BITS
}

const fn split(word: u64) -> (u64, u64) {
    (join(word, 0), word >> ADDRESS_BITS)
}
