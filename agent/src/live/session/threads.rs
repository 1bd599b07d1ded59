//! What the targets' threads do when they are not sampled: they stall, or wait.

use std::time::Duration;

use super::Session;
use super::waiting::{Unnamed, Waiting};
use crate::live::loops::Poll;
use crate::process::now;

const NO_LOOP: &str =
    "its event loop cannot be read, so stalls are not looked for: that needs node 20 or later";

impl Session {
    /// Polls the loops of every target, or for the last time those of the one that is `leaving`.
    pub(super) fn poll_loops(&mut self, leaving: Option<u32>) {
        let Some(threshold) = self.sampling.stall_threshold else { return };
        let mut poll = Poll {
            threshold: threshold.as_nanos() as u64,
            last: leaving.is_some(),
            shared: &mut self.shared,
            sampler: &mut self.sampler,
            counters: &mut self.resolver.profile.counters,
            stalls: Vec::new(),
            due: u64::MAX,
        };
        for target in
            self.targets.values_mut().filter(|target| leaving.is_none_or(|pid| pid == target.pid))
        {
            target.poll_loops(&mut poll);
            let stalls = poll.stalls.drain(..);
            self.waiting.extend(
                stalls.map(|stall| Waiting::new(target, stall.times.end, Unnamed::Stall(stall))),
            );
            if std::mem::take(&mut target.loops.unreadable)
                && !std::mem::replace(&mut self.told_of_loop, true)
            {
                self.notices.push(format!("process {}: {NO_LOOP}", target.pid));
            }
        }
        self.pause = self.pause.min(Duration::from_nanos(poll.due.saturating_sub(now())));
    }

    /// Adds the time so far of a target's threads that have no CPU.
    pub(super) fn count_sleepers(&mut self, pid: u32) {
        let threads = self.targets.get(&pid).map(|target| target.sleepers.threads());
        threads.into_iter().flatten().for_each(|tid| self.slept(pid, tid, self.drained, true));
    }

    pub(super) fn slept(&mut self, pid: u32, tid: u32, time: u64, sleeps_on: bool) {
        if let Some(target) = self.targets.get_mut(&pid)
            && let Some(stack) =
                target.slept(tid, time, sleeps_on, &mut self.shared, &mut self.sampler)
        {
            self.waiting.push_back(Waiting::new(target, time, Unnamed::Sample(stack)));
        }
    }
}
