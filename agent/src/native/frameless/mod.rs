//! Finds the caller of code that was interrupted without a frame of its own.
//!
//! V8's code has no unwind information, and much of its time goes to builtins that never build a
//! frame, and to prologues. The frame pointer then skips the caller. A word on the stack that looks
//! like a return address proves nothing, as frames keep stale ones. So this reads the instructions
//! ahead: whether they build a frame, leave one or return says where the return address is now.

mod aarch64;
mod x86_64;

use v8tap_common::arch::{AARCH64, Arch};

/// The most instructions that are followed.
const MAX_INSTRUCTIONS: usize = 400;

/// Where the interrupted code's return address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnAddress {
    /// In the frame that the frame pointer points to, as usual.
    InFrame,
    /// This many words above the stack pointer.
    OnStack(usize),
    /// In this register.
    InRegister(u8),
    /// The code has no frame, and is moving its return address about.
    Lost,
}

/// Reads the target's code: as many of the bytes as there are at an address, returning how many.
pub trait ReadCode: FnMut(u64, &mut [u8]) -> usize {}
impl<F: FnMut(u64, &mut [u8]) -> usize> ReadCode for F {}

/// Where the code at `pc` has its return address. `tail_calls` says whether an indirect jump
/// leaves the function, as in a builtin; in JIT code it is a switch.
pub fn return_address(
    arch: &Arch,
    pc: u64,
    tail_calls: bool,
    read: impl ReadCode,
) -> ReturnAddress {
    let mut code = CodeWindow { read, start: 0, length: 0, bytes: [0; _] };
    if *arch == AARCH64 {
        search(pc, (), |pc, ()| aarch64::follow(&mut code, pc, tail_calls))
    } else {
        search(pc, x86_64::Machine::default(), |pc, machine| {
            machine.follow(&mut code, pc, tail_calls)
        })
    }
}

/// What one instruction does.
enum Flow {
    Decides(ReturnAddress),
    Next(u64),
    Branches { next: u64, target: u64 },
    DeadEnd,
}

/// Every path from one instruction agrees about the frame, so the first that decides is right. One
/// that loses track of the return address, as in shifting the arguments, leaves it to the others.
fn search<State: Clone>(
    pc: u64,
    state: State,
    mut follow: impl FnMut(u64, &mut State) -> Flow,
) -> ReturnAddress {
    let (mut current, mut others, mut jumped_to) = ((pc, state), Vec::new(), Vec::new());
    let mut undecided = ReturnAddress::InFrame;
    for _ in 0..MAX_INSTRUCTIONS {
        match follow(current.0, &mut current.1) {
            Flow::Decides(place) if place != ReturnAddress::Lost => return place,
            Flow::Branches { next, target } => {
                // A loop's next turn would only end as this one does.
                if target > current.0 || !jumped_to.contains(&target) {
                    jumped_to.extend((target <= current.0).then_some(target));
                    others.push((target, current.1.clone()));
                }
                current.0 = next;
            }
            Flow::Next(next) if next > current.0 => current.0 = next,
            Flow::Next(back) if !jumped_to.contains(&back) => {
                jumped_to.push(back);
                current.0 = back;
            }
            ended => {
                if let Flow::Decides(lost) = ended {
                    undecided = lost;
                }
                let Some(other) = others.pop() else { break };
                current = other;
            }
        }
    }
    undecided
}

struct CodeWindow<R> {
    read: R,
    start: u64,
    length: usize,
    bytes: [u8; 512],
}

impl<R: ReadCode> CodeWindow<R> {
    /// The code from `address` on: at least one instruction's worth, if it can be read.
    fn at(&mut self, address: u64) -> &[u8] {
        if address < self.start || address - self.start + 16 > self.length as u64 {
            (self.start, self.length) = (address, (self.read)(address, &mut self.bytes));
        }
        &self.bytes[(address - self.start) as usize..self.length]
    }
}

#[cfg(test)]
mod tests;
