//! One sampled process, from a fork, an exec or an attach until its next exec or its exit.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use syscalls::Sysno;
use v8tap_common::arch::HOST;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::Identity;
use v8tap_common::walk::Step;

use super::leaf;
use super::loops::Loops;
use super::mappings::Maps;
use super::regions::Regions;
use super::shared::Shared;
use super::sleepers::Sleepers;
use super::sources::Search;
use crate::native::Libraries;
use crate::process::{Memory, Opener, Process};
use crate::profile::{Event, Labels, Thread};
use crate::resolver::{ProcessCode, RawStack};
use crate::sampler::{RawSample, Sampler, UnwindTables, finish_walk};
use crate::v8::Runtime;

pub(super) struct Target {
    pub pid: u32,
    /// When its memory was new; 0 if that was before the attach.
    pub born: u64,
    pub opener: Opener,
    pub memory: Option<Rc<Memory>>,
    pub libraries: Rc<Libraries>,
    pub code: Rc<RefCell<ProcessCode>>,
    pub regions: Regions,
    pub search: Search,
    pub maps: Maps,
    /// Whether the kernel leaves its new mappings unreported.
    pub polls_mappings: bool,
    pub loops: Loops,
    pub sleepers: Sleepers,
    pub labels: Option<Arc<Labels>>,
}

impl Target {
    /// A process whose memory is new at `born`, and has nothing mapped yet.
    pub fn new(pid: u32, process: Option<Rc<Process>>, born: u64, earlier: Option<&Self>) -> Self {
        let root = process.as_ref().and_then(|process| process.root().ok()).map(Rc::new);
        Self {
            pid,
            born,
            memory: process.as_ref().and_then(|process| process.memory().ok()).map(Rc::new),
            opener: Opener { process, root: root.or_else(|| earlier?.opener.root.clone()) },
            libraries: Rc::default(),
            code: Rc::default(),
            regions: Regions::default(),
            search: Search::default(),
            maps: Maps::default(),
            polls_mappings: false,
            loops: Loops::default(),
            sleepers: Sleepers::default(),
            labels: None,
        }
    }

    /// The process, unless it was gone before it could be opened.
    pub fn process(&self) -> Option<&Process> {
        self.opener.process.as_deref()
    }

    pub fn runtime(&self) -> Option<Rc<Runtime>> {
        self.code.borrow().runtime.clone()
    }

    /// Takes over the mappings and the code that `parent` had at the fork.
    pub fn inherit(&mut self, parent: &Self) {
        let (mut code, parent_code) = (self.code.borrow_mut(), parent.code.borrow());
        code.jit = parent_code.jit.clone();
        code.forked_at = parent_code.forked_at.or(Some(self.born));
        code.runtime.clone_from(&parent_code.runtime);
        self.libraries = parent.libraries.clone();
    }

    /// Gives the kernel what it needs to walk its stacks, if that has changed.
    pub fn publish(&mut self, tables: Option<&mut UnwindTables>) {
        if let Some(tables) = tables {
            let heap = self.heap_offsets().unwrap_or_default();
            self.regions.publish(self.pid, &self.libraries, heap, tables);
        }
    }

    /// One of its threads, under `name`.
    pub fn thread(&self, tid: u32, name: String) -> Thread {
        let process_start = self.process().map_or(0, |process| process.start);
        Thread { pid: self.pid, process_start, tid, name, labels: self.labels.clone() }
    }

    /// Completes the stack of one of its samples.
    pub fn complete(
        &mut self,
        mut sample: RawSample,
        shared: &mut Shared,
        sampler: &mut Sampler,
    ) -> RawStack {
        self.regions.see_image(sample.header.image, self.born);
        self.review_mappings(&sample.header, false, shared);
        let mut end = self.walk(&mut sample, sampler);
        if end == Step::NoRule && self.review_mappings(&sample.header, true, shared) {
            sample.user.pop();
            end = self.walk(&mut sample, sampler);
        }
        if let Some(last) = self.regions.first_misled(&sample, &self.libraries) {
            sample.user.truncate(last + 1);
            end = Step::Cut;
        }
        leaf::restore_caller(
            &mut sample,
            &mut shared.places,
            &self.libraries,
            self.memory.as_deref(),
        );

        let event = sampler.trigger_of(&sample).name;
        let RawSample { header, kernel, user, .. } = sample;
        let name = header.thread_name.split(|&byte| byte == 0).next().unwrap_or_default();
        let stack = RawStack {
            time: header.time,
            event,
            may_be_idle: false,
            weight: header.period,
            thread: self.thread(header.tid, String::from_utf8_lossy(name).into()),
            kernel,
            user,
            complete: end == Step::Root,
        };
        self.search.see(&stack);
        stack
    }

    /// The same for a sample of a thread that has no CPU.
    pub fn complete_asleep(
        &mut self,
        sample: RawSample,
        shared: &mut Shared,
        sampler: &mut Sampler,
    ) -> RawStack {
        let call = Sysno::new(sample.header.registers[usize::from(HOST.system_call)] as usize);
        let may_be_idle = call.is_some_and(|call| {
            call.name().starts_with("epoll_")
                || call == Sysno::futex && sample.header.tid != self.pid
        });
        RawStack { event: Event::OFF_CPU, may_be_idle, ..self.complete(sample, shared, sampler) }
    }

    /// The stack of a thread that is blocked. Its heap stands still, as it does for a sample.
    pub fn blocked_stack(
        &mut self,
        tid: u32,
        shared: &mut Shared,
        sampler: &mut Sampler,
    ) -> Option<RawStack> {
        let (process, memory) = (self.opener.process.clone()?, self.memory.clone()?);
        let mut stack =
            self.complete_asleep(sampler.sample_blocked(&process, &memory, tid)?, shared, sampler);
        let (Some(offsets), before) = (self.heap_offsets(), process.blocked(tid).ok()??) else {
            return Some(stack);
        };
        for frame in &mut stack.user {
            let identity =
                |function| offsets.of_function(&mut &*memory, function, &Identity::default());
            if let Some(identity) = frame.function().and_then(identity) {
                (frame.identity, frame.flags) = (identity, frame.flags | RawFrame::HAS_IDENTITY);
            }
        }
        (process.blocked(tid).ok()? == Some(before)).then_some(stack)
    }

    fn walk(&self, sample: &mut RawSample, sampler: &mut Sampler) -> Step {
        // Only a perf map needs the lengths of bytecode, and where there is a heap, it is not asked.
        let for_lengths = self.memory.as_deref().filter(|_| self.heap_offsets().is_none());
        finish_walk(sample, &self.libraries, for_lengths, sampler.unwind_tables())
    }
}
