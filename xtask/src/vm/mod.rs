//! `cargo xtask vm`: the end-to-end tests on arm64 and on an old kernel, under emulation.

mod cross;
mod image;
mod qemu;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::install::apt;
use image::Image;

/// What building and booting the guest needs, and the Debian packages.
const TOOLS: &[(&str, &str)] = &[
    ("qemu-system-aarch64", "qemu-system-arm"),
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.so", "libc6-dev-arm64-cross"),
    ("/usr/aarch64-linux-gnu/lib/libstdc++.so.6", "libstdc++6-arm64-cross"),
    ("cpio", "cpio"),
];

/// The options of `cargo xtask vm`.
#[derive(clap::Args)]
pub struct Options {
    /// Run this shell command in the guest, instead of the tests
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    run: Option<String>,
    /// Put this file in the guest's working folder, /
    #[arg(long, value_name = "FILE")]
    copy: Vec<PathBuf>,
    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    time_limit: u32,
    /// The tests to run
    #[arg(default_value = "every_machine::")]
    filters: Vec<String>,
}

/// Builds the guest, boots it and judges the outcome.
pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    apt::require(sh, TOOLS)?;
    let image = Image::new(sh)?;
    for file in &options.copy {
        let name = file.file_name().context("--copy takes a file")?;
        image.add(&std::path::absolute(file)?, name)?;
    }
    let boot = |command: &str| qemu::boot(sh, &image.pack(command)?, options.time_limit);

    if let Some(command) = &options.run {
        image.add(&cross::v8tap(sh)?, "bin/v8tap")?;
        return boot(command).map(drop);
    }

    let (v8tap, e2e) = cross::v8tap_and_e2e(sh)?;
    image.add(&v8tap, "bin/v8tap")?;
    image.add(&e2e, "bin/e2e")?;
    let filters = shlex::try_join(options.filters.iter().map(String::as_str))?;
    let console = boot(&format!("e2e --test-threads=1 --color=never {filters}"))?;
    ensure!(any_test_passed(&console), "no test matches {filters}");
    Ok(())
}

/// The test harness succeeds when its filter matches nothing, so its count is read too.
fn any_test_passed(console: &[String]) -> bool {
    console
        .iter()
        .filter_map(|line| line.strip_prefix("test result: ok. "))
        .any(|counts| !counts.starts_with("0 passed"))
}
