//! `cargo xtask fuzz`: runs the targets of `tests/.fuzz`, from seeds that a real node writes.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::install::{cache, runtimes, rust};
use crate::privilege::as_root;
use crate::workspace;

const TARGETS: [&str; 6] = ["perf_map", "jitdump", "log", "dump", "recording", "heap"];
const SEED_BYTES: usize = 12 << 10;
/// The size of a recording's header and of its first chunk's.
const HEADERS: usize = 12 + 32;

/// The options of `cargo xtask fuzz`.
#[derive(clap::Args)]
pub struct Options {
    /// How long each target runs
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// The targets to run [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
}

/// Fails if a target panics, takes over 10 seconds for one input, or over 2 GB.
pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (node, out) = (runtimes::main_node(sh)?, workspace::root().join("target/fuzz"));
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    // The readers are safe Rust, so no sanitizer is needed; overflows are checked.
    sh.cmd(rust::tool(sh, "cargo-fuzz", "0.13.2")?)
        .args([
            "build",
            "--fuzz-dir=tests/.fuzz",
            "--sanitizer=none",
            "--codegen-units=16",
            "--target",
            &host,
            "--target-dir",
        ])
        .arg(&out)
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .run()?;
    let wanted =
        |target: &&str| options.targets.is_empty() || options.targets.iter().any(|it| it == target);
    let mut failed = Vec::new();
    for target in TARGETS.into_iter().filter(wanted) {
        let corpus = sh.create_dir(cache::root()?.join("fuzz").join(target))?;
        for (index, seed) in seeds(sh, &node, target)?.iter().enumerate() {
            sh.write_file(corpus.join(format!("seed-{index}")), seed)?;
        }
        let ran = as_root(sh, "env")
            .arg(format!("NODE={}", node.display()))
            .arg(out.join(&host).join("release").join(target))
            .args(["-timeout=10", "-rss_limit_mb=2048", "-verbosity=0", "-print_final_stats=1"])
            .arg(format!("-max_total_time={}", options.seconds))
            .arg(format!("-artifact_prefix={}/{target}-", out.display()))
            .arg(corpus)
            .run();
        failed.extend(ran.is_err().then_some(target));
    }
    ensure!(
        failed.is_empty(),
        "the inputs that broke {} are in {}",
        failed.join(", "),
        out.display()
    );
    Ok(())
}

fn seeds(sh: &Shell, node: &Path, target: &str) -> Result<Vec<Vec<u8>>> {
    let flags = match target {
        "perf_map" => "--perf-basic-prof --perf-basic-prof-path=. --logfile=-",
        "jitdump" => "--perf-prof --logfile=-",
        "log" => "--prof --log-deopt --log-source-code",
        "dump" => "--print-opt-code --code-comments",
        "recording" => {
            let fixture = sh.read_binary_file("tests/fixtures/version-1.v8tap")?;
            let mut records = Vec::new();
            // What follows the first chunk is no zstd.
            let _ = zstd::stream::copy_decode(&fixture[HEADERS..], &mut records);
            return Ok(vec![records]);
        }
        _ => return Ok(Vec::new()),
    };
    let (scratch, flags) = (sh.create_temp_dir()?, flags.split(' '));
    let (_in_scratch, script) =
        (sh.push_dir(scratch.path()), workspace::root().join("tests/workloads/deopts.cjs"));
    let printed = cmd!(sh, "{node} --allow-natives-syntax {flags...} {script}").output()?.stdout;
    let whole = sh.read_dir(".")?.first().map_or(Ok(printed), |file| sh.read_binary_file(file))?;
    // Its start has the header, and its end the program's own code.
    let pieces: Vec<_> = whole.chunks(SEED_BYTES).map(Vec::from).collect();
    Ok(pieces.iter().take(2).chain(pieces.iter().rev().take(12)).cloned().collect())
}
