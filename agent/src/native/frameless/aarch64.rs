//! Follows arm64 instructions. Without a frame, the return address is in the link register.

use super::{CodeWindow, Flow, ReadCode, ReturnAddress};

const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;
const IN_LINK: Flow = Flow::Decides(ReturnAddress::InRegister(LINK as u8));
const IN_FRAME: Flow = Flow::Decides(ReturnAddress::InFrame);

pub(super) fn follow(code: &mut CodeWindow<impl ReadCode>, pc: u64, tail_calls: bool) -> Flow {
    let Some(word) = code.at(pc).first_chunk().map(|bytes| u32::from_le_bytes(*bytes)) else {
        return Flow::DeadEnd;
    };
    let is = |mask: u32, value: u32| word & mask == value;
    let register = |shift: u32| word >> shift & 31;
    // The target of a branch whose signed offset, in instructions, is `bits` long from bit `shift`.
    let target = |shift: u32, bits: u32| {
        pc.wrapping_add_signed(
            i64::from((word << (32 - shift - bits)).cast_signed() >> (32 - bits)) * 4,
        )
    };
    let next = pc.wrapping_add(4);
    match () {
        // ldp x29, x30
        () if is(0xfe40_0000, 0xa840_0000)
            && (register(0), register(10)) == (FRAME_POINTER, LINK) =>
        {
            IN_FRAME
        }
        // add x29, sp, #n: the frame is about to be linked.
        () if is(0xff80_0000, 0x9100_0000)
            && (register(0), register(5)) == (FRAME_POINTER, STACK_POINTER) =>
        {
            IN_LINK
        }
        // bl, blr
        () if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_f000, 0xd63f_0000) => IN_FRAME,
        // ret
        () if is(0xffff_f000, 0xd65f_0000) => IN_LINK,
        // br
        () if is(0xfeff_f000, 0xd61f_0000) && tail_calls => IN_LINK,
        () if is(0xfeff_f000, 0xd61f_0000) => Flow::DeadEnd,
        // b
        () if is(0xfc00_0000, 0x1400_0000) => Flow::Next(target(0, 26)),
        // b.cond, cbz, cbnz
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branches { next, target: target(5, 19) }
        }
        // tbz, tbnz
        () if is(0x7e00_0000, 0x3600_0000) => Flow::Branches { next, target: target(5, 14) },
        // brk, hlt, udf
        () if is(0xff80_0000, 0xd400_0000) && !is(0xffe0_001f, 0xd400_0001)
            || is(0xffff_0000, 0) =>
        {
            Flow::DeadEnd
        }
        () => Flow::Next(next),
    }
}
