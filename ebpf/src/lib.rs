//! v8tap's eBPF program: filter by process, walk the stack, emit one record.
//!
//! The verifier follows every value that it can bound through every path, but knows nothing about
//! a map's contents. So loop state lives in [`scratch::Scratch`], where paths merge at once, and
//! indices are masked, which needs no branch. That is what lets Linux 6.1 load the walker.
#![no_std]
#![allow(clippy::inline_always, reason = "a BPF call has five arguments and a 512-byte stack")]

mod handover;
mod identities;
mod inquiry;
mod kernel;
mod lineage;
mod maps;
mod rules;
mod sample;
mod scratch;
mod symbols;

use v8tap_common::arch::{self, Arch};

#[allow(unexpected_cfgs, reason = "`cargo xtask ebpf` sets it")]
const ARCH: &Arch = if cfg!(bpf_target_arch = "aarch64") { &arch::AARCH64 } else { &arch::X86_64 };

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    #[allow(clippy::empty_loop)]
    loop {}
}
