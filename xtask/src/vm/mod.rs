//! `cargo xtask vm`: the end-to-end tests on arm64 and on an old kernel, under emulation.

mod cross;
mod image;
mod qemu;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::install::apt;
use crate::{package, workspace};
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
    /// Try only the package, under systemd
    #[arg(long, conflicts_with_all = ["run", "filters"])]
    systemd: bool,
    /// The tests to run [default: those for every machine, and then the package]
    filters: Vec<String>,
}

/// Builds the guest, boots it and judges the outcome.
pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    apt::require(sh, TOOLS)?;
    if options.systemd {
        return try_package(sh, &cross::v8tap_and_e2e(sh)?.0, options.time_limit);
    }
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
    let usual = options.filters.is_empty().then_some("every_machine::");
    let filters = shlex::try_join(options.filters.iter().map(String::as_str).chain(usual))?;
    let console = boot(&format!("e2e --test-threads=1 --color=never {filters}"))?;
    ensure!(any_test_passed(&console), "no test matches {filters}");
    usual.map_or(Ok(()), |_| try_package(sh, &v8tap, options.time_limit))
}

/// The binary for arm64, as it is released.
pub fn release_for_arm64(sh: &Shell) -> Result<PathBuf> {
    apt::require(sh, &TOOLS[1..3])?;
    cross::release(sh)
}

/// Installs the .deb in a guest with systemd, and does what an operator would.
fn try_package(sh: &Shell, v8tap: &Path, time_limit: u32) -> Result<()> {
    // With the tests' features, this is the build that they have made already.
    let own = workspace::build_artifact(
        cmd!(sh, "cargo build --release -p v8tap -p v8tap-common --bin v8tap --test e2e"),
        "v8tap",
    )?;
    let image = Image::with_systemd(sh)?;
    image.add(&package::build(sh, v8tap, &own, "arm64")?, "v8tap.deb")?;
    for name in ["service.cjs", "common.cjs"] {
        image.add(&Path::new("tests/workloads").join(name), format!("opt/{name}"))?;
    }
    qemu::boot(sh, &image.pack(&sh.read_file("tests/operator.sh")?)?, time_limit).map(drop)
}

/// The test harness succeeds when its filter matches nothing, so its count is read too.
fn any_test_passed(console: &[String]) -> bool {
    console
        .iter()
        .filter_map(|line| line.strip_prefix("test result: ok. "))
        .any(|counts| !counts.starts_with("0 passed"))
}
