//! One sampled process, from a fork, an exec or an attach until its next exec or its exit.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use v8tap_common::frame::RawFrame;
use v8tap_common::rule::Rule;
use v8tap_common::walk::Step;

use super::leaf;
use crate::code_map::Backing;
use crate::native::{ElfFile, FileCache, Libraries};
use crate::process::{Mapping, Memory, Process, Root, now};
use crate::profile::{Thread, printable};
use crate::resolver::{ProcessCode, RawStack};
use crate::sampler::{RawSample, UnwindTables, finish_walk};
use crate::v8::{self, Runtime, SourceKind};

/// An address that no known mapping holds makes the maps be read again, at most this often.
const REREAD_INTERVAL: u64 = 1_000_000_000;
/// A file's time can lag the clock by a tick of the kernel's.
const FILE_TIME_SLACK: Duration = Duration::from_millis(10);

/// What all targets share.
#[derive(Default)]
pub(super) struct Files {
    pub cache: FileCache,
    runtimes: HashMap<u32, Option<Runtime>>,
}

impl Files {
    fn runtime(&mut self, file: &ElfFile) -> Option<Runtime> {
        self.runtimes
            .entry(file.number)
            .or_insert_with(|| Runtime::recognise(file.image.as_ref()?))
            .clone()
    }
}

/// The kernel's copy of a target's regions.
#[derive(Default)]
struct Regions {
    /// The image that the target's samples carry; 0 until the first one.
    image: u64,
    version: u32,
    outdated: bool,
    /// Ranges that held other code in versions up to the one beside them.
    replaced: Vec<(Range<u64>, u32)>,
}

pub(super) struct Target {
    pub pid: u32,
    /// `None` if it was gone before it could be opened.
    pub process: Option<Process>,
    pub libraries: Rc<Libraries>,
    pub code: Rc<RefCell<ProcessCode>>,
    /// Whether it has been sampled since its sources were last looked for.
    pub sampled: bool,
    born: u64,
    memory: Option<Rc<Memory>>,
    root: Option<Rc<Root>>,
    regions: Regions,
    reread_at: u64,
    runs_v8: bool,
    /// The path of its jitdump, which V8 maps so that profilers see it.
    jitdump: Option<String>,
    advised: bool,
}

impl Target {
    /// A process whose memory is new at `born`, and has nothing mapped yet.
    pub fn new(pid: u32, process: Option<Process>, born: u64, earlier: Option<&Self>) -> Self {
        let root = process.as_ref().and_then(|process| process.root().ok()).map(Rc::new);
        Self {
            pid,
            memory: process.as_ref().and_then(|process| process.memory().ok()).map(Rc::new),
            root: root.or_else(|| earlier?.root.clone()),
            process,
            libraries: Rc::default(),
            code: Rc::default(),
            sampled: false,
            born,
            regions: Regions::default(),
            reread_at: 0,
            runs_v8: false,
            jitdump: None,
            advised: false,
        }
    }

    /// Takes over the mappings and the code that `parent` had at the fork.
    pub fn inherit(&mut self, parent: &Self) {
        let (mut code, parent_code) = (self.code.borrow_mut(), parent.code.borrow());
        code.jit = parent_code.jit.clone();
        code.forked_at = parent_code.forked_at.or(Some(self.born));
        code.runtime = parent_code.runtime.clone();
        (self.libraries, self.runs_v8) = (parent.libraries.clone(), parent.runs_v8);
        // Most forks only exec, and the parent's advice holds for the rest.
        self.advised = true;
    }

    pub fn runs_v8(&self) -> bool {
        self.runs_v8
    }

    /// Reads all of its mappings from `/proc`.
    pub fn read_mappings(&mut self, files: &mut Files) {
        self.reread_at = now();
        for mapping in self.process.iter().flat_map(Process::mappings).flatten().collect::<Vec<_>>()
        {
            self.map(&mapping, files);
        }
    }

    /// Returns whether `mapping` is news.
    pub fn map(&mut self, mapping: &Mapping, files: &mut Files) -> bool {
        if mapping.path.rsplit('/').next().is_some_and(SourceKind::is_jitdump_name) {
            self.jitdump = Some(mapping.path.clone());
            return true;
        }
        let file = files.cache.open(mapping, self.process.as_ref(), self.root.as_deref());
        if let Some(runtime) = file.as_ref().and_then(|file| files.runtime(file)) {
            (self.runs_v8, self.code.borrow_mut().runtime) = (true, runtime);
        }
        let backing = file.map(|file| Backing::new(file, mapping.range.start, mapping.offset));
        if self.libraries.covers(&mapping.range, backing.as_ref()) {
            return false;
        }
        // Samples that wait for their names keep the mappings of their own time.
        if Rc::make_mut(&mut self.libraries).map(mapping.range.clone(), backing) {
            self.regions.replaced.push((mapping.range.clone(), self.regions.version));
        }
        self.regions.outdated = true;
        true
    }

    /// Whether a sample with this image shows an exec that the kernel did not report, as after a
    /// set-user-id program.
    pub fn missed_exec(&self, image: u64) -> bool {
        self.regions.image != 0 && image > self.regions.image
    }

    /// Notes the image of a sample. One taken in the middle of an exec still has the old image.
    pub fn see_image(&mut self, image: u64) {
        if self.regions.image == 0 && image >= self.born {
            (self.regions.image, self.regions.outdated) = (image, true);
        }
    }

    /// Gives the kernel its regions, if they have changed.
    pub fn publish_regions(&mut self, tables: &mut UnwindTables) {
        if self.regions.outdated && self.regions.image != 0 {
            self.regions.version =
                tables.set_regions(self.pid, self.regions.image, &self.libraries);
            self.regions.outdated = false;
        }
    }

    /// Completes the stack of one of its samples.
    pub fn complete(
        &mut self,
        mut sample: RawSample,
        files: &mut Files,
        tables: &mut UnwindTables,
    ) -> RawStack {
        self.sampled = true;
        let mut end = finish_walk(&mut sample, &self.libraries, self.memory.as_deref(), tables);
        // The kernel reports no mapping that `mremap` moves, nor any after it has dropped its events.
        if end == Step::NoRule
            && self.regions.image != 0
            && now() - self.reread_at > REREAD_INTERVAL
        {
            self.read_mappings(files);
        }
        if let Some(last) = self.first_misled(&sample) {
            sample.user.truncate(last + 1);
            end = Step::Cut;
        }
        leaf::restore_caller(&mut sample, &self.libraries, self.memory.as_deref());

        let RawSample { header, kernel, user, .. } = sample;
        let name = header.thread_name.split(|&byte| byte == 0).next().unwrap_or_default();
        let process_start = self.process.as_ref().map_or(0, |process| process.start);
        let thread = Thread {
            pid: self.pid,
            process_start,
            tid: header.tid,
            name: String::from_utf8_lossy(name).into(),
        };
        RawStack {
            time: header.time,
            weight: header.period,
            thread,
            kernel,
            user,
            complete: end == Step::Root,
        }
    }

    /// The first frame in code that had just replaced other code, if the kernel left it by a rule
    /// that was the old code's.
    fn first_misled(&mut self, sample: &RawSample) -> Option<usize> {
        let version = Some(sample.header.version).filter(|&version| version != 0)?;
        self.regions.replaced.retain(|&(_, last)| version <= last);
        sample.user.iter().position(|frame| {
            let address = frame.lookup_address();
            let keeps_frame_pointer = || {
                self.libraries.backing(address).is_none_or(|backing| {
                    backing.file.rule(backing.offset_of(address)) == Rule::FRAME_POINTER
                })
            };
            self.regions.replaced.iter().any(|(range, _)| range.contains(&address))
                && !(frame.has(RawFrame::BY_FRAME_POINTER) && keeps_frame_pointer())
        })
    }

    fn own_sources(&self) -> Vec<SourceKind> {
        let code = self.code.borrow();
        code.jit.borrow().kinds().filter(|_| code.forked_at.is_none()).collect()
    }

    /// Starts to follow the files that V8 has opened since the last look.
    pub fn find_sources(&mut self, exited: bool) {
        self.sampled = false;
        let known = self.own_sources();
        let wanted = |kind| {
            !known.contains(&kind)
                && (known.is_empty() || kind == SourceKind::Jitdump && self.jitdump.is_some())
        };
        if !self.runs_v8 || !wanted(SourceKind::Jitdump) {
            return;
        }
        let mut found = self.process.as_ref().map_or_else(Vec::new, |process| {
            v8::find_sources(
                v8::Target { process, memory: self.memory.as_ref(), libraries: &self.libraries },
                wanted,
            )
        });
        // Only a process that was seen to start has a start that is exact enough to judge a file by.
        if let Some(root) =
            self.root.as_ref().filter(|_| exited && found.is_empty() && self.born != 0)
        {
            let started =
                SystemTime::now() - Duration::from_nanos(now() - self.born) - FILE_TIME_SLACK;
            let own_pid = self.process.as_ref().map_or(self.pid, |process| process.own_pid);
            let map = format!("/tmp/{}", SourceKind::PerfMap.file_name(own_pid));
            let paths =
                [(SourceKind::Jitdump, self.jitdump.as_ref()), (SourceKind::PerfMap, Some(&map))];
            found.extend(
                paths.into_iter().filter(|&(kind, _)| wanted(kind)).filter_map(|(kind, path)| {
                    Some((kind, kind.left_behind(root, path?, started)?))
                }),
            );
        }
        let mut code = self.code.borrow_mut();
        for (kind, source) in found {
            if code.forked_at.take().is_some() {
                code.jit = Rc::default();
            }
            code.jit.borrow_mut().add(kind, source);
        }
    }

    /// Once, and only if some of its JS cannot be named, how to restart it so that all can.
    pub fn advice(&mut self, name: &str) -> Option<String> {
        let known = self.own_sources();
        if !self.runs_v8
            || known.contains(&SourceKind::PerfMap)
            || std::mem::replace(&mut self.advised, true)
        {
            return None;
        }
        let unnamed = if known.is_empty() {
            "lists no code, so its JS functions"
        } else {
            "has only a jitdump, so its interpreted functions"
        };
        let (pid, name, prefix) =
            (self.pid, printable(name), self.code.borrow().runtime.flag_prefix);
        Some(format!(
            "process {pid} ({name}) {unnamed} show as <unknown>: restart it with {prefix}--perf-basic-prof"
        ))
    }
}
