//! System packages.

use anyhow::{Result, ensure};
use xshell::Shell;

use super::find_program;
use crate::privilege::as_root;

/// Installs the missing ones among `needs`: pairs of a program (or a file's absolute path) and
/// the Debian package that provides it.
pub fn require(sh: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let mut missing: Vec<_> = needs
        .iter()
        .filter(|(program, _)| find_program(sh, program).is_none())
        .map(|&(_, package)| package)
        .collect();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    install(sh, &missing)
}

/// Installs Debian packages; on another distribution, fails with their names.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    ensure!(
        find_program(sh, "apt-get").is_some(),
        "please install your distribution's equivalent of these Debian packages: {}",
        packages.join(", ")
    );
    let apt_get = || {
        as_root(sh, "env")
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
            .args(["-o", "DPkg::Lock::Timeout=300"])
    };
    apt_get().arg("update").run()?;
    let install = ["install", "--yes", "--no-install-recommends"];
    Ok(apt_get().args(install).args(packages).run()?)
}
