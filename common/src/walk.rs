//! The stack walker: one step from a frame to its caller, without allocation or panic.
#![allow(clippy::inline_always, reason = "a BPF call has five arguments and no room for an `Arch`")]

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::arch::{Arch, Registers};
use crate::frame::{Bytecode, RawFrame, join};
use crate::identity::untag;
use crate::rule::Rule;

/// V8's frame slots, in bytes below the frame pointer. Every known version has the same.
const CONTEXT_OR_MARKER: u64 = 8;
const FUNCTION: u64 = 16;
const BYTECODE_ARRAY: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
/// Where a `BytecodeArray` has its length.
const BYTECODE_LENGTH: u64 = 8;
/// No object of V8's lies below this, but a small number can look like a pointer to one.
const LOWEST_OBJECT: u64 = 1 << 20;
/// No real function's bytecode is this long; a larger number is something else.
const MAX_BYTECODE_OFFSET: u32 = 1 << 27;
/// A register further than this above the stack pointer is not a frame's address.
const MAX_ASSEMBLY_FRAME: u64 = 8 << 10;

/// A stopped thread, as the walker sees it.
pub trait Thread {
    /// The unwind rule at `address`, if it is at hand.
    fn rule(&mut self, address: u64) -> Option<Rule>;
    /// The word of the stack at `address`.
    fn stack_word(&mut self, address: u64) -> Option<u64>;
    /// The word at `address` that holds the length of some bytecode, if a code source needs it.
    fn length_word(&mut self, address: u64) -> Option<u64>;
    /// A register at the time of the sample.
    fn register(&self, index: u8) -> u64;
}

/// The frame that a walk has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cursor {
    /// Its program counter.
    pub pc: u64,
    /// Its stack pointer.
    pub sp: u64,
    /// Its frame pointer.
    pub fp: u64,
    state: u64,
}

impl Cursor {
    /// No step has been taken, so every register is valid.
    const LEAF: u64 = 1;
    /// `pc` is no return address.
    const INTERRUPTED: u64 = 1 << 1;
    /// `sp` is only a lower bound.
    const SP_UNKNOWN: u64 = 1 << 2;
    /// The frame called the leaf, which may have left its registers alone.
    const LEAFS_CALLER: u64 = 1 << 3;

    /// The start of a walk.
    #[inline(always)]
    pub fn at_leaf(arch: &Arch, registers: &Registers) -> Self {
        Self {
            pc: registers[usize::from(arch.pc)] & arch.address_mask,
            sp: registers[usize::from(arch.sp)],
            fp: registers[usize::from(arch.fp)],
            state: Self::LEAF | Self::INTERRUPTED,
        }
    }

    /// The frame here, with nothing read from the stack.
    #[inline(always)]
    pub fn frame(&self) -> RawFrame {
        let flags = if self.is(Self::INTERRUPTED) { RawFrame::INTERRUPTED } else { 0 };
        RawFrame { pc: self.pc, flags, ..RawFrame::default() }
    }

    #[inline(always)]
    fn is(&self, state: u64) -> bool {
        self.state & state != 0
    }
}

/// What a step came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor is now at the frame's caller.
    Caller,
    /// The frame is the thread's first.
    Root,
    /// The frame's caller cannot be found.
    Cut,
    /// There is no rule for the frame; the cursor has not moved.
    NoRule,
}

/// Describes the frame at `cursor` in `frame`, and moves the cursor to its caller.
#[inline(always)]
pub fn step(
    arch: &Arch,
    thread: &mut impl Thread,
    cursor: &mut Cursor,
    frame: &mut RawFrame,
) -> Step {
    // Clearing the fields that the flags leave out would take BPF a loop over their bytes.
    RawFrame { pc: frame.pc, flags: frame.flags, .. } = cursor.frame();
    let Some(rule) = thread.rule(frame.lookup_address()) else {
        return Step::NoRule;
    };
    if rule.has(Rule::OUTERMOST) {
        return Step::Root;
    }
    let caller = if rule.has(Rule::BY_FRAME_POINTER) {
        // Start-up code without unwind information marks the root with a null frame pointer.
        if cursor.fp == 0 && !cursor.is(Cursor::LEAF) {
            return Step::Root;
        }
        frame.flags |= RawFrame::BY_FRAME_POINTER;
        read_v8_slots(arch, thread, cursor, rule.has(Rule::ANONYMOUS), frame);
        follow_frame_pointer(arch, thread, cursor)
    } else {
        follow_rule(arch, thread, cursor, &rule)
    };
    let Some(mut caller) = caller else {
        return Step::Cut;
    };
    caller.pc &= arch.address_mask;
    *cursor = caller;
    if caller.pc == 0 { Step::Cut } else { Step::Caller }
}

#[inline(always)]
fn follow_frame_pointer(arch: &Arch, thread: &mut impl Thread, cursor: &Cursor) -> Option<Cursor> {
    if cursor.fp < cursor.sp {
        return None;
    }
    Some(Cursor {
        fp: thread.stack_word(cursor.fp)?,
        pc: thread.stack_word(cursor.fp.wrapping_add(8))?,
        sp: cursor.fp.wrapping_add(16),
        state: if arch.frame_record_on_top { 0 } else { Cursor::SP_UNKNOWN },
    })
}

#[inline(always)]
fn follow_rule(
    arch: &Arch,
    thread: &mut impl Thread,
    cursor: &Cursor,
    rule: &Rule,
) -> Option<Cursor> {
    let slot = |from: u64, words: i16| from.wrapping_add_signed(i64::from(words) * 8);
    let at_leaf = cursor.is(Cursor::LEAF);
    // Above the leaf, only the stack and frame pointers are known. But assembly that keeps its frame
    // address in another register, as OpenSSL's does, calls only helpers that leave it there.
    let base = match rule.base {
        register if register == arch.sp => cursor.sp,
        register if register == arch.fp => cursor.fp,
        register if at_leaf => thread.register(register),
        register
            if cursor.is(Cursor::LEAFS_CALLER)
                && thread.register(register).wrapping_sub(cursor.sp) < MAX_ASSEMBLY_FRAME =>
        {
            thread.register(register)
        }
        _ => return follow_frame_pointer(arch, thread, cursor),
    };
    let mut cfa = base.wrapping_add_signed(rule.offset.into());
    if rule.has(Rule::INDEXED) {
        cfa = cfa.wrapping_add(at_leaf.then(|| thread.register(rule.index))?.wrapping_mul(8));
    }
    if rule.has(Rule::INDIRECT) {
        cfa = thread.stack_word(cfa)?.wrapping_add_signed(rule.addend.into());
    }
    if !arch.frame_record_on_top && cursor.is(Cursor::SP_UNKNOWN) && rule.base == arch.sp {
        // The frame pointer points at the slot where the function saved its caller's.
        cfa = rule.has(Rule::FP_SAVED).then(|| slot(cursor.fp, rule.fp_slot.wrapping_neg()))?;
    }

    let signal = rule.has(Rule::SIGNAL);
    // A signal handler may run on a stack of its own.
    if cfa < cursor.sp && !signal {
        return None;
    }
    let pc = if rule.has(Rule::RETURN_SAVED) {
        thread.stack_word(slot(if signal { base } else { cfa }, rule.return_slot))?
    } else {
        thread.register(arch.lr.filter(|_| at_leaf)?)
    };
    let fp = if rule.has(Rule::FP_SAVED) {
        let address = slot(if rule.has(Rule::FP_FROM_BASE) { base } else { cfa }, rule.fp_slot);
        // An epilogue has popped it, and a copy of the stack may start at the stack pointer.
        thread.stack_word(address).or((address < cursor.sp).then_some(cursor.fp))?
    } else {
        cursor.fp
    };
    let state =
        if signal { Cursor::INTERRUPTED } else { u64::from(at_leaf) * Cursor::LEAFS_CALLER };
    Some(Cursor { pc, sp: cfa, fp, state })
}

/// Notes what V8 keeps around the frame pointer. A slot below the stack pointer is not written yet.
#[inline(always)]
fn read_v8_slots(
    arch: &Arch,
    thread: &mut impl Thread,
    cursor: &Cursor,
    jit: bool,
    frame: &mut RawFrame,
) -> Option<()> {
    let mut slot = |below: u64| {
        let address = cursor.fp.wrapping_sub(below);
        if address < cursor.sp { None } else { thread.stack_word(address) }
    };
    let (marker, function) = (slot(CONTEXT_OR_MARKER)?, slot(FUNCTION)?);
    let Some(function) =
        untag(marker).and(untag(function)).filter(|&function| function >= LOWEST_OBJECT)
    else {
        frame.flags |= RawFrame::TYPED;
        // The leaf's slots may be those of its caller, which may be JIT code.
        if jit || cursor.is(Cursor::LEAF) {
            let regexp = thread.stack_word(cursor.fp.wrapping_add(arch.regexp_slot.into()))?;
            frame.object = join(regexp, if marker < 0x100 { marker >> 1 } else { 0 });
            frame.flags |= RawFrame::HAS_OBJECT;
        }
        return None;
    };
    let offset = slot(BYTECODE_OFFSET).and_then(small_integer);
    if let (Some(offset), Some(array)) = (offset, slot(BYTECODE_ARRAY).and_then(untag)) {
        // The collector may move the array before the agent could read it.
        let length =
            thread.length_word(array.wrapping_add(BYTECODE_LENGTH)).and_then(small_integer);
        frame.bytecode = Bytecode { array, offset, length: length.unwrap_or(0) };
        frame.flags |= RawFrame::HAS_BYTECODE;
    } else if !jit && !cursor.is(Cursor::LEAF) {
        // A builtin is known by its address.
        return None;
    }
    frame.object = function;
    frame.flags |= RawFrame::HAS_OBJECT;
    Some(())
}

/// Decodes a positive Smi: the upper half of a word or, with pointer compression, the lower.
#[inline(always)]
fn small_integer(word: u64) -> Option<u32> {
    let value = if word as u32 == 0 { (word >> 32) as u32 } else { word as u32 >> 1 };
    (word & 1 == 0 && value != 0 && value < MAX_BYTECODE_OFFSET).then_some(value)
}

#[cfg(test)]
mod tests;
