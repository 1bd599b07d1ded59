//! Drives the sampler, the targets and the resolver, one batch at a time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{ClockId, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use v8tap_common::record::end;

use super::added_flags::AddedFlags;
use super::deopt_log::DeoptLog;
use super::target::{Shared, Target};
use super::{Options, attach};
use crate::native::{KernelSymbols, Libraries};
use crate::process::{Process, nanoseconds, now};
use crate::profile::{Anchor, Profile};
use crate::resolver::{ProcessCode, RawStack, Resolver};
use crate::sampler::{ATTACHED_IMAGE, Event, EventKind, RawSample, Sampler, TimerPlacement};

/// The wait between two drains while a target starts up: it may not live long.
const STARTING: Duration = Duration::from_millis(5);
/// The wait while new functions turn up, which must be read before the collector moves them, and
/// without eBPF, whose samples are large.
const HURRIED: Duration = Duration::from_millis(10);
/// The wait while the kernel lacks rules, or while new code may be replacing old.
const CHANGING: Duration = Duration::from_millis(25);
/// The wait otherwise.
const STEADY: Duration = Duration::from_millis(50);
/// How long a sample waits for a source to list its code.
const MAX_WAIT_NANOSECONDS: u64 = 300_000_000;
/// The wall clock is noted again when it has moved this far against the monotonic one.
const MAX_DRIFT_NANOSECONDS: u64 = 1_000_000;
/// What the sampler's descriptor carries among the pids of `Session::wakers`.
const SAMPLER: u64 = 0;

/// A sample that waits until its process's sources have been read past it.
struct Waiting {
    stack: RawStack,
    code: Rc<RefCell<ProcessCode>>,
    libraries: Rc<Libraries>,
}

/// Everything that samples a set of processes.
pub(super) struct Session {
    sampler: Sampler,
    resolver: Resolver,
    shared: Shared,
    targets: HashMap<u32, Target>,
    waiting: VecDeque<Waiting>,
    /// An epoll set of the sampler and of each target's exit.
    wakers: AsyncFd<OwnedFd>,
    pause: Duration,
    longest_pause: Duration,
    /// The files that the command writes only because it was told to.
    pub added_flags: Option<AddedFlags>,
    /// The logs that the command was told to write.
    pub deopt_log: Option<DeoptLog>,
    /// What the user should be told.
    pub notices: Vec<String>,
}

impl Session {
    pub fn new(options: &Options) -> Result<Self> {
        // Reading the kernel's symbols takes as long as loading the program, and must not hold up a
        // drain: a short-lived target would be gone before its heap was read.
        let (sampler, kernel) = std::thread::scope(|scope| {
            let kernel = scope.spawn(KernelSymbols::read);
            (Sampler::load(options.frequency), kernel.join().unwrap_or_default())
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
        Ok(Self {
            resolver: Resolver::new(options.naming, kernel),
            shared: Shared::new(options.no_heap),
            targets: HashMap::default(),
            waiting: VecDeque::new(),
            // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
            wakers: unsafe { AsyncFd::register_with_interest(wakers, Interest::READABLE)? },
            pause: STARTING,
            longest_pause: if sampler.limits().is_some() { HURRIED } else { STEADY },
            added_flags: None,
            deopt_log: None,
            notices: sampler.limits().into_iter().collect(),
            sampler,
        })
    }

    /// Whether the kernel walks the stacks, and reads the heap as it samples.
    pub fn uses_ebpf(&self) -> bool {
        self.sampler.limits().is_none()
    }

    /// Starts sampling running processes.
    pub fn attach(&mut self, processes: &[Rc<Process>], placement: TimerPlacement) -> Result<()> {
        for process in processes {
            // Watching comes before reading, so that no mapping falls between the two.
            self.sampler.add_process(process)?;
            let (mut target, runtime) = attach::open(process, &mut self.shared)?;
            runtime.warm_up();
            target.regions.see_image(ATTACHED_IMAGE, 0);
            target.publish(self.sampler.unwind_tables());
            target.find_sources(false);
            // A long-lived process has much to read, and samples would pile up meanwhile.
            target
                .code
                .borrow()
                .jit
                .borrow_mut()
                .catch_up(now(), &mut self.resolver.profile.counters);
            self.add(target);
        }
        self.observe_sources();
        self.sampler.start(&processes.iter().map(Rc::as_ref).collect::<Vec<_>>(), placement)
    }

    /// Samples `program`, which `spawn` starts, and its descendants.
    pub fn launch<T>(
        &mut self,
        program: &OsStr,
        placement: TimerPlacement,
        spawn: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.shared.warm_up_for(program);
        self.sampler.follow_children(placement)?;
        let spawned = spawn();
        self.sampler.forget(std::process::id());
        spawned
    }

    /// The targets that are still running.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.targets.keys().copied()
    }

    /// The current segment, with the samples that have been named so far.
    pub fn profile(&mut self) -> &mut Profile {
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
        profile
    }

    /// Starts the profile again, and lets go of what only the old one needed.
    pub fn start_segment(&mut self) {
        self.resolver.start_segment();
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
        self.pause = (self.pause * 2).min(self.longest_pause);
        // What had exited before the drain has nothing left after it.
        let (mut exited, began) = (self.exited(), now());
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
        self.observe_sources();
        self.resolve(now().saturating_sub(MAX_WAIT_NANOSECONDS));
        for target in self.targets.values_mut() {
            if self.waiting.is_empty() {
                self.resolver.add_deopts(target.pid, &target.code.borrow(), began);
            }
            if target.review_heap(&mut self.notices) {
                self.pause = self.pause.min(HURRIED);
            }
            self.notices.extend(target.advice(false));
        }
        for pid in exited {
            self.remove(pid);
        }
    }

    /// Stops sampling, and names every sample that is left.
    pub fn finish(&mut self) {
        self.sampler.stop();
        self.drain();
        self.resolve(u64::MAX);
        self.notices.extend(self.targets.values_mut().filter_map(|target| target.advice(true)));
    }

    fn remove(&mut self, pid: u32) {
        if let Some(process) = self.targets.remove(&pid).as_ref().and_then(Target::process) {
            // A child that has inherited its code keeps the descriptor open.
            let _ = epoll::delete(&self.wakers, process.exit_descriptor());
        }
        self.sampler.forget(pid);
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
            EventKind::Sample(sample) => self.take_sample(*sample),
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
            EventKind::Overflow => {
                self.targets.values_mut().for_each(|target| target.read_mappings(&mut self.shared));
            }
        }
    }

    /// Replaces a target, if there is one, by one that has nothing mapped.
    fn restart(&mut self, pid: u32, born: u64) {
        let before = self.targets.remove(&pid);
        let process = before.as_ref().and_then(|before| {
            before.code.borrow().jit.borrow_mut().observe();
            before.opener.process.clone()
        });
        let process = process.or_else(|| Process::open(pid).ok().map(Rc::new));
        self.add(Target::new(pid, process, born, before.as_ref()));
        self.pause = STARTING;
    }

    fn add(&mut self, target: Target) {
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

    fn take_sample(&mut self, sample: RawSample) {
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
        let stack = target.complete(sample, &mut self.shared, self.sampler.unwind_tables());
        self.waiting.push_back(Waiting {
            stack,
            code: target.code.clone(),
            libraries: target.libraries.clone(),
        });
    }

    fn observe_sources(&mut self) {
        for target in self.targets.values() {
            if target.code.borrow().jit.borrow_mut().observe() {
                self.pause = self.pause.min(CHANGING);
            }
        }
    }

    /// Names the samples whose code has been listed, and those from before `overdue`.
    fn resolve(&mut self, overdue: u64) {
        let is_due = |waiting: &mut Waiting| {
            waiting.stack.time <= overdue.max(waiting.code.borrow().jit.borrow().horizon())
        };
        while let Some(Waiting { stack, code, libraries }) = self.waiting.pop_front_if(is_due) {
            self.resolver.add_sample(stack, &mut code.borrow_mut(), &libraries);
        }
    }
}
