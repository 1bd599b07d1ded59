//! Finds the processes to sample, by what they have mapped.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::log;
use super::rules::{self, Rule};
use crate::live::{self, Session};
use crate::process::Process;

/// A process's program is checked in each of its first rounds, and then in every so many. What it
/// has mapped is read when that has changed, and at intervals that double.
const ROUNDS_BETWEEN_CHECKS: u32 = 8;
const CGROUP_ROOTS: [&str; 3] = ["/", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

#[derive(Default)]
struct Seen {
    program: Option<(u64, u64)>,
    rounds: u32,
    adopted: bool,
}

pub(super) struct Discovery {
    /// The processes and the control groups to look in. With neither, that is the whole host.
    processes: Vec<Rc<Process>>,
    cgroups: Vec<PathBuf>,
    seen: HashMap<u32, Seen>,
}

fn list_cgroup(folder: &Path, pids: &mut HashSet<u32>) {
    let listed = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
    let children = folder.read_dir().into_iter().flatten().flatten();
    children
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| list_cgroup(&entry.path(), pids));
}

impl Discovery {
    pub fn new(pids: &[u32], cgroups: &[PathBuf]) -> Result<Self> {
        let find_cgroup = |path: &PathBuf| {
            let rooted = CGROUP_ROOTS
                .map(|root| Path::new(root).join(path.strip_prefix("/").unwrap_or(path)));
            (std::iter::once(path.clone())
                .chain(rooted)
                .find(|folder| folder.join("cgroup.procs").exists()))
            .with_context(|| {
                format!(
                    "there is no control group {}; /proc/PID/cgroup names a process's",
                    path.display()
                )
            })
        };
        Ok(Self {
            processes: pids.iter().map(|&pid| live::find(pid)).collect::<Result<_>>()?,
            cgroups: cgroups.iter().map(find_cgroup).collect::<Result<_>>()?,
            seen: HashMap::default(),
        })
    }

    /// Has every process examined again in the next round.
    pub fn forget(&mut self) {
        self.seen.clear();
    }

    fn list(&self) -> HashSet<u32> {
        // A process that has exited has no program, whoever has its pid now.
        let alive = self.processes.iter().filter(|process| process.program().is_some());
        let mut pids: HashSet<u32> = alive.map(|process| process.pid).collect();
        self.cgroups.iter().for_each(|folder| list_cgroup(folder, &mut pids));
        if self.processes.is_empty() && self.cgroups.is_empty() {
            let entries = Path::new("/proc").read_dir().into_iter().flatten().flatten();
            pids.extend(
                entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()),
            );
        }
        pids
    }

    /// Has `session` adopt what `rules` select, or without any, all that runs V8 and is no browser.
    pub fn round(&mut self, session: &mut Session, rules: &[Rule]) {
        let (pids, targets) = (self.list(), session.pids().collect::<HashSet<_>>());
        self.seen
            .retain(|pid, seen| pids.contains(pid) && (!seen.adopted || targets.contains(pid)));
        targets.difference(&pids).for_each(|&pid| session.release(pid));
        for pid in pids {
            let seen = self.seen.entry(pid).or_default();
            seen.rounds = seen.rounds.wrapping_add(1);
            if seen.adopted
                || seen.rounds > ROUNDS_BETWEEN_CHECKS
                    && !seen.rounds.is_multiple_of(ROUNDS_BETWEEN_CHECKS)
            {
                continue;
            }
            let program = std::fs::metadata(format!("/proc/{pid}/exe"))
                .ok()
                .map(|file| (file.dev(), file.ino()));
            if std::mem::replace(&mut seen.program, program) != program {
                seen.rounds = 1;
            }
            if program.is_some() && seen.rounds.is_power_of_two() {
                let named = self
                    .processes
                    .iter()
                    .find(|process| process.pid == pid && process.program().is_some());
                let process = named.cloned().or_else(|| Process::open(pid).ok().map(Rc::new));
                seen.adopted = process
                    .is_some_and(|process| examine(&process, named.is_some(), session, rules));
                if !seen.adopted && targets.contains(&pid) {
                    session.release(pid);
                }
                if !seen.adopted && named.is_some() && seen.rounds == 4 {
                    log::warn(&format!(
                        "process {pid} does not run V8, or the config does not select it; it is sampled once that changes"
                    ));
                }
            }
        }
    }
}

/// Returns whether `process` has been adopted.
fn examine(process: &Rc<Process>, is_named: bool, session: &mut Session, rules: &[Rule]) -> bool {
    let rule = rules.iter().find(|rule| rule.selects(process));
    let runtime =
        (rule.is_some() || rules.is_empty()).then(|| session.runtime_in(process)).flatten();
    let Some(runtime) =
        runtime.filter(|runtime| !runtime.is_browser() || is_named || rule.is_some())
    else {
        return false;
    };
    let labels = rules::labels(process, runtime.title(), rule);
    let message = format!("Sampling {} ({}, {})", process.pid, labels.service, labels.runtime);
    let adopted = session.adopt(process, labels.into());
    match &adopted {
        Ok(()) => log::info(&message),
        Err(error) if process.program().is_some() => {
            log::warn(&format!("cannot sample process {}: {error:#}", process.pid));
        }
        Err(_) => {}
    }
    adopted.is_ok()
}
