//! Finds a target's code sources, and says how to get one where there is none.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use foldhash::HashSet;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::HeapOffsets;

use super::shared::Shared;
use super::target::Target;
use crate::process::{Process, now};
use crate::profile::printable;
use crate::resolver::{HeapFrames, JitCode, RawStack};
use crate::v8::{self, CodeSource, Heap, Runtime, SourceKind};

/// A file's time can lag the clock by a tick of the kernel's.
pub(super) const FILE_TIME_SLACK: Duration = Duration::from_millis(20);
/// More threads than this are forgotten, which costs one more look for each that lives.
const MAX_JS_THREADS: usize = 1024;
/// A process that is younger may have threads that have yet to make their loops.
const START_UP: Duration = Duration::from_secs(2);

/// How far the search for one target's sources has come.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each changes by itself")]
pub(super) struct Search {
    /// The path of its jitdump, which V8 maps so that profilers see it.
    pub jitdump: Option<String>,
    /// Why its heap is not read.
    pub no_heap: Option<String>,
    /// Its name at its first sample in JS. V8 opens its files before it runs any.
    ran_js: Option<String>,
    /// The threads that have run JS. Each new one may have opened a log of its own.
    js_threads: HashSet<u32>,
    /// Whether it was sampled since the last look.
    sampled: bool,
    /// Whether there has been a look since it ran JS, so that another would find nothing new.
    settled: bool,
    /// Whether its files are left alone.
    without_files: bool,
    /// When its files were last measured, their size then, and how far they are ahead of their rate.
    growth: (u64, u64, u64),
    advised: bool,
    discoveries: u64,
}

impl Search {
    pub fn see(&mut self, stack: &RawStack) {
        self.sampled = true;
        if !self.js_threads.contains(&stack.thread.tid)
            && stack.user.iter().any(|frame| frame.has(RawFrame::HAS_BYTECODE))
        {
            if self.js_threads.len() > MAX_JS_THREADS {
                self.js_threads.clear();
            }
            self.js_threads.insert(stack.thread.tid);
            self.ran_js.get_or_insert_with(|| stack.thread.name.clone());
            self.settled = false;
        }
    }
}

impl Target {
    /// Takes up the V8 that it has mapped, and that V8's heap.
    pub fn meet_runtime(&mut self, runtime: Rc<Runtime>, shared: &Shared) {
        let heap = match (&runtime.layout, &self.memory) {
            _ if shared.no_heap => Err("--no-heap leaves its heap unread".into()),
            (Err(reason), _) => Err(reason.clone()),
            (Ok(_), None) => {
                Err("its memory cannot be read (kernel.yama.ptrace_scope may forbid it)".into())
            }
            (Ok(layout), Some(memory)) => {
                Ok(Heap::new(memory.clone(), layout.clone(), runtime.clone()))
            }
        };
        self.code.borrow_mut().runtime = Some(runtime);
        self.search.without_files = shared.heap_suffices && heap.is_ok();
        let is_new = self.process().is_none_or(|process| process.age() < START_UP);
        let threads = self.process().map(Process::threads).unwrap_or_default();
        for tid in threads {
            self.loops.consider(tid, is_new || tid == self.pid);
        }
        let jit = self.own_code();
        match heap {
            Ok(heap) => jit.borrow_mut().heap = Some(HeapFrames::new(heap)),
            Err(reason) => self.search.no_heap = Some(reason),
        }
    }

    /// The offsets in its heap, if that is being read.
    pub fn heap_offsets(&self) -> Option<HeapOffsets> {
        Some(self.code.borrow().jit.borrow().heap.as_ref()?.heap.layout().offsets)
    }

    /// About how much memory has gone to what was read from its heap.
    pub fn heap_weight(&self) -> usize {
        let code = self.code.borrow();
        let own = code.jit.borrow().heap.as_ref().map(|frames| frames.heap.weight());
        own.filter(|_| code.forked_at.is_none()).unwrap_or(0)
    }

    pub fn forget_heap(&self) {
        self.code.borrow().jit.borrow_mut().heap.iter_mut().for_each(HeapFrames::forget);
    }

    /// The files that are followed for it.
    pub fn own_sources(&self) -> Vec<SourceKind> {
        let code = self.code.borrow();
        code.jit.borrow().kinds().filter(|_| code.forked_at.is_none()).collect()
    }

    /// Whether its log has listed code so far. `--perf-basic-prof` opens one that never does.
    pub fn has_log(&self) -> bool {
        self.code.borrow().jit.borrow().logs.list_code()
    }

    /// Looks for new sources, if it was sampled since the last look and may have opened one.
    pub fn follow_sources(&mut self, exited: bool) {
        if std::mem::take(&mut self.search.sampled) && !self.search.settled {
            self.search.settled = self.search.ran_js.is_some();
            self.find_sources(exited);
        }
    }

    /// Starts to follow the files that V8 has opened since the last look.
    pub fn find_sources(&mut self, exited: bool) {
        let known = self.own_sources();
        let wanted = |kind| !known.contains(&kind);
        let Some(process) =
            self.runtime().filter(|_| !self.search.without_files).map(|_| self.process())
        else {
            return;
        };
        let open_files = process.map(Process::open_files).unwrap_or_default();
        let mut found = process.map_or_else(Vec::new, |process| {
            v8::find_sources(
                v8::Target { process, memory: self.memory.as_ref(), libraries: &self.libraries },
                &open_files,
                wanted,
            )
        });
        if exited && known.is_empty() && found.is_empty() {
            found = self.left_behind();
        }
        let logs = process.map_or_else(Vec::new, |process| {
            let code = self.code.borrow();
            let known = &code.jit.borrow().logs.files;
            v8::find_logs(process, &open_files, |inode| known.iter().any(|log| log.0 == inode))
        });
        for (kind, source) in found {
            self.own_code().borrow_mut().add(kind, source);
        }
        for (inode, mut log) in logs {
            log.observe();
            self.own_code().borrow_mut().logs.files.push((inode, log));
        }
    }

    /// Notes how far its files have grown, and returns whether any has. They are given up if that is
    /// more than [`super::Appetite::source_bytes`] allows, as names from only a part could be wrong.
    pub fn observe_sources(&mut self, allowed: u64, notices: &mut Vec<String>) -> bool {
        let code = self.code.borrow();
        let mut jit = code.jit.borrow_mut();
        let (grew, bytes) = (jit.observe(), jit.bytes());
        if bytes == 0 {
            return grew;
        }
        let (time, (before, known, ahead)) = (now(), self.search.growth);
        let earned = ((time - before) as f64 / 8e9 * allowed as f64) as u64;
        let ahead = ahead.saturating_sub(earned).saturating_add(bytes.saturating_sub(known));
        self.search.growth = (time, bytes, ahead);
        if ahead > allowed || bytes / 8 > allowed || jit.ranges() as u64 > allowed / 128 {
            jit.drop_files();
            self.search.without_files = true;
            notices.push(format!("process {}: its perf map, jitdump or log is too large or grows too fast, and is no longer read", self.pid));
        }
        grew
    }

    /// Its dynamic code, which from now on is no longer the parent's that it was forked from.
    fn own_code(&self) -> Rc<RefCell<JitCode>> {
        let mut code = self.code.borrow_mut();
        if code.forked_at.take().is_some() {
            code.jit = Rc::default();
        }
        code.jit.borrow_mut().scripts.opener = self.opener.clone();
        code.jit.clone()
    }

    /// The files of a process that exited before it could be looked at.
    fn left_behind(&self) -> Vec<(SourceKind, Box<dyn CodeSource>)> {
        // Only a process that was seen to start has a start that is exact enough to judge a file by.
        let Some(root) = self.opener.root.as_ref().filter(|_| self.born != 0) else {
            return Vec::new();
        };
        let started = SystemTime::now() - Duration::from_nanos(now() - self.born) - FILE_TIME_SLACK;
        let map = format!(
            "/tmp/{}",
            SourceKind::PerfMap
                .file_name(self.process().map_or(self.pid, |process| process.own_pid))
        );
        let paths = [
            (SourceKind::Jitdump, self.search.jitdump.as_ref()),
            (SourceKind::PerfMap, Some(&map)),
        ];
        paths
            .into_iter()
            .filter_map(|(kind, path)| Some((kind, kind.left_behind(root, path?, started)?)))
            .collect()
    }

    /// Collects what reading its heap has shown. Returns whether anything new was read from it.
    pub fn review_heap(&mut self, notices: &mut Vec<String>) -> bool {
        let code = self.code.borrow();
        let mut jit = code.jit.borrow_mut();
        notices.append(&mut jit.scripts.notices);
        let Some(frames) = jit.heap.as_mut().filter(|_| code.forked_at.is_none()) else {
            return false;
        };
        let discoveries = frames.heap.discoveries();
        if frames.heap.contradicts_layout() {
            jit.heap = None;
            (self.search.without_files, self.search.settled) = (false, false);
            self.search.no_heap =
                Some("its heap does not have the layout that its V8 publishes".into());
        }
        std::mem::replace(&mut self.search.discoveries, discoveries) != discoveries
    }

    /// Once, when it has run JS or at the `last` chance: why its heap is not read, and what would help.
    pub fn advice(&mut self, last: bool) -> Option<String> {
        let (runtime, reason) = (self.runtime()?, self.search.no_heap.as_ref()?);
        if !(last || self.search.settled) || std::mem::replace(&mut self.search.advised, true) {
            return None;
        }
        let name =
            self.search.ran_js.clone().or_else(|| Some(self.process()?.name())).unwrap_or_default();
        Some(format!(
            "process {} ({}): {reason}. {}",
            self.pid,
            printable(&name),
            without_heap(&runtime, &self.own_sources(), self.has_log())
        ))
    }
}

/// What can be named from `sources` alone.
pub(super) fn without_heap(runtime: &Runtime, sources: &[SourceKind], has_log: bool) -> String {
    let cure = format!("restart it with {}--perf-basic-prof", runtime.flag_prefix);
    match sources {
        _ if has_log => "Its JS functions are named from its log".into(),
        [] => format!("It lists no code either, so its JS functions show as <unknown>: {cure}"),
        [SourceKind::Jitdump] => {
            format!("Its jitdump leaves its interpreted functions as <unknown>: {cure}")
        }
        _ => "Its JS functions are named from its perf map, which has no inlined ones".into(),
    }
}
