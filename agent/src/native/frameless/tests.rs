use v8tap_common::arch::X86_64;

use super::ReturnAddress::{InFrame, InRegister, OnStack};
use super::*;

const START: u64 = 0x1000;

/// The answer at each instruction in turn.
fn answers(arch: &Arch, tail_calls: bool, instructions: &[&[u8]]) -> Vec<ReturnAddress> {
    let code = instructions.concat();
    let read = |address: u64, bytes: &mut [u8]| {
        let rest =
            address.checked_sub(START).and_then(|at| code.get(at as usize..)).unwrap_or_default();
        bytes[..rest.len()].copy_from_slice(rest);
        rest.len()
    };
    let starts =
        (0..instructions.len()).map(|index| START + instructions[..index].concat().len() as u64);
    starts.map(|pc| return_address(arch, pc, tail_calls, read)).collect()
}

#[test]
fn x86_function_has_a_frame_only_between_its_prologue_and_epilogue() {
    // push rbp; mov rbp, rsp; push rsi; mov rsp, rbp; pop rbp; ret
    let code: [&[u8]; _] =
        [&[0x55], &[0x48, 0x89, 0xe5], &[0x56], &[0x48, 0x8b, 0xe5], &[0x5d], &[0xc3]];
    assert_eq!(
        answers(&X86_64, false, &code),
        [OnStack(0), OnStack(1), InFrame, InFrame, InFrame, OnStack(0)]
    );
}

#[test]
fn x86_return_address_is_followed_through_a_register() {
    // pop r10; lea rsp, [rsp+rcx*8]; push r10; ret
    let code: [&[u8]; _] = [&[0x41, 0x5a], &[0x48, 0x8d, 0x24, 0xcc], &[0x41, 0x52], &[0xc3]];
    assert_eq!(
        answers(&X86_64, false, &code),
        [OnStack(0), InRegister(7), InRegister(7), OnStack(0)]
    );
}

#[test]
fn x86_loop_is_left_by_its_other_branch() {
    // top: je done; jmp top; done: ret
    assert_eq!(answers(&X86_64, false, &[&[0x74, 2], &[0xeb, 0xfc], &[0xc3]]), [OnStack(0); 3]);
}

#[test]
fn x86_indirect_jump_is_a_tail_call_only_in_a_builtin() {
    let (jump_rcx, jump_r10): (&[u8], &[u8]) = (&[0xff, 0xe1], &[0x41, 0xff, 0xe2]);
    assert_eq!(answers(&X86_64, true, &[jump_rcx, jump_r10]), [OnStack(0), InFrame]);
    assert_eq!(answers(&X86_64, false, &[jump_rcx]), [InFrame]);
}

#[test]
fn x86_sparkplug_code_has_no_frame_until_its_first_call_returns() {
    let call: &[u8] = &[0xe8, 0, 0, 0, 0];
    let code = [&[0xbb, 8, 0, 0, 0][..], &[0x49, 0xbc, 1, 2, 3, 4, 5, 6, 0, 0], call, call];
    assert_eq!(answers(&X86_64, false, &code), [OnStack(0), OnStack(0), OnStack(0), InFrame]);
}

#[test]
fn arm64_function_has_a_frame_only_between_its_prologue_and_epilogue() {
    // stp x29, x30, [sp, #-16]!; mov x29, sp; cbz x0, +8; bl; ldp x29, x30, [sp], #16; ret
    let words = [0xa9bf_7bfd_u32, 0x9100_03fd, 0xb400_0040, 0x9400_0010, 0xa8c1_7bfd, 0xd65f_03c0]
        .map(u32::to_le_bytes);
    let code: Vec<&[u8]> = words.iter().map(|word| &word[..]).collect();
    let link = InRegister(30);
    assert_eq!(answers(&AARCH64, true, &code), [link, link, InFrame, InFrame, InFrame, link]);
}
