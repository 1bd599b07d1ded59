//! Drives the sampler, the targets and the resolver, one batch at a time.

mod members;
mod threads;
mod waiting;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::ClockId;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use v8tap_common::record::end;
use waiting::{Unnamed, Waiting};

use super::added_flags::AddedFlags;
use super::shared::Shared;
use super::target::Target;
use super::{LoopActivity, Sampling};
use crate::process::{Process, nanoseconds, now};
use crate::profile::Anchor;
use crate::resolver::Resolver;
use crate::sampler::{Event, EventKind, RawSample, Sampler, Trigger};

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
    pub(super) fn new(sampling: Sampling, most_targets: u32) -> Result<Self> {
        let mut sampler = Sampler::load(sampling.frequency, &sampling.triggers, most_targets)?;
        let wakers = epoll::create(epoll::CreateFlags::CLOEXEC)?;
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
            resolver: Resolver::new(sampling.naming, Box::new(sampler.kernel_symbols())),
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

    /// Fails if no target could be sampled.
    pub fn check_events(&self) -> Result<()> {
        self.sampler.check_events()
    }

    /// Samples in another way from now on. Only the frequency, the naming and the threshold can change.
    pub fn resample(&mut self, sampling: Sampling) -> Result<()> {
        self.sampler.reset_timers(sampling.frequency)?;
        (self.resolver.options, self.sampling) = (sampling.naming, sampling);
        self.maintain()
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
        self.lighten_heaps();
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

    /// Frees its memory, but leaves the eBPF program to the exit: unloading waits for the kernel's
    /// grace periods.
    pub(super) fn abandon(self) {
        std::mem::forget(self.sampler);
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

    /// Has the heaviest heap forgotten, if all of them together take too much.
    fn lighten_heaps(&self) {
        let weights = self.targets.values().map(|target| (target.heap_weight(), target));
        if weights.clone().map(|(weight, _)| weight).sum::<usize>()
            > self.sampling.appetite.heap_bytes
        {
            weights.max_by_key(|&(weight, _)| weight).inspect(|(_, target)| target.forget_heap());
        }
    }
}
