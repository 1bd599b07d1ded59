//! Builds for the arm64 guest.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell};

use crate::install::rust;
use crate::workspace::build_artifact;

/// The release profile, but quicker to link, and unwinding as tests must, so that the binary and
/// the tests share one build of the standard library and of every dependency.
const PROFILE: [&str; 3] = [
    "--config=profile.guest.inherits='release'",
    "--config=profile.guest.lto='off'",
    "--config=profile.guest.panic='unwind'",
];

/// The binary.
pub fn v8tap(sh: &Shell) -> Result<PathBuf> {
    build_artifact(cargo_build(sh)?, "v8tap")
}

/// The binary and the end-to-end tests.
pub fn v8tap_and_e2e(sh: &Shell) -> Result<(PathBuf, PathBuf)> {
    let build = |name| build_artifact(cargo_build(sh)?.arg("--test=e2e"), name);
    Ok((build("v8tap")?, build("e2e")?))
}

/// The binary, as it is released.
pub fn release(sh: &Shell) -> Result<PathBuf> {
    build_artifact(cargo(sh)?.arg("--release"), "v8tap")
}

fn cargo_build(sh: &Shell) -> Result<Cmd<'_>> {
    Ok(cargo(sh)?.args(PROFILE).arg("--profile=guest"))
}

fn cargo(sh: &Shell) -> Result<Cmd<'_>> {
    let target = "aarch64-unknown-linux-gnu";
    Ok(rust::cargo_with_std(sh, "build", target, "std,panic_unwind")?
        .args(["--package=v8tap", "--bin=v8tap"])
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"))
}
