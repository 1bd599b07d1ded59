//! Opens a running process as a target, or says why it cannot be one.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::shared::Shared;
use super::sources::without_heap;
use super::target::Target;
use crate::process::Process;
use crate::profile::Counters;
use crate::profile::printable;
use crate::sampler::MISSING_PTRACE;
use crate::v8::{Runtime, SourceKind};

/// `node app.js & v8tap record -p $!` can find the process before it has loaded V8.
pub(super) const START_UP: Duration = Duration::from_secs(1);

/// What a running process offers.
#[derive(Debug)]
pub struct Inspection {
    /// Its name.
    pub name: String,
    /// Its V8.
    pub runtime: Rc<Runtime>,
    /// The files in which it lists its code.
    pub sources: Vec<SourceKind>,
    /// Whether it lists its code in a log.
    pub has_log: bool,
    /// If its heap cannot be read, why, and what follows from that.
    pub no_heap: Option<String>,
}

/// Looks at the process `pid`, without sampling it.
pub fn inspect(pid: u32) -> Result<Inspection> {
    let process = find(pid)?;
    let (mut target, runtime) = open(&process, &mut Shared::default(), START_UP)?;
    target.find_sources(false);
    target.code.borrow().jit.borrow_mut().catch_up(u64::MAX, &mut Counters::default());
    let sources = target.own_sources();
    let no_heap =
        target.search.no_heap.as_ref().map(|reason| {
            format!("{reason}. {}", without_heap(&runtime, &sources, target.has_log()))
        });
    Ok(Inspection { name: process.name(), runtime, sources, has_log: target.has_log(), no_heap })
}

/// Finds the process `pid`, and checks that it may be read.
pub fn find(pid: u32) -> Result<Rc<Process>> {
    let process = Process::open(pid).map_err(|error| {
        let status = procfs::process::Process::new(pid as i32).and_then(|thread| thread.status());
        match status.map(|status| status.tgid as u32) {
            Ok(process) if process != pid => anyhow!("{pid} is a thread: pass its process, -p {process}"),
            Err(procfs::ProcError::NotFound(_)) => {
                anyhow!("there is no process {pid}; `pgrep -a node` lists node's, and a container's have other numbers outside it")
            }
            _ if error.kind() == ErrorKind::Unsupported => anyhow!("this kernel is too old: v8tap needs Linux 5.6 or later, and 5.17 for eBPF"),
            _ => anyhow!(error).context(format!("cannot open process {pid}")),
        }
    })?;
    match process.root() {
        Ok(_) => Ok(Rc::new(process)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("may not read process {pid}: {MISSING_PTRACE}")
        }
        Err(_) => bail!("process {pid} has exited"),
    }
}

/// Reads what `process` has mapped, and checks that V8 is part of it by the time that it is so `old`.
pub(super) fn open(
    process: &Rc<Process>,
    shared: &mut Shared,
    old: Duration,
) -> Result<(Target, Rc<Runtime>)> {
    let pid = process.pid;
    loop {
        let mut target = Target::new(pid, Some(process.clone()), 0, None);
        target.polls_mappings = true;
        target.read_mappings(shared);
        if let Some(runtime) = target.runtime() {
            return Ok((target, runtime));
        }
        if process.age() >= old {
            bail!(
                "process {pid} ({}) does not run V8; if it starts node, pass that child's pid (`pgrep -P {pid}`), \
                 or start it under `v8tap record -- COMMAND`",
                printable(&process.name())
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
