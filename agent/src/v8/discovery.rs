//! Finds the files in which a process lists its code.
//!
//! V8 keeps them open, so they are taken from its descriptors. That finds them in any folder and
//! any container, and never finds one that an earlier process with the same pid left behind.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use super::jitdump::Jitdump;
use super::perf_map::PerfMap;
use super::unflushed::Unflushed;
use super::{CodeSource, FollowedLog, is_log};
use crate::native::Libraries;
use crate::process::{Memory, OpenFile, Process, Root};

/// The kinds of code source, the most trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceKind {
    /// `--perf-prof`
    Jitdump,
    /// `--perf-basic-prof`
    PerfMap,
}

impl SourceKind {
    /// The name that V8 gives the file in the process that calls itself `pid`.
    pub fn file_name(self, pid: u32) -> String {
        match self {
            Self::Jitdump => format!("jit-{pid}.dump"),
            Self::PerfMap => format!("perf-{pid}.map"),
        }
    }

    /// Whether `name` is that of some process's jitdump.
    pub fn is_jitdump_name(name: &str) -> bool {
        name.strip_prefix("jit-")
            .and_then(|rest| rest.strip_suffix(".dump"))
            .is_some_and(|pid| pid.parse::<u32>().is_ok())
    }

    /// Opens the file at `path` that a process left when it exited before it could be looked at.
    /// Only one that its user wrote after `started` is its own.
    pub fn left_behind(
        self,
        root: &Root,
        path: &str,
        started: SystemTime,
    ) -> Option<Box<dyn CodeSource>> {
        let file = root.open(path).ok().filter(|file| root.owns(file))?;
        (file.metadata().ok()?.modified().ok()? >= started).then(|| self.follow(file, None))
    }

    fn follow(self, file: File, unflushed: Option<Unflushed>) -> Box<dyn CodeSource> {
        match self {
            Self::Jitdump => Box::new(Jitdump::new(file, unflushed)),
            Self::PerfMap => Box::new(PerfMap::new(file)),
        }
    }
}

/// A running process, as far as it can be read.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The process.
    pub process: &'a Process,
    /// Its memory.
    pub memory: Option<&'a Rc<Memory>>,
    /// Its libraries.
    pub libraries: &'a Libraries,
}

/// The sources among the `open_files` of `target`, of the kinds that are `wanted`.
pub fn find_sources(
    target: Target,
    open_files: &[OpenFile],
    wanted: impl Fn(SourceKind) -> bool,
) -> Vec<(SourceKind, Box<dyn CodeSource>)> {
    let find = |kind: SourceKind| {
        let name = kind.file_name(target.process.own_pid);
        let descriptor = open_files.iter().find(|file| file.name == name)?.descriptor;
        let buffered = target.memory.filter(|_| kind == SourceKind::Jitdump);
        let unflushed =
            buffered.and_then(|memory| Unflushed::find(memory, target.libraries, descriptor));
        Some((kind, kind.follow(target.process.reopen(descriptor).ok()?, unflushed)))
    };
    [SourceKind::Jitdump, SourceKind::PerfMap]
        .into_iter()
        .filter(|&kind| wanted(kind))
        .filter_map(find)
        .collect()
}

/// The logs among the `open_files` of `process` that are not `known`, each with its inode.
pub fn find_logs(
    process: &Process,
    open_files: &[OpenFile],
    known: impl Fn(u64) -> bool,
) -> Vec<(u64, FollowedLog)> {
    let follow = |descriptor| {
        let (file, mut start) = (process.reopen(descriptor).ok()?, [0; 16]);
        let inode = file.metadata().ok().map(|file| file.ino()).filter(|&inode| !known(inode))?;
        file.read_exact_at(&mut start, 0).ok()?;
        is_log(&start).then(|| (inode, FollowedLog::new(file)))
    };
    (open_files.iter())
        .filter(|file| Path::new(&file.name).extension().is_some_and(|ending| ending == "log"))
        .filter_map(|file| follow(file.descriptor))
        .collect()
}

/// The pid in `isolate-ADDRESS-PID-v8.log`.
pub fn pid_of_log(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix("isolate-")?.split('-').nth(1)?.parse().ok()
}
