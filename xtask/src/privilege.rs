//! Running things as root.

use std::ffi::OsStr;

use xshell::{Cmd, Shell};

/// Whether this process is root already.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs `program` as root, through sudo if need be.
pub fn as_root(sh: &Shell, program: impl AsRef<OsStr>) -> Cmd<'_> {
    if is_root() { sh.cmd(program.as_ref()) } else { sh.cmd("sudo").arg(program) }
}
