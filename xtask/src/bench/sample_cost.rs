//! What one sample costs in the kernel, and how soon the first one is taken.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use xshell::cmd;

use super::figures::{Figure, Goal, Scoreboard, print_table};
use super::process::Process;
use super::profiler::{number, summary_of};
use super::recorder::{self, V8TAP_FILE};
use super::target::{Target, Workload};
use super::{Tools, descriptors, timer_floor};

const WARM_UP: Duration = Duration::from_millis(300);
const RECORDING: Duration = Duration::from_secs(3);

struct Round {
    timer_micros: f64,
    program_micros: f64,
    runs_a_sample: f64,
    frames_a_sample: f64,
    seconds_to_first_sample: f64,
}

/// Measures, prints and scores sampling of a process that spins 60 JavaScript frames deep.
pub fn measure(tools: &Tools, rounds: u32, scoreboard: &mut Scoreboard) -> Result<()> {
    let rounds = (1..=rounds)
        .inspect(|round| eprintln!("The cost of a sample, round {round}"))
        .map(|_| run_round(tools))
        .collect::<Result<Vec<_>>>()?;

    let timer = Figure::of(&rounds, |round| round.timer_micros);
    let program = Figure::of(&rounds, |round| round.program_micros);
    let start = Figure::of(&rounds, |round| round.seconds_to_first_sample);
    let rows = [
        ("Bare timer a sample (µs)", &timer),
        ("eBPF a sample (µs)", &program),
        ("Both (µs)", &Figure::of(&rounds, |round| round.timer_micros + round.program_micros)),
        ("eBPF runs a sample", &Figure::of(&rounds, |round| round.runs_a_sample)),
        ("Frames a sample", &Figure::of(&rounds, |round| round.frames_a_sample)),
        ("Start to first sample (s)", &start),
    ]
    .map(|(name, figure)| [name.to_owned(), figure.to_string()]);
    print_table(["60 JS frames deep, no perf flags", "v8tap"], rows);

    scoreboard.add(Goal::ratio("eBPF a sample (µs)".into(), &program, &timer, "bare timer", 0.5));
    scoreboard.add(Goal::at_most("eBPF a sample (µs)".into(), &program, 7.0));
    scoreboard.add(Goal::at_most("Start to first sample (s)".into(), &start, 0.3));
    Ok(())
}

fn run_round(tools: &Tools) -> Result<Round> {
    let timer_micros = timer_floor::micros_a_sample()?;
    let mut target = Target::start(tools, Workload::Deep, 0, |node| {
        node.args(["--no-turbo-inlining", "--no-maglev-inlining"])
    })?;
    target.go()?;
    sleep(WARM_UP);

    // Timing costs a little itself, so it is on only here.
    let _statistics = descriptors::enable_bpf_statistics()?;
    let started = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let v8tap = recorder::attach_v8tap(tools, &target, &[])?;
    sleep(RECORDING);
    target.processes().try_for_each(Process::pause)?;
    let nanos = descriptors::program_total(v8tap.pid(), "run_time_ns")?;
    let runs = descriptors::program_total(v8tap.pid(), "run_cnt")?;
    recorder::stop(v8tap)?;

    let summary = summary_of(&target.sh, tools, V8TAP_FILE)?;
    let samples = number(&summary, "samples")?;
    Ok(Round {
        timer_micros,
        // Not divided by runs: those that find another process on the CPU would flatter it.
        program_micros: nanos / 1e3 / samples,
        runs_a_sample: runs / samples,
        frames_a_sample: number(&summary, "frames")? / samples,
        seconds_to_first_sample: first_sample_nanos(tools, &target)? / 1e9 - started.as_secs_f64(),
    })
}

/// The wall-clock time of the recording's first sample.
fn first_sample_nanos(tools: &Tools, target: &Target) -> Result<f64> {
    let (v8tap, jsonl) = (&tools.v8tap, target.sh.current_dir().join("samples.jsonl"));
    cmd!(target.sh, "{v8tap} export {V8TAP_FILE} --format jsonl -o {jsonl}").read()?;
    let first = BufReader::new(File::open(jsonl)?).lines().next().context("no samples")??;
    number(&serde_json::from_str(&first)?, "time_ns")
}
