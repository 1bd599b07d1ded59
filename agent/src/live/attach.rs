//! Opens a running process as a target, or says why it cannot be one.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::target::{Files, Target};
use crate::process::Process;
use crate::profile::printable;
use crate::sampler::MISSING_PTRACE;

/// `node app.js & v8tap record -p $!` can find the process before it has loaded V8.
const START_UP: Duration = Duration::from_secs(1);

/// Finds the process `pid`.
pub(super) fn find(pid: u32) -> Result<Process> {
    Process::open(pid).map_err(|error| {
        let status = procfs::process::Process::new(pid as i32).and_then(|thread| thread.status());
        match status.map(|status| status.tgid as u32) {
            Ok(process) if process != pid => anyhow!("{pid} is a thread: pass its process, -p {process}"),
            Err(procfs::ProcError::NotFound(_)) => {
                anyhow!("there is no process {pid}; `pgrep -a node` lists node's, and a container's have other numbers outside it")
            }
            _ => anyhow!(error).context(format!("cannot open process {pid}")),
        }
    })
}

/// Reads what `process` has mapped, and checks that V8 is part of it.
pub(super) fn inspect(process: Process, files: &mut Files) -> Result<Target> {
    let pid = process.pid;
    if let Err(error) = process.memory() {
        if error.kind() == ErrorKind::PermissionDenied {
            bail!("may not read process {pid}: {MISSING_PTRACE}");
        }
        bail!("process {pid} has exited, or is one of the kernel's own");
    }
    let mut target = Target::new(pid, Some(process), 0, None);
    loop {
        target.read_mappings(files);
        let process = target.process.take().context("the process was just set")?;
        if target.runs_v8() {
            target.process = Some(process);
            return Ok(target);
        }
        if process.age() > START_UP {
            let name = process.name();
            bail!(
                "process {pid} ({}) does not run V8; if it starts node, pass that child's pid (`pgrep -P {pid}`), \
                 or start it under `v8tap record -- COMMAND`",
                printable(&name)
            );
        }
        std::thread::sleep(Duration::from_millis(10));
        target = Target::new(pid, Some(process), 0, None);
    }
}
