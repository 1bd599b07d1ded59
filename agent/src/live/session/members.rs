//! Processes become targets, and stop being ones.

use std::ffi::OsStr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::Timespec;

use super::{SAMPLER, STARTING, Session};
use crate::live::attach;
use crate::live::target::Target;
use crate::process::{Process, now};
use crate::profile::Labels;
use crate::sampler::{ATTACHED_IMAGE, Trigger};
use crate::v8::Runtime;

impl Session {
    /// Starts sampling running processes, and returns their pids and names.
    pub fn attach(&mut self, processes: &[Rc<Process>]) -> Result<String> {
        processes.iter().try_for_each(|process| self.open(process, None, attach::START_UP))?;
        self.observe_sources();
        self.sampler
            .start(&processes.iter().map(Rc::as_ref).collect::<Vec<_>>(), self.sampling.timers)?;
        for target in
            self.targets.values_mut().filter(|_| self.sampling.triggers.contains(&Trigger::OFF_CPU))
        {
            for tid in target.process().map(Process::threads).unwrap_or_default() {
                let stack = target.blocked_stack(tid, &mut self.shared, &mut self.sampler);
                if let Some(stack) = stack {
                    target.sleepers.find_asleep(stack);
                }
            }
        }
        let names = processes.iter().map(|process| format!("{} ({})", process.pid, process.name()));
        Ok(names.collect::<Vec<_>>().join(", "))
    }

    /// The V8 that `process` has mapped, if any.
    pub fn runtime_in(&mut self, process: &Process) -> Option<Rc<Runtime>> {
        self.shared.runtime_in(process)
    }

    /// Samples one more running process, until it exits, runs another program or is released.
    pub fn adopt(&mut self, process: &Rc<Process>, labels: Arc<Labels>) -> Result<()> {
        if let Some(target) = self.targets.get_mut(&process.pid) {
            target.labels = Some(labels);
            return Ok(());
        }
        self.open(process, Some(labels), Duration::ZERO)
            .inspect_err(|_| self.sampler.forget(process.pid))?;
        self.sampler.follow_affinity([process.as_ref()].into_iter())
    }

    fn open(
        &mut self,
        process: &Rc<Process>,
        labels: Option<Arc<Labels>>,
        patience: Duration,
    ) -> Result<()> {
        // Watching comes before reading, so that no mapping falls between the two.
        self.sampler.add_process(process)?;
        let (mut target, runtime) = attach::open(process, &mut self.shared, patience)?;
        runtime.warm_up();
        target.labels = labels;
        target.regions.see_image(ATTACHED_IMAGE, 0);
        target.publish(self.sampler.unwind_tables());
        target.find_sources(false);
        target.observe_sources(self.sampling.appetite.source_bytes, &mut self.notices);
        // A long-lived process has much to read, and samples would pile up meanwhile.
        target.code.borrow().jit.borrow_mut().catch_up(now(), &mut self.resolver.profile.counters);
        self.add(target);
        self.pause = STARTING;
        Ok(())
    }

    /// Samples `program`, which `spawn` starts, and its descendants.
    pub(in crate::live) fn launch<T>(
        &mut self,
        program: &OsStr,
        spawn: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.shared.warm_up_for(program);
        self.sampler.follow_children(self.sampling.timers)?;
        let spawned = spawn();
        self.sampler.forget(std::process::id());
        spawned
    }

    /// Stops sampling a process.
    pub fn release(&mut self, pid: u32) {
        self.wind_up(pid);
        if let Some(mut target) = self.targets.remove(&pid) {
            self.past_activity.push(target.take_loop_activity());
            // A child that has inherited its code keeps the descriptor open.
            target
                .process()
                .inspect(|process| _ = epoll::delete(&self.wakers, process.exit_descriptor()));
        }
        self.sampler.forget(pid);
    }

    /// Takes in the last of a target: its stalls, its time off the CPU and its deopts.
    pub(super) fn wind_up(&mut self, pid: u32) {
        self.poll_loops(Some(pid));
        self.count_sleepers(pid);
        let Some(code) = self.targets.get(&pid).map(|target| target.code.clone()) else { return };
        if code.borrow().forked_at.is_none() && code.borrow().jit.borrow().logs.list_code() {
            // Its files have been read to their ends, and no earlier sample may follow a deopt.
            let (own, others) =
                self.waiting.drain(..).partition(|waiting| Rc::ptr_eq(&waiting.code, &code));
            self.waiting = own;
            self.resolve(u64::MAX);
            self.waiting = others;
            self.resolver.add_deopts(pid, &code.borrow(), u64::MAX);
        }
    }

    pub(super) fn exited(&self) -> Vec<u32> {
        let mut ready = Vec::with_capacity(self.targets.len() + 1);
        let _ = epoll::wait(
            &self.wakers,
            rustix::buffer::spare_capacity(&mut ready),
            Some(&Timespec::default()),
        );
        let signalled = ready
            .iter()
            .map(|event| event.data.u64())
            .filter(|&data| data != SAMPLER)
            .map(|pid| pid as u32);
        signalled
            .chain(
                self.targets
                    .values()
                    .filter(|target| target.process().is_none())
                    .map(|target| target.pid),
            )
            .collect()
    }

    /// Replaces a target, if there is one, by one that has nothing mapped.
    pub(super) fn restart(&mut self, pid: u32, born: u64) {
        if self.targets.get(&pid).is_none_or(|target| target.labels.is_some())
            && !self.sampler.reports_mappings()
        {
            // It was adopted or has been released, and whoever did that decides about its new program.
            return self.release(pid);
        }
        self.wind_up(pid);
        let before = self.targets.remove(&pid);
        let process = before.as_ref().and_then(|before| {
            before.code.borrow().jit.borrow_mut().observe();
            before.opener.process.clone()
        });
        let process = process.or_else(|| Process::open(pid).ok().map(Rc::new));
        self.add(Target::new(pid, process, born, before.as_ref()));
        self.pause = STARTING;
    }

    pub(super) fn add(&mut self, mut target: Target) {
        target.polls_mappings = !self.sampler.reports_mappings();
        if let Some(process) = target.process() {
            // After an exec, the descriptor is in the set already.
            let _ = epoll::add(
                &self.wakers,
                process.exit_descriptor(),
                EventData::new_u64(target.pid.into()),
                EventFlags::IN,
            );
        }
        self.targets.insert(target.pid, target);
    }
}
