//! Formatting, lints and the page's types, with warnings denied.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::ebpf;
use crate::install::{npm, runtimes};

const OXLINT: &str = "oxlint@1.100.0";

/// Checks all the Rust and JavaScript in the checkout.
pub fn run(sh: &Shell) -> Result<()> {
    let deny_warnings = ["--", "-D", "warnings"];
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --workspace --exclude v8tap-ebpf --all-targets")
        .args(deny_warnings)
        .run()?;
    for arch in ebpf::ARCHITECTURES {
        ebpf::cargo(sh, "clippy", arch)?.args(deny_warnings).run()?;
    }

    let node = runtimes::main_node(sh)?;
    let oxlint = npm::project(sh, "oxlint", &[OXLINT])?.join("node_modules/.bin/oxlint");
    cmd!(sh, "{node} {oxlint} --deny-warnings").run()?;
    let tsc = runtimes::packages(sh)?.join("typescript/bin/tsc");
    Ok(cmd!(sh, "{node} {tsc} --project agent/web").run()?)
}
