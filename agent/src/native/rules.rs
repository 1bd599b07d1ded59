//! Reduces one row of `.eh_frame` to a [`Rule`].

use gimli::{
    CfaRule, CommonInformationEntry, Operation, Register, RegisterRule, UnwindExpression,
    UnwindTableRow, Vendor,
};
use v8tap_common::rule::Rule;

use super::eh_frame::{Reader, Section};

const ARM64: bool = cfg!(target_arch = "aarch64");
pub(super) const VENDOR: Vendor = if ARM64 { Vendor::AArch64 } else { Vendor::Default };
const FRAME_POINTER: Register = if ARM64 { gimli::AArch64::X29 } else { gimli::X86_64::RBP };

pub(super) enum Converted {
    Rule(Rule),
    /// A linkage table of 16-byte stubs, each of which has pushed one more word from `push_end` on.
    Stubs {
        rule: Rule,
        push_end: u64,
    },
}

/// What no rule can express falls back on the frame pointer.
pub(super) fn convert(
    row: &UnwindTableRow<usize>,
    shared: &CommonInformationEntry<Reader>,
    section: &Section,
) -> Converted {
    try_convert(row, shared, section).unwrap_or(Converted::Rule(Rule::FRAME_POINTER))
}

fn try_convert(
    row: &UnwindTableRow<usize>,
    shared: &CommonInformationEntry<Reader>,
    section: &Section,
) -> Option<Converted> {
    let operations = |expression: &UnwindExpression<usize>| -> Option<Vec<_>> {
        expression.get(section).ok()?.operations(shared.encoding()).collect::<Result<_, _>>().ok()
    };
    let (mut rule, push_end) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (based_on(*register, *offset)?, None),
        CfaRule::Expression(expression) => frame_address(&operations(expression)?)?,
    };
    let words = |bytes: i64| i16::try_from(bytes / 8).ok();
    let base = rule.base;
    let words_from_base = |expression| match operations(&expression)?[..] {
        [Operation::RegisterOffset { register, offset, .. }]
            if index_of(register) == Some(base) =>
        {
            words(offset)
        }
        _ => None,
    };

    let (return_slot, return_flags) = match row.register(shared.return_address_register()) {
        Some(RegisterRule::Undefined) => return Some(Converted::Rule(Rule::ROOT)),
        Some(RegisterRule::Offset(bytes)) => (words(bytes)?, Rule::RETURN_SAVED),
        Some(RegisterRule::Expression(at)) => {
            (words_from_base(at)?, Rule::RETURN_SAVED | Rule::SIGNAL)
        }
        None | Some(RegisterRule::SameValue) if ARM64 => (0, 0),
        _ => return None,
    };
    let (fp_slot, fp_flags) = match row.register(FRAME_POINTER) {
        Some(RegisterRule::Offset(bytes)) => (words(bytes)?, Rule::FP_SAVED),
        Some(RegisterRule::Expression(at)) => {
            words_from_base(at).map_or((0, 0), |slot| (slot, Rule::FP_SAVED | Rule::FP_FROM_BASE))
        }
        _ => (0, 0),
    };
    rule = Rule { return_slot, fp_slot, flags: rule.flags | return_flags | fp_flags, ..rule };
    Some(push_end.map_or(Converted::Rule(rule), |push_end| Converted::Stubs { rule, push_end }))
}

/// The expressions that are found in practice: a realigned stack's, OpenSSL's, and a linker's.
fn frame_address(operations: &[Operation<Reader>]) -> Option<(Rule, Option<u64>)> {
    use Operation::{
        And, Deref, Ge, Mul, Plus, PlusConstant, RegisterOffset, Shl, UnsignedConstant as Constant,
    };
    let [RegisterOffset { register, offset, .. }, rest @ ..] = operations else {
        return None;
    };
    let mut rule = based_on(*register, *offset)?;
    let rest = match rest {
        [
            RegisterOffset { .. },
            Constant { value: 15 },
            And,
            Constant { value },
            Ge,
            Constant { value: 3 },
            Shl,
            Plus,
        ] => {
            return Some((rule, Some(*value % 16)));
        }
        [
            RegisterOffset { register, offset: 0, .. },
            Constant { value: 8 },
            Mul,
            Plus,
            rest @ ..,
        ] => {
            (rule.index, rule.flags) = (index_of(*register)?, Rule::INDEXED);
            rest
        }
        _ => rest,
    };
    let addend = match rest {
        [Deref { .. }] => 0,
        [Deref { .. }, PlusConstant { value }] => i32::try_from(*value).ok()?,
        _ => return None,
    };
    Some((Rule { addend, flags: rule.flags | Rule::INDIRECT, ..rule }, None))
}

fn based_on(register: Register, offset: i64) -> Option<Rule> {
    Some(Rule { base: index_of(register)?, offset: offset.try_into().ok()?, ..Rule::default() })
}

/// Where the kernel saves a register that DWARF numbers so.
fn index_of(register: Register) -> Option<u8> {
    const X86_64: [u8; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    if ARM64 {
        (register.0 < 32).then_some(register.0 as u8)
    } else {
        X86_64.get(usize::from(register.0)).copied()
    }
}
