//! Fetches what the tasks need, on first use.

pub mod apt;
pub mod cache;
pub mod conda;
pub mod debian;
pub mod npm;
pub mod pip;
pub mod runtimes;
pub mod rust;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{PushEnv, Shell};

/// Where `program` is on the shell's `PATH`.
pub fn find_program(sh: &Shell, program: &str) -> Option<PathBuf> {
    env::split_paths(&sh.var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// Puts `dir` first on the shell's `PATH` until the result is dropped.
pub fn push_path<'a>(sh: &'a Shell, dir: &Path) -> Result<PushEnv<'a>> {
    let rest = sh.var_os("PATH").unwrap_or_default();
    let dirs = std::iter::once(dir.to_owned()).chain(env::split_paths(&rest));
    Ok(sh.push_env("PATH", env::join_paths(dirs)?))
}
