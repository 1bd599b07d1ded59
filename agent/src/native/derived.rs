//! Unwind rules from the x86-64 instructions of a library that has neither those nor frame pointers:
//! musl. Every path through each function is followed, counting what is pushed and popped.

use std::collections::VecDeque;

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use v8tap_common::arch::X86_64;
use v8tap_common::rule::Rule;

/// Where things are, in bytes below the caller's stack pointer.
#[derive(Clone, Copy)]
struct Frame {
    /// `None` after an `alloca` or an alignment.
    sp: Option<i32>,
    /// `None` unless it is a frame pointer.
    fp: Option<i32>,
    /// The caller's frame pointer.
    saved_fp: Option<i32>,
}

impl Frame {
    const AT_ENTRY: Self = Self { sp: Some(8), fp: None, saved_fp: None };

    fn rule(self) -> Option<Rule> {
        let (base, offset) =
            self.sp.map(|sp| (X86_64.sp, sp)).or(self.fp.map(|fp| (X86_64.fp, fp)))?;
        Some(Rule {
            base,
            offset: Some(offset).filter(|&offset| offset >= 8)?,
            return_slot: -1,
            fp_slot: i16::try_from(self.saved_fp.unwrap_or(0) / -8).ok()?,
            flags: Rule::RETURN_SAVED | self.saved_fp.map_or(0, |_| Rule::FP_SAVED),
            ..Rule::default()
        })
    }

    /// `None` if the caller's frame pointer is lost, as it is in a new thread.
    fn after(mut self, instruction: &Instruction) -> Option<Self> {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        let moved = |from: Option<i32>, by: i64| from?.checked_add(by.try_into().ok()?);
        let immediate = instruction.try_immediate(1).ok().map(u64::cast_signed);
        let displaced =
            |base| moved(base, instruction.memory_displacement64().cast_signed().wrapping_neg());
        match (instruction.mnemonic(), to.full_register(), from) {
            (Mnemonic::Push, ..) => {
                self.sp = moved(self.sp, 8);
                self.saved_fp = self.saved_fp.or(self.sp.filter(|_| to == Register::RBP));
            }
            (Mnemonic::Pop, Register::RBP, _) if self.sp == self.saved_fp => {
                self = Self { sp: moved(self.sp, -8), ..Self::AT_ENTRY };
            }
            (Mnemonic::Leave, ..) => self = Self { sp: moved(self.fp, -8), ..Self::AT_ENTRY },
            (Mnemonic::Pop, ..) => self.sp = moved(self.sp, -8),
            (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Call, ..) => {}
            (Mnemonic::Sub, Register::RSP, _) => {
                self.sp = immediate.and_then(|by| moved(self.sp, by));
            }
            (Mnemonic::Add, Register::RSP, _) => {
                self.sp = immediate.and_then(|by| moved(self.sp, by.wrapping_neg()));
            }
            (Mnemonic::Lea, Register::RSP, _) if instruction.memory_base() == Register::RBP => {
                self.sp = displaced(self.fp);
            }
            (Mnemonic::Mov, Register::RSP, Register::RBP) => self.sp = self.fp,
            (_, Register::RSP, _) => self.sp = None,
            (Mnemonic::Mov, Register::RBP, Register::RSP) => self.fp = self.saved_fp.and(self.sp),
            (_, Register::RBP, _) => self.fp = self.saved_fp.map(|_| None)?,
            _ => {}
        }
        Some(self)
    }
}

/// The rule from each address up to the next, for the `code` at `start` that has functions at `exported`.
pub(super) fn rules(code: &[u8], start: u64, exported: &[u64]) -> Vec<(u64, Rule)> {
    let all: Vec<Instruction> =
        Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
    let index = |address| all.binary_search_by_key(&address, Instruction::ip).ok();
    let referred_to = all.iter().filter_map(|instruction| match instruction.mnemonic() {
        Mnemonic::Call => Some(instruction.near_branch_target()),
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
            Some(instruction.ip_rel_memory_address())
        }
        _ => None,
    });
    let entries: HashSet<u64> = referred_to.chain(exported.iter().copied()).collect();
    let mut entries: Vec<usize> = entries.into_iter().filter_map(index).collect();
    entries.sort_unstable();
    let mut frames = vec![None; all.len()];
    for &entry in &entries {
        frames[entry] = Some(Frame::AT_ENTRY);
    }
    // A call may not return, so what follows one is taken last, if no jump has led there.
    let (mut reached, mut after_calls) = (entries, VecDeque::new());
    loop {
        let Some(at) = reached.pop() else {
            let Some((next, frame)) = after_calls.pop_front() else { break };
            reach(&mut frames, &mut reached, next, frame);
            continue;
        };
        let Some(frame) = frames[at].and_then(|frame: Frame| frame.after(&all[at])) else {
            continue;
        };
        let (next, target) = (Some(at + 1), index(all[at].near_branch_target()));
        let successors = match all[at].flow_control() {
            FlowControl::Call | FlowControl::IndirectCall
                if all[at].mnemonic() == Mnemonic::Call =>
            {
                after_calls.push_back((at + 1, frame));
                [None, None]
            }
            FlowControl::Next | FlowControl::Call => [next, None],
            FlowControl::ConditionalBranch => [next, target],
            FlowControl::UnconditionalBranch => [target, None],
            _ => [None, None],
        };
        successors.into_iter().flatten().for_each(|to| reach(&mut frames, &mut reached, to, frame));
    }
    let rule = |frame: Option<Frame>| frame.and_then(Frame::rule).unwrap_or(Rule::FRAME_POINTER);
    let mut rows: Vec<_> =
        all.iter().map(Instruction::ip).zip(frames.into_iter().map(rule)).collect();
    rows.dedup_by_key(|row| row.1);
    rows.shrink_to_fit();
    rows
}

fn reach(frames: &mut [Option<Frame>], reached: &mut Vec<usize>, at: usize, frame: Frame) {
    if let Some(unknown @ None) = frames.get_mut(at) {
        *unknown = Some(frame);
        reached.push(at);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pushes_are_counted_on_every_path_and_a_call_that_never_returns_misleads_none() {
        let code = [
            &[0x55][..],               // 0: push rbp
            &[0x48, 0x83, 0xec, 0x10], // 1: sub rsp, 16
            &[0x74, 0x07],             // 5: je 14
            &[0x48, 0x83, 0xc4, 0x10], // 7: add rsp, 16
            &[0x5d],                   // 11: pop rbp
            &[0xeb, 0x05],             // 12: jmp 19
            &[0xe8, 1, 0, 0, 0],       // 14: call 20
            &[0xc3],                   // 19: ret
            &[0x31, 0xed],             // 20: xor ebp, ebp
            &[0xff, 0xd0],             // 22: call rax
        ];
        let rows = super::rules(&code.concat(), 0, &[0]);
        let rows: Vec<_> = rows.iter().map(|(at, rule)| (*at, rule.offset, rule.fp_slot)).collect();
        assert_eq!(
            rows,
            [
                (0, 8, 0),
                (1, 16, -2),
                (5, 32, -2),
                (11, 16, -2),
                (12, 8, 0),
                (14, 32, -2),
                (19, 8, 0),
                (22, 0, 0)
            ]
        );
    }
}
