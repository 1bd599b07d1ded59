//! Holds samples back until their code has been listed.

use std::cell::RefCell;
use std::rc::Rc;

use super::Session;
use crate::live::target::Target;
use crate::native::Libraries;
use crate::resolver::{ProcessCode, RawStack, RawStall};

/// A sample that waits until its process's sources have been read past it.
pub(super) struct Waiting {
    pub time: u64,
    what: Unnamed,
    pub code: Rc<RefCell<ProcessCode>>,
    libraries: Rc<Libraries>,
}

impl Waiting {
    pub fn new(target: &Target, time: u64, what: Unnamed) -> Self {
        Self { time, what, code: target.code.clone(), libraries: target.libraries.clone() }
    }
}

pub(super) enum Unnamed {
    Sample(RawStack),
    Stall(RawStall),
}

impl Session {
    /// Names the samples whose code has been listed, and those from before `overdue`.
    pub(super) fn resolve(&mut self, overdue: u64) {
        let is_due = |waiting: &mut Waiting| {
            waiting.time <= overdue.max(waiting.code.borrow().jit.borrow().horizon())
        };
        while let Some(Waiting { what, code, libraries, .. }) = self.waiting.pop_front_if(is_due) {
            match what {
                Unnamed::Sample(stack) => {
                    self.resolver.add_sample(stack, &mut code.borrow_mut(), &libraries);
                }
                Unnamed::Stall(stall) => {
                    self.resolver.add_stall(stall, &mut code.borrow_mut(), &libraries);
                }
            }
        }
    }
}
