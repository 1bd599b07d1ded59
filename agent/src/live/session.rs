//! Drives the sampler, the targets and the resolver, one batch at a time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{ClockId, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use v8tap_common::record::end;

use super::added_flags::AddedFlags;
use super::loops::Poll;
use super::shared::Shared;
use super::target::Target;
use super::{LoopActivity, Sampling, attach};
use crate::native::{KernelSymbols, Libraries};
use crate::process::{Process, nanoseconds, now};
use crate::profile::{Anchor, Labels};
use crate::resolver::{ProcessCode, RawStack, RawStall, Resolver};
use crate::sampler::{ATTACHED_IMAGE, Event, EventKind, RawSample, Sampler, Trigger};
use crate::v8::Runtime;

/// The wait between two drains while a target starts up: it may not live long.
const STARTING: Duration = Duration::from_millis(5);
/// The wait while new functions turn up, which must be read before the collector moves them, and
/// without eBPF, whose samples are large.
const HURRIED: Duration = Duration::from_millis(10);
/// The wait while the kernel lacks rules, or while new code may be replacing old.
const CHANGING: Duration = Duration::from_millis(25);
/// The wait otherwise.
const STEADY: Duration = Duration::from_millis(50);
/// The wait while there is no target, and none can turn up by itself.
const UNUSED: Duration = Duration::from_millis(500);
/// How long a sample waits for a source to list its code.
const MAX_WAIT_NANOSECONDS: u64 = 300_000_000;
/// The wall clock is noted again when it has moved this far against the monotonic one.
const MAX_DRIFT_NANOSECONDS: u64 = 1_000_000;
/// What the sampler's descriptor carries among the pids of `Session::wakers`.
const SAMPLER: u64 = 0;
const NO_LOOP: &str =
    "its event loop cannot be read, so stalls are not looked for: that needs node 20 or later";

/// A sample that waits until its process's sources have been read past it.
struct Waiting {
    time: u64,
    what: Unnamed,
    code: Rc<RefCell<ProcessCode>>,
    libraries: Rc<Libraries>,
}

impl Waiting {
    fn new(target: &Target, time: u64, what: Unnamed) -> Self {
        Self { time, what, code: target.code.clone(), libraries: target.libraries.clone() }
    }
}

enum Unnamed {
    Sample(RawStack),
    Stall(RawStall),
}

/// Everything that samples a set of processes.
pub struct Session {
    pub(super) sampling: Sampling,
    pub(super) resolver: Resolver,
    sampler: Sampler,
    shared: Shared,
    targets: HashMap<u32, Target>,
    waiting: VecDeque<Waiting>,
    /// An epoll set of the sampler and of each target's exit.
    wakers: AsyncFd<OwnedFd>,
    pause: Duration,
    /// Up to when all that happened has been taken in.
    drained: u64,
    told_of_loop: bool,
    /// What the loops of targets that have gone did.
    past_activity: Vec<LoopActivity>,
    /// The files that the command writes only because it was told to.
    pub(super) added_flags: Option<AddedFlags>,
    /// What the user should be told.
    pub notices: Vec<String>,
}

impl Session {
    pub(super) fn new(sampling: Sampling) -> Result<Self> {
        // Reading the kernel's symbols takes as long as loading the program, and must not hold up a
        // drain: a short-lived target would be gone before its heap was read.
        let (sampler, kernel) = std::thread::scope(|scope| {
            let kernel = scope.spawn(KernelSymbols::read);
            (
                Sampler::load(sampling.frequency, &sampling.triggers),
                kernel.join().unwrap_or_default(),
            )
        });
        let (mut sampler, wakers) = (sampler?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        if let Some(urgent) = sampler.urgent() {
            epoll::add(
                &wakers,
                urgent,
                EventData::new_u64(SAMPLER),
                EventFlags::IN | EventFlags::ET,
            )?;
        }
        let mut shared = Shared::default();
        (shared.no_heap, shared.heap_suffices) = (sampling.no_heap, !sampling.appetite.all_sources);
        Ok(Self {
            resolver: Resolver::new(sampling.naming, kernel),
            shared,
            targets: HashMap::default(),
            waiting: VecDeque::new(),
            // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
            wakers: unsafe { AsyncFd::register_with_interest(wakers, Interest::READABLE)? },
            pause: STARTING,
            drained: 0,
            told_of_loop: false,
            past_activity: Vec::new(),
            added_flags: None,
            notices: sampler.limits().into_iter().collect(),
            sampler,
            sampling,
        })
    }

    /// If the kernel does not walk the stacks and read the heap as it samples, why not.
    pub fn without_ebpf(&self) -> Option<&str> {
        self.sampler.without_ebpf()
    }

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

    /// Samples in another way from now on. Only the frequency, the naming and the threshold can change.
    pub fn resample(&mut self, sampling: Sampling) -> Result<()> {
        self.sampler.reset_timers(sampling.frequency)?;
        (self.resolver.options, self.sampling) = (sampling.naming, sampling);
        self.maintain()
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
    pub(super) fn launch<T>(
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

    /// The targets that are still running.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.targets.keys().copied()
    }

    /// What the event loops have done since the last call.
    pub(super) fn take_loop_activity(&mut self) -> Vec<LoopActivity> {
        let mut activity = std::mem::take(&mut self.past_activity);
        activity.extend(self.targets.values_mut().map(Target::take_loop_activity));
        activity
    }

    /// Completes the current segment with what is known by now.
    pub(super) fn cut_off(&mut self) -> &mut Resolver {
        self.pids().collect::<Vec<_>>().into_iter().for_each(|pid| self.count_sleepers(pid));
        self.resolve(0);
        let profile = &mut self.resolver.profile;
        std::env::consts::ARCH.clone_into(&mut profile.architecture);
        profile.counters.lost += self.sampler.take_lost();
        let anchor =
            Anchor { monotonic: now(), wall: nanoseconds(ClockId::Realtime).cast_signed() };
        if profile
            .anchors
            .last()
            .is_none_or(|last| last.offset().abs_diff(anchor.offset()) > MAX_DRIFT_NANOSECONDS)
        {
            profile.anchors.push(anchor);
        }
        &mut self.resolver
    }

    /// What needs doing now and then.
    pub fn maintain(&mut self) -> Result<()> {
        self.shared.prune();
        self.sampler.follow_affinity(self.targets.values().filter_map(Target::process))
    }

    /// Waits until a drain is due.
    pub async fn wait(&self) {
        if let Ok(Ok(mut ready)) = tokio::time::timeout(self.pause, self.wakers.readable()).await {
            ready.clear_ready();
        }
    }

    /// Takes in what has happened, and names the samples that can be named.
    pub fn drain(&mut self) {
        let longest = if self.sampler.urgent().is_some() { STEADY } else { HURRIED };
        // No stall fits between two polls.
        let longest =
            self.sampling.stall_threshold.map_or(longest, |threshold| longest.min(threshold / 2));
        let is_unused = self.targets.is_empty() && !self.sampler.reports_mappings();
        let longest = if is_unused { UNUSED } else { longest };
        self.pause = (self.pause * 2).max(STARTING).min(longest);
        // What had exited before the drain has nothing left after it.
        let (mut exited, began) = (self.exited(), now());
        self.targets.values_mut().for_each(|target| target.confirm_addons(&mut self.shared));
        for event in self.sampler.drain() {
            if matches!(event.kind, EventKind::ForkedFrom(_)) {
                exited.retain(|&pid| pid != event.pid);
            }
            self.handle(event);
        }
        for target in self.targets.values_mut() {
            target.publish(self.sampler.unwind_tables());
            target.follow_sources(exited.contains(&target.pid) || target.process().is_none());
            if let Some(added) = self.added_flags.as_mut().filter(|_| target.runtime().is_some()) {
                added.watch(target.pid, target.process());
            }
        }
        self.drained = began;
        self.poll_loops(None);
        self.observe_sources();
        self.resolve(now().saturating_sub(MAX_WAIT_NANOSECONDS));
        let named_until = self.waiting.front().map_or(began, |waiting| waiting.time.min(began));
        for target in self.targets.values_mut() {
            self.resolver.add_deopts(target.pid, &target.code.borrow(), named_until);
            if target.review_heap(&mut self.notices) {
                self.pause = self.pause.min(HURRIED);
            }
            self.notices.extend(target.advice(false));
        }
        for pid in exited {
            self.release(pid);
        }
    }

    /// Stops sampling, and names every sample that is left.
    pub fn finish(&mut self) {
        self.sampler.stop();
        self.drain();
        self.pids().collect::<Vec<_>>().into_iter().for_each(|pid| self.wind_up(pid));
        self.resolve(u64::MAX);
        self.notices.extend(self.targets.values_mut().filter_map(|target| target.advice(true)));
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
    fn wind_up(&mut self, pid: u32) {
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

    /// Polls the loops of every target, or for the last time those of the one that is `leaving`.
    fn poll_loops(&mut self, leaving: Option<u32>) {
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
    fn count_sleepers(&mut self, pid: u32) {
        let threads = self.targets.get(&pid).map(|target| target.sleepers.threads());
        threads.into_iter().flatten().for_each(|tid| self.slept(pid, tid, self.drained, true));
    }

    fn slept(&mut self, pid: u32, tid: u32, time: u64, sleeps_on: bool) {
        if let Some(target) = self.targets.get_mut(&pid)
            && let Some(stack) =
                target.slept(tid, time, sleeps_on, &mut self.shared, &mut self.sampler)
        {
            self.waiting.push_back(Waiting::new(target, time, Unnamed::Sample(stack)));
        }
    }

    fn exited(&self) -> Vec<u32> {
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

    fn handle(&mut self, Event { time, pid, kind }: Event) {
        match kind {
            EventKind::Sample(sample) => self.take_sample(sample),
            EventKind::Mapped(mapping) => {
                if self
                    .targets
                    .get_mut(&pid)
                    .is_some_and(|target| target.map(&mapping, &mut self.shared))
                {
                    self.pause =
                        self.pause.min(if mapping.file.inode == 0 { CHANGING } else { STARTING });
                }
            }
            EventKind::ForkedFrom(parent) => {
                let parent = self.targets.get(&parent);
                let mut child =
                    Target::new(pid, Process::open(pid).ok().map(Rc::new), time, parent);
                parent.inspect(|parent| child.inherit(parent));
                self.add(child);
            }
            EventKind::Executed => self.restart(pid, time),
            EventKind::Started(tid) => {
                let target =
                    self.targets.get_mut(&pid).filter(|_| self.sampling.stall_threshold.is_some());
                if let Some(target) = target {
                    target.loops.consider(tid, true);
                }
            }
            EventKind::Resumed(tid) => self.slept(pid, tid, time, false),
            EventKind::Overflow => {
                self.targets
                    .values_mut()
                    .for_each(|target| _ = target.read_mappings(&mut self.shared));
            }
        }
    }

    /// Replaces a target, if there is one, by one that has nothing mapped.
    fn restart(&mut self, pid: u32, born: u64) {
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

    fn add(&mut self, mut target: Target) {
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

    fn take_sample(&mut self, sample: Box<RawSample>) {
        let (pid, image) = (sample.header.pid, sample.header.image);
        let unseen = self.targets.get(&pid).is_none_or(|target| target.regions.missed_exec(image));
        if unseen {
            self.restart(pid, image);
        }
        let Some(target) = self.targets.get_mut(&pid) else { return };
        if unseen {
            target.read_mappings(&mut self.shared);
        }
        if sample.header.end == end::HANDED_OVER {
            self.pause = self.pause.min(CHANGING);
        }
        if self.sampler.trigger_of(&sample) == Trigger::OFF_CPU {
            return target.sleepers.fall_asleep(sample);
        }
        let stack = target.complete(*sample, &mut self.shared, &mut self.sampler);
        self.waiting.push_back(Waiting::new(target, stack.time, Unnamed::Sample(stack)));
    }

    fn observe_sources(&mut self) {
        for target in self.targets.values_mut() {
            if target.observe_sources(self.sampling.appetite.source_bytes, &mut self.notices) {
                self.pause = self.pause.min(CHANGING);
            }
        }
    }

    /// Names the samples whose code has been listed, and those from before `overdue`.
    fn resolve(&mut self, overdue: u64) {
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
