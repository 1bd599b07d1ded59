//! One sampled process, from a fork, an exec or an attach until its next exec or its exit.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::rc::Rc;

use foldhash::HashMap;
use v8tap_common::walk::Step;

use super::leaf;
use super::regions::Regions;
use super::sources::Search;
use crate::code_map::Backing;
use crate::native::{ElfFile, FileCache, Libraries};
use crate::process::{Mapping, Memory, Opener, Process, now};
use crate::profile::Thread;
use crate::resolver::{ProcessCode, RawStack};
use crate::sampler::{RawSample, UnwindTables, finish_walk};
use crate::v8::{Runtime, SourceKind};

/// An address that no known mapping holds makes the maps be read again, at most this often.
const REREAD_INTERVAL: u64 = 1_000_000_000;

/// What all targets share.
#[derive(Default)]
pub(super) struct Shared {
    pub files: FileCache,
    /// Whether V8's heap is to be left unread.
    no_heap: bool,
    runtimes: HashMap<u32, Option<Rc<Runtime>>>,
}

impl Shared {
    pub fn new(no_heap: bool) -> Self {
        Self { no_heap, ..Self::default() }
    }

    fn runtime(&mut self, file: &Rc<ElfFile>) -> Option<Rc<Runtime>> {
        self.runtimes
            .entry(file.number)
            .or_insert_with(|| Runtime::recognise(file).map(Rc::new))
            .clone()
    }

    /// Reads the tables of the V8 that `program` is or, as a script or npm would, may start. A short
    /// run would be over before they were read, and its heap gone.
    pub fn warm_up_for(&mut self, program: &OsStr) -> Option<()> {
        let root = Process::open(std::process::id()).ok()?.root().ok()?;
        let runtime = [program, OsStr::new("node")].into_iter().find_map(|program| {
            let mapping =
                Mapping::of_file(&which::which(program).ok()?.canonicalize().ok()?).ok()?;
            let file = self.files.open(&mapping, None, Some(&root))?;
            self.runtime(&file)
        })?;
        runtime.warm_up();
        Some(())
    }

    /// Lets go of what no target uses.
    pub fn prune(&mut self) {
        if self.files.is_crowded() {
            self.runtimes.retain(|_, runtime| {
                runtime.as_ref().is_some_and(|runtime| Rc::strong_count(runtime) > 1)
            });
            self.files.prune();
        }
    }
}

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
    reread_at: u64,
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
            // The kernel reports all that a new process maps.
            reread_at: born,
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

    /// Reads all of its mappings from `/proc`.
    pub fn read_mappings(&mut self, shared: &mut Shared) {
        self.reread_at = now();
        let mut mappings =
            self.process().and_then(|process| process.mappings().ok()).unwrap_or_default();
        // What anonymous memory holds depends on which V8 there is.
        mappings.sort_by_key(|mapping| mapping.file.inode == 0);
        for mapping in mappings {
            self.map(&mapping, shared);
        }
    }

    /// Returns whether `mapping` is news.
    pub fn map(&mut self, mapping: &Mapping, shared: &mut Shared) -> bool {
        if mapping.path.rsplit('/').next().is_some_and(SourceKind::is_jitdump_name) {
            self.search.jitdump = Some(mapping.path.clone());
            return true;
        }
        let file = shared.files.open(mapping, self.process(), self.opener.root.as_deref());
        if self.runtime().is_none()
            && let Some(runtime) = file.as_ref().and_then(|file| shared.runtime(file))
        {
            self.meet_runtime(runtime, shared.no_heap);
        }
        let backing = file.map(|file| Backing::new(file, mapping.range.start, mapping.offset));
        let backing = backing.or_else(|| {
            let runtime = self.runtime()?;
            let offset = runtime.builtins_copied_to(self.memory.as_ref()?, &mapping.range)?;
            Some(Backing::new(runtime.file.clone(), mapping.range.start, offset))
        });
        if self.libraries.covers(&mapping.range, backing.as_ref()) {
            return false;
        }
        // Samples that wait for their names keep the mappings of their own time.
        let replaced = Rc::make_mut(&mut self.libraries).map(mapping.range.clone(), backing);
        self.regions.change(&mapping.range, replaced);
        true
    }

    /// Gives the kernel what it needs to walk its stacks, if that has changed.
    pub fn publish(&mut self, tables: Option<&mut UnwindTables>) {
        if let Some(tables) = tables {
            let heap = self.heap_offsets().unwrap_or_default();
            self.regions.publish(self.pid, &self.libraries, heap, tables);
        }
    }

    /// Completes the stack of one of its samples.
    pub fn complete(
        &mut self,
        mut sample: RawSample,
        shared: &mut Shared,
        tables: Option<&mut UnwindTables>,
    ) -> RawStack {
        self.regions.see_image(sample.header.image, self.born);
        // Only a perf map needs the lengths of bytecode, and where there is a heap, it is not asked.
        let for_lengths = self.memory.as_deref().filter(|_| self.heap_offsets().is_none());
        let mut end = finish_walk(&mut sample, &self.libraries, for_lengths, tables);
        // The kernel reports no mapping that `mremap` moves, nor any after it has dropped its events.
        if end == Step::NoRule && sample.header.time > self.reread_at + REREAD_INTERVAL {
            self.read_mappings(shared);
        }
        if let Some(last) = self.regions.first_misled(&sample, &self.libraries) {
            sample.user.truncate(last + 1);
            end = Step::Cut;
        }
        leaf::restore_caller(&mut sample, &self.libraries, self.memory.as_deref());

        let RawSample { header, kernel, user, .. } = sample;
        let name = header.thread_name.split(|&byte| byte == 0).next().unwrap_or_default();
        let process_start = self.process().map_or(0, |process| process.start);
        let thread = Thread {
            pid: self.pid,
            process_start,
            tid: header.tid,
            name: String::from_utf8_lossy(name).into(),
        };
        let stack = RawStack {
            time: header.time,
            weight: header.period,
            thread,
            kernel,
            user,
            complete: end == Step::Root,
        };
        self.search.see(&stack);
        stack
    }
}
