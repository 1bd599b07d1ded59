//! The command of `record -- COMMAND`.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{self, Gid, Uid, User};
use rustix::process::{Pid, Resource, Rlimit, Signal, getpgrp, kill_process, setrlimit};
use tokio::process::{Child, Command};

use crate::output::SudoCaller;

/// The variables that a command gets in place of the agent's.
pub(super) type Environment = std::collections::BTreeMap<&'static str, OsString>;

/// A variable that takes flags to a runtime, through `npm start` too.
pub(super) struct Variable {
    pub name: &'static str,
    separator: &'static str,
}

impl Variable {
    pub const NODE: Self = Self { name: "NODE_OPTIONS", separator: " " };
    pub const DENO: Self = Self { name: "DENO_V8_FLAGS", separator: "," };

    /// Adds `flag` after the user's own.
    pub fn add(&self, environment: &mut Environment, flag: &str) {
        let value = environment
            .entry(self.name)
            .or_insert_with(|| std::env::var_os(self.name).unwrap_or_default());
        value.extend(
            [if value.is_empty() { "" } else { self.separator }, flag].map(std::ffi::OsStr::new),
        );
    }
}

/// Starts `arguments` with more `environment`, this limit on open files and, under sudo, as the user who called it.
pub(super) fn spawn(
    arguments: &[OsString],
    environment: Environment,
    open_files: Rlimit,
) -> Result<Child> {
    let (program, arguments) = arguments.split_first().context("there is no command")?;
    let mut command = Command::new(program);
    command.args(arguments).envs(environment);
    let caller =
        SudoCaller::find().map(|caller| become_caller(&mut command, caller)).transpose()?;
    let prepare = move || {
        setrlimit(Resource::Nofile, open_files)?;
        if let Some((user, group, groups)) = &caller {
            unistd::setgroups(groups)?;
            unistd::setgid(*group)?;
            unistd::setuid(*user)?;
        }
        Ok(())
    };
    // SAFETY: between the fork and the exec, `prepare` only makes system calls.
    unsafe { command.pre_exec(prepare) };
    command.spawn().map_err(|error| {
        let not_on_path = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) && SudoCaller::find().is_some();
        let hint = if not_on_path { " (sudo has a PATH of its own: give the full path, or use `sudo env PATH=\"$PATH\" v8tap ...`)" } else { "" };
        anyhow!("cannot run {}: {error}{hint}", program.display())
    })
}

/// Gives `command` the caller's environment, and returns the ids for it to take.
fn become_caller(command: &mut Command, caller: SudoCaller) -> Result<(Uid, Gid, Vec<Gid>)> {
    let (uid, gid) = (Uid::from_raw(caller.uid), Gid::from_raw(caller.gid));
    for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND", "SUDO_HOME"] {
        command.env_remove(variable);
    }
    let Some(user) = User::from_uid(uid)? else {
        return Ok((uid, gid, vec![gid]));
    };
    command
        .env("HOME", &user.dir)
        .env("USER", &user.name)
        .env("LOGNAME", &user.name)
        .env("SHELL", &user.shell);
    Ok((uid, gid, unistd::getgrouplist(&CString::new(user.name)?, gid)?))
}

/// Passes on a signal that v8tap got, unless it is a Ctrl-C, which the terminal sends to both.
pub(super) fn pass_on(child: &Child, signal: Signal) {
    let in_foreground = || {
        File::open("/dev/tty")
            .is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
    };
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32))
        && !(signal == Signal::INT && in_foreground())
    {
        let _ = kill_process(pid, signal);
    }
}

/// The status as a shell reports it.
pub(super) fn exit_code(status: ExitStatus) -> u8 {
    status.code().or_else(|| status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
