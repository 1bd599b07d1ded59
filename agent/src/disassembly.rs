//! Decodes machine code of either architecture, on any machine.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, OpKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{self, Opcode, Operand};

/// One instruction.
#[derive(Debug)]
pub struct Instruction {
    /// Where it starts in its code.
    pub offset: u32,
    /// Its text, if that was asked for.
    pub text: String,
    /// The address that it jumps to, calls or loads.
    pub target: Option<u64>,
}

/// The instructions in `bytes`, which are at `address`.
pub fn decode(architecture: &str, bytes: &[u8], address: u64, with_text: bool) -> Vec<Instruction> {
    if architecture == "aarch64" {
        aarch64(bytes, address, with_text)
    } else {
        x86_64(bytes, address, with_text)
    }
}

fn x86_64(bytes: &[u8], address: u64, with_text: bool) -> Vec<Instruction> {
    let mut formatter = with_text.then(|| {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);
        formatter
    });
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        if let Some(formatter) = &mut formatter {
            formatter.format(&instruction, &mut text);
        }
        let target = if instruction.flow_control() == FlowControl::Next {
            (instruction.op1_kind() == OpKind::Immediate64).then(|| instruction.immediate64())
        } else {
            Some(instruction.near_branch_target()).filter(|&target| target != 0)
        };
        Instruction { offset: instruction.ip().wrapping_sub(address) as u32, text, target }
    };
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(describe).collect()
}

fn aarch64(bytes: &[u8], address: u64, with_text: bool) -> Vec<Instruction> {
    let describe = |(offset, word): (u32, &[u8; 4])| {
        let decoded = a64::InstDecoder::default().decode(&mut U8Reader::new(word)).ok();
        let branch = decoded.filter(|decoded| {
            !matches!(decoded.opcode, Opcode::ADRP | Opcode::LDR | Opcode::LDRSW)
        });
        let target = branch.into_iter().flat_map(|decoded| decoded.operands).find_map(|operand| {
            let Operand::PCOffset(distance) = operand else { return None };
            Some(address.wrapping_add(offset.into()).wrapping_add_signed(distance))
        });
        let text = match decoded {
            _ if !with_text => String::new(),
            // V8 keeps constants among its instructions.
            None => format!(".word {:#010x}", u32::from_le_bytes(*word)),
            Some(decoded) => {
                let text = decoded.to_string();
                let relative = text.split_once('$').zip(target);
                relative.map_or_else(
                    || text.clone(),
                    |((before, _), target)| format!("{before}{target:#x}"),
                )
            }
        };
        Instruction { offset, text, target }
    };
    (0..).step_by(4).zip(bytes.as_chunks().0).map(describe).collect()
}

#[cfg(test)]
mod tests {
    fn lines(architecture: &str, bytes: &[u8]) -> Vec<(u32, String, Option<u64>)> {
        let decoded = super::decode(architecture, bytes, 0x7f00_0000_1000, true);
        decoded.into_iter().map(|it| (it.offset, it.text, it.target)).collect()
    }

    #[test]
    fn both_architectures_have_whole_addresses() {
        let start = Some(0x7f00_0000_1000);
        assert_eq!(
            lines("x86_64", &[0x55, 0xeb, 0xfd]),
            [(0, "push rbp".into(), None), (1, "jmp 0x7f0000001000".into(), start)]
        );
        assert_eq!(
            lines("aarch64", &[0xc0, 0x03, 0x5f, 0xd6, 0xff, 0xff, 0xff, 0x97]),
            [(0, "ret".into(), None), (4, "bl 0x7f0000001000".into(), start)]
        );
    }
}
