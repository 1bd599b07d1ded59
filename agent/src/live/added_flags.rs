//! Without eBPF, a command is told to write a perf map. This adds the flag, and removes the files
//! that V8 leaves because of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Access, access};

use super::command::{Environment, Variable};
use super::sources::FILE_TIME_SLACK;
use crate::process::Process;
use crate::v8::pid_of_log;

const FLAG: &str = "--perf-basic-prof";
const VARIABLES: [Variable; 2] = [Variable::NODE, Variable::DENO];
/// The command's processes are taken to get pids within this many of the agent's.
const NEAR_PIDS: u32 = 10_000;

/// What to say if [`AddedFlags::new`] gives nothing.
pub(super) const NOT_ADDED: &str = "--perf-basic-prof is not added, as node would abort: /tmp is read-only, or has another user's perf-*.map";

/// Removes the files when it is dropped.
pub(super) struct AddedFlags {
    started: SystemTime,
    /// Whether the user has asked for perf maps, in the environment or the command.
    asked_for: bool,
    /// Each process that ran V8, with whether its own command line asked for a map.
    processes: BTreeMap<u32, bool>,
    folders: BTreeSet<PathBuf>,
}

impl AddedFlags {
    /// `None` where the flag could harm: V8 aborts if it cannot write its map.
    pub fn new(command: &[OsString]) -> Option<Self> {
        let in_the_way = |path: &PathBuf| {
            let pid = path.to_str().and_then(|path| {
                path.strip_prefix("/tmp/perf-")?.strip_suffix(".map")?.parse::<u32>().ok()
            });
            pid.is_some_and(|pid| pid.wrapping_sub(std::process::id()) < NEAR_PIDS)
                && access(path, Access::WRITE_OK).is_err()
        };
        access("/tmp", Access::WRITE_OK).ok()?;
        if entries(Path::new("/tmp")).any(|path| in_the_way(&path)) {
            return None;
        }
        let mut settings = VARIABLES
            .iter()
            .filter_map(|variable| std::env::var_os(variable.name))
            .chain(command.iter().cloned());
        let asked_for = settings.any(|setting| asks_for_map(&setting.to_string_lossy()));
        let started = SystemTime::now() - FILE_TIME_SLACK;
        Some(Self {
            started,
            asked_for,
            processes: BTreeMap::new(),
            folders: std::env::current_dir().into_iter().collect(),
        })
    }

    /// Adds the flag to the variables that the command gets.
    pub fn add_to(environment: &mut Environment) {
        for variable in &VARIABLES {
            variable.add(environment, FLAG);
        }
    }

    /// Notes a process that runs V8, and where it now is.
    pub fn watch(&mut self, pid: u32, process: Option<&Process>) {
        self.processes.entry(pid).or_insert_with(|| {
            process.is_some_and(|process| asks_for_map(&process.command_line()))
        });
        self.folders.extend(process.and_then(|process| process.folder().ok()));
    }

    fn remove_if_new(&self, path: &Path) {
        if path
            .symlink_metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|modified| modified >= self.started)
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Drop for AddedFlags {
    fn drop(&mut self) {
        for (pid, _) in
            self.processes.iter().filter(|&(_, &asked_for)| !asked_for && !self.asked_for)
        {
            self.remove_if_new(Path::new(&format!("/tmp/perf-{pid}.map")));
        }
        for log in self.folders.iter().flat_map(|folder| entries(folder)) {
            if pid_of_log(&log).is_some_and(|pid| self.processes.contains_key(&pid))
                && has_no_events(&log)
            {
                self.remove_if_new(&log);
            }
        }
    }
}

fn asks_for_map(text: &str) -> bool {
    text.replace('_', "-").contains(FLAG)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A log that the user asked for tells of more than V8's version and memory.
fn has_no_events(log: &Path) -> bool {
    let is_routine = |line: String| {
        ["v8-", "new,", "delete,", "heap-"].iter().any(|start| line.starts_with(start))
    };
    fs::File::open(log)
        .is_ok_and(|file| BufReader::new(file).lines().all(|line| line.is_ok_and(is_routine)))
}
