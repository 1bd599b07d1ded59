//! Which JS function a frame runs, in terms that outlast the collector's next move.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How long what was read about a frame is believed of an equal frame, in nanoseconds. For the two
/// to differ, a function that was on the stack must die, a full collection must free its code, and
/// another must be compiled and called at the very same addresses, all within this time.
pub const TRUSTED_NANOSECONDS: u64 = 2_500_000;

/// Words of a `SharedFunctionInfo` that are read at once, from its script on.
pub const SHARED_WORDS: usize = 4;

/// The offsets, in bytes, that lead from a function to its identity. All 0 if they are not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct HeapOffsets {
    /// `JSFunction.shared`
    pub function_shared: u16,
    /// `SharedFunctionInfo.script`
    pub shared_script: u16,
    /// `SharedFunctionInfo.function_literal_id`, which is in the [`SHARED_WORDS`] from its script.
    pub shared_literal_id: u16,
    /// `Script.id`
    pub script_id: u16,
}

/// One function of one script. Addresses are untagged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Identity {
    /// Where its `SharedFunctionInfo` was.
    pub shared: u64,
    /// Where its `Script` was, which tells apart isolates: each numbers its scripts from 1.
    pub script: u64,
    /// The script's number, which an isolate never uses twice.
    pub script_id: u32,
    /// The function's number in the script.
    pub literal_id: u32,
}

/// Reads V8's heap.
pub trait HeapReader {
    /// Fills `words` from `address`, all or nothing.
    fn read(&mut self, address: u64, words: &mut [u64]) -> bool;

    /// The word at `address`.
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        let mut word = [0];
        self.read(address, &mut word).then_some(word[0])
    }
}

/// The address that a tagged word points to, if it is a strong pointer.
#[inline]
pub fn untag(word: u64) -> Option<u64> {
    (word & 3 == 1).then_some(word & !1)
}

impl HeapOffsets {
    /// Whether the offsets are known.
    #[inline]
    pub fn are_known(self) -> bool {
        self.function_shared != 0
    }

    /// The identity of the `JSFunction` at `function`. A builtin has none. `recent` is another that
    /// was read just now, and saves a read if it has the same script.
    #[inline]
    pub fn of_function(
        self,
        heap: &mut impl HeapReader,
        function: u64,
        recent: &Identity,
    ) -> Option<Identity> {
        let shared = untag(heap.word(function.wrapping_add(self.function_shared.into()))?)?;
        self.of_shared(heap, shared, recent)
    }

    /// The identity of the `SharedFunctionInfo` at `shared`.
    #[inline]
    pub fn of_shared(
        self,
        heap: &mut impl HeapReader,
        shared: u64,
        recent: &Identity,
    ) -> Option<Identity> {
        let mut words = [0; SHARED_WORDS];
        heap.read(shared.wrapping_add(self.shared_script.into()), &mut words).then_some(())?;
        let script = untag(words[0])?;
        let distance = usize::from(self.shared_literal_id.wrapping_sub(self.shared_script));
        let literal_id = (words[distance / 8 % SHARED_WORDS] >> (distance % 8 * 8)) as u32;
        if literal_id.cast_signed() < 0 {
            return None;
        }
        let script_id = if script == recent.script {
            recent.script_id
        } else {
            (heap.word(script.wrapping_add(self.script_id.into()))? >> 32) as u32
        };
        Some(Identity { shared, script, script_id, literal_id })
    }
}
