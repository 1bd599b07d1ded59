//! `cargo xtask bench`: what v8tap costs, beside `perf record -g`, `--cpu-prof` and @datadog/pprof.

mod commands;
mod daemon_cost;
mod descriptors;
mod figures;
mod log_cost;
mod overhead;
mod process;
mod profiler;
mod recorder;
mod recording_cost;
mod sample_cost;
mod target;
mod timer_floor;
mod view_cost;
mod wide;

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;
use xshell::{Shell, cmd};

use crate::install::{apt, npm, runtimes};
use crate::privilege::as_root;
use crate::workspace;
use figures::Scoreboard;
use target::Workload;

/// Every profiler's sampling rate, in Hz.
const RATE: u32 = 997;

const PACKAGES: &[&str] = &[
    "typescript@5.9.3",
    "rxjs@7.8.2",
    "fastify@5.12.10",
    "@datadog/pprof@5.20.1",
    "rollup@5.2.1",
    "eslint@10.17.0",
    "react@19.3.1",
    "react-dom@19.3.1",
];

/// The options of `cargo xtask bench`.
#[derive(clap::Args)]
pub struct Options {
    /// Run only this workload
    #[arg(long)]
    workload: Option<Workload>,
    /// What to measure; may be a list
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "added,off-cpu,own,sample,daemon,view,logs"
    )]
    only: Vec<Part>,
    /// The length of the soak
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    soak_minutes: u32,
    /// How often each figure is taken; whole recordings are made at most three times
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(2..))]
    rounds: u32,
    /// The CPU time that each fastify server is measured for in a round
    #[arg(long, value_name = "S", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    /// The length of a whole recording of fastify [default: 12 times --seconds]
    #[arg(long, value_name = "S", value_parser = value_parser!(u32).range(1..))]
    recording_seconds: Option<u32>,
}

/// A part of the benchmark.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The CPU time added to the target
    Added,
    /// The same with --off-cpu, on fastify
    OffCpu,
    /// The profiler's own time and memory
    Own,
    /// One sample
    Sample,
    /// The daemon, with ten busy processes
    Daemon,
    /// The page and the commands, on a million samples
    View,
    /// Reading V8's logs
    Logs,
    /// A bundler, a linter, a renderer, 100 processes, 200 threads and a million functions
    Wide,
    /// The daemon, for half an hour, with a thousand short-lived processes
    Soak,
}

/// What [`run`] installed and built, for [`measure`].
#[derive(clap::Args)]
pub struct Tools {
    v8tap: PathBuf,
    node: PathBuf,
    node_modules: PathBuf,
}

/// Installs and builds as the user, then runs [`measure`] as root.
pub fn run(sh: &Shell) -> Result<()> {
    let on_ubuntu = sh.read_file("/etc/os-release")?.contains("ID=ubuntu");
    let perf = if on_ubuntu { "linux-tools-generic" } else { "linux-perf" };
    apt::require(sh, &[("perf", perf), ("wrk", "wrk")])?;
    let node = runtimes::main_node(sh)?;
    let node_modules = npm::project(sh, "bench", PACKAGES)?.join("node_modules");
    let v8tap = workspace::build_v8tap(sh)?;

    // Without sudo's variables, v8tap writes its files as root, like its peers.
    Ok(as_root(sh, "env")
        .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
        .arg(env::current_exe()?)
        .arg("measure")
        .args([v8tap, node, node_modules])
        .args(env::args_os().skip(2))
        .quiet()
        .run()?)
}

/// Takes every figure and prints it, then the ratios and their targets.
pub fn measure(sh: &Shell, tools: &Tools, options: &Options) -> Result<()> {
    warn_if_interrupts_are_free(sh)?;
    let node = &tools.node;
    println!(
        "{}, {} CPUs, node {}, {RATE} Hz. Figures are medians, with the lowest and highest.",
        cmd!(sh, "uname -srm").read()?,
        std::thread::available_parallelism()?,
        cmd!(sh, "{node} --version").read()?,
    );

    let recording_seconds = options.recording_seconds.unwrap_or(12 * options.seconds);
    let mut scoreboard = Scoreboard::default();
    let (board, wants, few_rounds) =
        (&mut scoreboard, |part| options.only.contains(&part), options.rounds.min(3));
    let all = [Workload::Tsc, Workload::Fastify, Workload::FastifySerial];
    for workload in
        all.into_iter().filter(|&workload| options.workload.is_none_or(|only| only == workload))
    {
        if wants(Part::Added) {
            overhead::measure(tools, workload, options.rounds, options.seconds, board)?;
        }
        if wants(Part::OffCpu) && workload != Workload::Tsc {
            overhead::measure_off_cpu(tools, workload, few_rounds, options.seconds)?;
        }
        if wants(Part::Own) && workload != Workload::FastifySerial {
            recording_cost::measure(tools, workload, few_rounds, recording_seconds, board)?;
        }
        if wants(Part::View) && workload != Workload::FastifySerial {
            view_cost::measure(tools, workload, few_rounds, board)?;
        }
    }
    if wants(Part::Sample) {
        sample_cost::measure(tools, options.rounds, board)?;
    }
    if wants(Part::Daemon) {
        daemon_cost::measure(tools, board)?;
    }
    if wants(Part::Logs) {
        log_cost::measure(tools, 2, board)?;
    }
    if wants(Part::Wide) {
        wide::measure(tools)?;
    }
    if wants(Part::Soak) {
        daemon_cost::soak(sh, tools, options.soak_minutes)?;
    }
    scoreboard.print();
    Ok(())
}

/// A kernel that accounts for interrupts apart leaves them out of a process's CPU time.
fn warn_if_interrupts_are_free(sh: &Shell) -> Result<()> {
    const IRQ_COLUMN: usize = 6;
    if sh.read_file("/proc/stat")?.split_whitespace().nth(IRQ_COLUMN) != Some("0") {
        println!(
            "Warning: this kernel does not charge interrupts to processes, so the added CPU of \
             v8tap and perf leaves out their cost a sample."
        );
    }
    Ok(())
}
