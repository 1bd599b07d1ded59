//! Debian's packages, unpacked rather than installed.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt, cache};
use crate::privilege;

/// Debian 12, whose kernel is Linux 6.1 and whose node is 18.
pub const BOOKWORM: &str = "bookworm";
/// Debian 13, whose musl is as new as Alpine's.
pub const TRIXIE: &str = "trixie";

/// A root file system of `packages` and what they depend on, in the cache's folder `name`.
/// mmdebstrap finds Debian's archive from any host, where the host's own apt sources may be another
/// release's or Ubuntu's.
pub fn tree(
    sh: &Shell,
    name: &str,
    suite: &str,
    architecture: Option<&str>,
    packages: &str,
) -> Result<PathBuf> {
    let folder = cache::entry(sh, name, &format!("a tree of {packages} from {suite}"), |dir| {
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        apt::require(sh, &[("mmdebstrap", "mmdebstrap"), (keyring, "debian-archive-keyring")])?;
        let mode = if privilege::is_root() { "root" } else { "chrootless" };
        Ok(cmd!(sh, "mmdebstrap --mode={mode} --variant=extract --skip=output/dev")
            .args(architecture.map(|architecture| format!("--arch={architecture}")))
            .args(["--include", packages, suite])
            .arg(dir.join("root"))
            .run()?)
    })?;
    Ok(folder.join("root"))
}
