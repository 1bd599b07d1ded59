//! Follows x86-64 instructions, tracking only where the values on the stack came from.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{CodeWindow, Flow, ReadCode, ReturnAddress};

/// Where the kernel saves each register, in the order of their encodings.
const SAVED_AT: [u8; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];
/// Sparkplug's code begins `mov ebx, n; mov r12, bytecode; call`, and that call builds its frame.
const SPARKPLUG_PROLOGUE_BYTES: u64 = 15;

/// Each value is named by where it was at the sample.
#[derive(Clone)]
pub(super) struct Machine {
    registers: [ReturnAddress; 16],
    /// What was pushed since the sample.
    pushed: Vec<ReturnAddress>,
    /// How many words of the sample's stack were popped, if that is known.
    popped: Option<usize>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            registers: SAVED_AT.map(ReturnAddress::InRegister),
            pushed: Vec::new(),
            popped: Some(0),
        }
    }
}

impl Machine {
    pub fn follow(
        &mut self,
        code: &mut CodeWindow<impl ReadCode>,
        pc: u64,
        tail_calls: bool,
    ) -> Flow {
        let instruction = Decoder::with_ip(64, code.at(pc), pc, DecoderOptions::NONE).decode();
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next => self.execute(&instruction).map_or(Flow::Next(next), Flow::Decides),
            FlowControl::UnconditionalBranch => Flow::Next(target),
            FlowControl::ConditionalBranch => Flow::Branches { next, target },
            FlowControl::Return => Flow::Decides(self.pop()),
            FlowControl::IndirectBranch if tail_calls && !is_switch(&instruction) => {
                Flow::Decides(self.pop())
            }
            FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => Flow::Next(next),
            FlowControl::Call | FlowControl::IndirectCall => {
                match code.at(pc.wrapping_sub(SPARKPLUG_PROLOGUE_BYTES)) {
                    [0xbb, _, _, _, _, 0x49, 0xbc, ..] => Flow::Decides(self.pop()),
                    _ => Flow::Decides(ReturnAddress::InFrame),
                }
            }
            _ => Flow::DeadEnd,
        }
    }

    fn execute(&mut self, instruction: &Instruction) -> Option<ReturnAddress> {
        let (destination, source) = (instruction.op0_register(), instruction.op1_register());
        let at_sp = instruction.memory_base() == Register::RSP
            && instruction.memory_index() == Register::None;
        let words = |bytes: u64| Some(bytes.cast_signed() / 8).filter(|words| words.abs() < 64);
        let immediate = || words(instruction.try_immediate(1).ok()?);
        match (instruction.mnemonic(), destination, source) {
            (Mnemonic::Push, Register::RBP, _) => return Some(self.pop()),
            (Mnemonic::Mov, Register::RBP, Register::RSP) => {
                self.pop();
                return Some(self.pop());
            }
            (Mnemonic::Mov, Register::RSP, Register::RBP)
            | (Mnemonic::Pop, Register::RBP, _)
            | (Mnemonic::Leave, ..) => {
                return Some(ReturnAddress::InFrame);
            }
            // Before a tail call.
            (Mnemonic::Mov, Register::RBP, _) if instruction.memory_base() == Register::RBP => {
                return Some(ReturnAddress::InFrame);
            }
            (Mnemonic::Push, ..) => self.pushed.push(self.value(destination)),
            (Mnemonic::Pop, ..) => {
                let value = self.pop();
                self.set(destination, value);
            }
            (Mnemonic::Cmp | Mnemonic::Test, ..) => {}
            (Mnemonic::Add, Register::RSP, _) => self.move_sp(immediate()),
            (Mnemonic::Sub, Register::RSP, _) => self.move_sp(immediate().map(|words| -words)),
            (Mnemonic::Lea, Register::RSP, _) if at_sp => {
                self.move_sp(words(instruction.memory_displacement64()));
            }
            (_, Register::RSP, _) => self.move_sp(None),
            (Mnemonic::Mov, ..) if at_sp && instruction.memory_displacement64() == 0 => {
                let top = self.pop();
                self.set(destination, top);
                self.pushed.push(if instruction.op0_kind() == OpKind::Memory {
                    self.value(source)
                } else {
                    top
                });
            }
            (Mnemonic::Mov, ..) => self.set(destination, self.value(source)),
            _ => self.set(destination, ReturnAddress::Lost),
        }
        None
    }

    fn pop(&mut self) -> ReturnAddress {
        self.pushed.pop().unwrap_or_else(|| {
            let slot = self.popped;
            self.popped = slot.map(|slot| slot + 1);
            slot.map_or(ReturnAddress::Lost, ReturnAddress::OnStack)
        })
    }

    fn move_sp(&mut self, words: Option<i64>) {
        match words {
            Some(words @ 0..) => (0..words).for_each(|_| _ = self.pop()),
            Some(words) => self.pushed.extend((words..0).map(|_| ReturnAddress::Lost)),
            None => (self.pushed, self.popped) = (Vec::new(), None),
        }
    }

    fn value(&self, register: Register) -> ReturnAddress {
        if register.is_gpr64() { self.registers[register.number()] } else { ReturnAddress::Lost }
    }

    fn set(&mut self, register: Register, value: ReturnAddress) {
        if register.is_gpr() {
            self.registers[register.full_register().number()] = value;
        }
    }
}

/// V8 compiles a switch to a jump through its scratch register, or through a table.
fn is_switch(jump: &Instruction) -> bool {
    jump.op0_register() == Register::R10 || jump.memory_index() != Register::None
}
