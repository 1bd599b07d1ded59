//! `cargo xtask test`: lints, then the unit and end-to-end tests on this machine.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::install::{apt, runtimes};
use crate::{ebpf, lint, privilege, workspace};

/// The programs that the tests run, and their Debian packages.
const TOOLS: &[(&str, &str)] = &[
    ("cc", "build-essential"),
    ("objcopy", "binutils"),
    ("strip", "binutils"),
    ("readelf", "binutils"),
    ("chromium", "chromium"),
    ("sudo", "sudo"),
    ("unshare", "util-linux"),
    ("setpriv", "util-linux"),
    ("script", "bsdutils"),
    ("tmux", "tmux"),
    ("openssl", "openssl"),
];

/// The end-to-end tests count samples of real runtimes, so one can fail by chance. So many get a second run.
const MAX_REPEATED: usize = 3;
/// What a test says when a frame has a wrong name. That is rare, and never chance.
const WRONG_NAME: &str = "wrong name:";

/// The options of `cargo xtask test`.
#[derive(clap::Args)]
pub struct Options {
    /// Go straight to the tests, without the lints and the check of the eBPF objects
    #[arg(long)]
    no_lint: bool,
    /// Filters and other arguments for the test harness
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    harness_args: Vec<String>,
}

/// Installs what the tests need and runs them.
pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    apt::require(sh, TOOLS)?;
    let runtimes = runtimes::all(sh)?;
    if !options.no_lint {
        lint::run(sh)?;
        ebpf::check(sh)?;
    }

    let cargo = || {
        let mut cargo = cmd!(sh, "cargo test --release --no-fail-fast -p v8tap -p v8tap-common");
        if !privilege::is_root() {
            // Only the tests become root, so the build's files stay the user's.
            let runner = "target.'cfg(unix)'.runner = ['sudo', '--preserve-env']";
            cargo = cargo.args(["--config", runner]);
        }
        // One at a time, as the end-to-end tests measure shares of the CPU.
        cargo.args(["--", "--test-threads=1", "--color=never"]).env("V8TAP_RUNTIMES", &runtimes)
    };
    let (status, lines) = workspace::run_echoing(cargo().args(&options.harness_args))?;
    if status.success() {
        return Ok(());
    }
    let failed: Vec<_> = lines
        .iter()
        .filter_map(|line| line.strip_prefix("test ")?.strip_suffix(" ... FAILED"))
        .collect();
    let ran_to_its_end = lines.iter().any(|line| line.starts_with("test result: FAILED"));
    let has_wrong_name = lines.iter().any(|line| line.contains(WRONG_NAME));
    ensure!(
        ran_to_its_end && (1..=MAX_REPEATED).contains(&failed.len()) && !has_wrong_name,
        "the tests failed"
    );
    cargo().arg("--exact").args(&failed).run()?;
    eprintln!("warning: these failed once, and passed when repeated: {}", failed.join(", "));
    Ok(())
}
