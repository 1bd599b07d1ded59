//! The folder, outside the checkout, that keeps downloads and tools.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::Shell;

/// `$XDG_CACHE_HOME/v8tap`, by default `~/.cache/v8tap`.
pub fn root() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("v8tap"))
}

/// The cache's folder `name`, which `fill` fills unless it already holds `contents`.
///
/// `contents` names packages and versions, so a changed pin installs afresh. It is written last,
/// as the mark of a whole install: conda prefixes and Python environments cannot be built
/// elsewhere and renamed.
pub fn entry(
    sh: &Shell,
    name: &str,
    contents: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let root = root()?;
    let dir = root.join(name);
    let locks = sh.create_dir(root.join("locks"))?;
    let lock = File::create(locks.join(name.replace('/', "-")))?;
    lock.lock()?;

    let marker = dir.join(".installed");
    if !fs::read_to_string(&marker).is_ok_and(|installed| installed == contents) {
        eprintln!("Installing {contents} in {}", dir.display());
        sh.remove_path(&dir)?;
        sh.create_dir(&dir)?;
        fill(&dir).with_context(|| format!("could not install {contents}"))?;
        sh.write_file(marker, contents)?;
    }
    Ok(dir)
}
