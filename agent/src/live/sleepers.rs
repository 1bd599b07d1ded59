//! The time that a target's threads spend without a CPU.
//!
//! A busy server leaves its CPU tens of thousands of times a second. So that only a thousand of those
//! are named, each thread's time adds up, and goes to the stack in which it passes a whole unit.

use foldhash::HashMap;

use super::shared::Shared;
use super::target::Target;
use crate::profile::Event;
use crate::resolver::RawStack;
use crate::sampler::{RawSample, Sampler};

/// What more threads than this are owed is forgotten, as some of them will have gone.
const MAX_THREADS: usize = 4096;

enum Stack {
    Taken(Box<RawSample>),
    Complete(RawStack),
}

#[derive(Default)]
pub(super) struct Sleepers {
    /// Since when, and where.
    asleep: HashMap<u32, (u64, Stack)>,
    /// Each thread's time that is less than a unit.
    owed: HashMap<u32, u64>,
}

impl Sleepers {
    /// Notes a thread that has left its CPU, unless that was for good.
    pub fn fall_asleep(&mut self, sample: Box<RawSample>) {
        if sample.header.code_pages != 0 {
            self.asleep.insert(sample.header.tid, (sample.header.time, Stack::Taken(sample)));
        }
    }

    /// Notes a thread that was found blocked.
    pub fn find_asleep(&mut self, stack: RawStack) {
        self.asleep.insert(stack.thread.tid, (stack.time, Stack::Complete(stack)));
    }

    pub fn threads(&self) -> Vec<u32> {
        self.asleep.keys().copied().collect()
    }
}

impl Target {
    /// The sample for the time that a thread has slept by `time`, when it woke or `sleeps_on`.
    pub fn slept(
        &mut self,
        tid: u32,
        time: u64,
        sleeps_on: bool,
        shared: &mut Shared,
        sampler: &mut Sampler,
    ) -> Option<RawStack> {
        let Sleepers { asleep, owed } = &mut self.sleepers;
        if asleep.get(&tid)?.0 > time {
            return None;
        }
        if owed.len() > MAX_THREADS {
            owed.clear();
        }
        let ((since, stack), owed) = (asleep.remove(&tid)?, owed.entry(tid).or_default());
        let total = *owed + (time - since);
        *owed = total % Event::OFF_CPU_UNIT;
        let weight = total - *owed;
        let stack = match stack {
            _ if weight == 0 && !sleeps_on => return None,
            Stack::Taken(sample) => self.complete_asleep(*sample, shared, sampler),
            Stack::Complete(stack) => stack,
        };
        let stack = RawStack { time, weight, ..stack };
        if sleeps_on {
            self.sleepers.find_asleep(stack.clone());
        }
        (weight > 0).then_some(stack)
    }
}
