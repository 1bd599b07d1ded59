//! `record --deopts`: tells the command to log its deopts, in a folder that goes when it has ended.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::command::{Environment, Variable};
use crate::output::SudoCaller;
use crate::process::Process;

const FLAGS: [&str; 3] = ["--log-deopt", "--log-code", "--log-source-code"];
fn asks_for_traces(argument: &OsString) -> bool {
    let argument = argument.to_string_lossy().replace('_', "-");
    ["--trace-opt", "--trace-deopt", "--print-"].iter().any(|flag| argument.contains(flag))
}

/// A command that logs its deopts.
pub(super) struct DeoptLog {
    pub arguments: Vec<OsString>,
    logs: TempDir,
    /// V8 also prints each deopt that it logs, and this takes that.
    traces: Option<TempDir>,
}

fn folder(mode: u32) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("v8tap-").tempdir();
    let folder = folder.context("cannot make a folder for the deopt log")?;
    fs::set_permissions(&folder, Permissions::from_mode(mode))?;
    Ok(folder)
}

impl DeoptLog {
    pub fn new(command: &[OsString], environment: &mut Environment) -> Result<Self> {
        let logs = folder(0o700)?;
        if let Some(SudoCaller { uid, gid }) = SudoCaller::find() {
            chown(&logs, Some(uid), Some(gid))?;
        }
        let mut flags = Vec::from(FLAGS.map(String::from));
        flags.push(format!("--logfile={}/v8.log", logs.path().display()));
        let traces = (!command.iter().any(asks_for_traces)).then(|| folder(0o711)).transpose()?;
        if let Some(path) = traces.as_ref().map(|folder| folder.path().join("traces")) {
            // V8 aborts if it cannot open this, also after it has changed its user.
            File::create(&path)?.set_permissions(Permissions::from_mode(0o622))?;
            flags.push("--redirect-code-traces".into());
            flags.push(format!("--redirect-code-traces-to={}", path.display()));
        }

        let (program, mut arguments) = (Path::new(&command[0]), command.to_vec());
        match program.file_name().and_then(|name| name.to_str()) {
            Some("node" | "nodejs" | "d8") => {
                arguments.splice(1..1, flags.into_iter().map(Into::into));
            }
            Some("deno") => flags.iter().for_each(|flag| Variable::DENO.add(environment, flag)),
            _ => bail!(
                "--deopts passes flags to node, deno or d8, and `{}` is none of them. NODE_OPTIONS may not \
                 hold those flags, so give the runtime's own command (`-- node app.js`), or add `{}` to it \
                 yourself and record without --deopts",
                program.display(),
                FLAGS.join(" ")
            ),
        }
        Ok(Self { arguments, logs, traces })
    }

    /// Removes the files. Returns the folder that stays because one of `pids` still needs it.
    pub fn remove(self, pids: &[u32]) -> Option<PathBuf> {
        drop(self.logs);
        let is_needed = |_: &TempDir| pids.iter().any(|&pid| Process::open(pid).is_ok());
        self.traces.filter(is_needed).map(TempDir::keep)
    }
}
