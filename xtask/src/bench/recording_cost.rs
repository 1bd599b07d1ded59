//! What v8tap and perf themselves use, from attaching to a printed report, with nothing paused.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;
use xshell::cmd;

use super::figures::{Figure, Goal, Scoreboard, print_table};
use super::process::Process;
use super::profiler::{Profiler, complete_percent, named_percent, number, summary_of};
use super::recorder::{self, PERF_FILE, V8TAP_FILE};
use super::target::{Target, Workload};
use super::{Tools, descriptors};

const MEGABYTE: f64 = 1e6;

struct Cost {
    cpu_seconds: f64,
    peak_megabytes: f64,
    seconds_to_report: f64,
    bytes_a_sample: f64,
}

/// Measures, prints and scores whole recordings of one workload.
pub fn measure(
    tools: &Tools,
    workload: Workload,
    rounds: u32,
    seconds: u32,
    scoreboard: &mut Scoreboard,
) -> Result<()> {
    let (mut ours, mut perfs, mut summaries) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=rounds {
        eprintln!("{workload}: whole recordings, round {round}");
        let start = |profiler: Profiler| {
            Target::start(tools, workload, seconds, |node| profiler.configure(node))
        };
        let (cost, summary) = record_with_v8tap(tools, start(Profiler::V8tap)?)?;
        ours.push(cost);
        summaries.push(summary);
        perfs.push(record_with_perf(tools, start(Profiler::Perf)?)?);
    }

    let is_server = workload == Workload::Fastify;
    let label = if is_server { format!("{seconds} s of {workload}") } else { workload.to_string() };
    let mut rows = Vec::new();
    let mut compare = |name: &str, value: fn(&Cost) -> f64, limit: Option<f64>| {
        let (ours, perfs) = (Figure::of(&ours, value), Figure::of(&perfs, value));
        rows.push([name.to_owned(), ours.to_string(), perfs.to_string()]);
        if let Some(limit) = limit {
            scoreboard.add(Goal::ratio(format!("{name}, {label}"), &ours, &perfs, "perf", limit));
        }
    };
    compare("Own CPU to a report (s)", |cost| cost.cpu_seconds, Some(0.5));
    compare("Peak memory (MB)", |cost| cost.peak_megabytes, Some(0.5));
    compare("End of recording to a report (s)", |cost| cost.seconds_to_report, Some(0.2));
    compare("Bytes a sample", |cost| cost.bytes_a_sample, is_server.then_some(0.1));

    let figure = |value: &dyn Fn(&Value) -> Result<f64>| {
        summaries.iter().map(value).collect::<Result<Figure>>()
    };
    let (complete, named) = (figure(&complete_percent)?, figure(&named_percent)?);
    let lost = figure(&|summary| number(summary, "lost"))?;
    for (name, text) in [
        ("Complete stacks (%)", format!("{complete:.2}")),
        ("JS frames named (%)", format!("{named:.3}")),
        ("Lost samples", format!("{lost:.0}")),
    ] {
        rows.push([name.to_owned(), text, "not measured".to_owned()]);
    }
    scoreboard.add(Goal::at_least(format!("Complete stacks (%), {label}"), &complete, 99.5));
    scoreboard.add(Goal::at_least(format!("JS frames named (%), {label}"), &named, 99.9));
    print_table([&format!("{label}, recorded whole"), "v8tap", "perf record, perf report"], rows);
    Ok(())
}

fn record_with_v8tap(tools: &Tools, mut target: Target) -> Result<(Cost, Value)> {
    let v8tap = recorder::attach_v8tap(tools, &target, &[])?;
    target.work()?;
    let map_bytes = descriptors::unmapped_map_bytes(v8tap.pid())?;
    let end = Instant::now();
    let usage = recorder::stop(v8tap)?;
    let seconds_to_report = end.elapsed().as_secs_f64();

    let summary = summary_of(&target.sh, tools, V8TAP_FILE)?;
    let cost = Cost {
        cpu_seconds: usage.cpu.as_secs_f64(),
        peak_megabytes: (usage.peak_bytes as f64 + map_bytes) / MEGABYTE,
        seconds_to_report,
        bytes_a_sample: file_bytes(&target, V8TAP_FILE)? / number(&summary, "samples")?,
    };
    Ok((cost, summary))
}

fn record_with_perf(tools: &Tools, mut target: Target) -> Result<Cost> {
    let perf = recorder::attach_perf(&target)?;
    target.work()?;
    let end = Instant::now();
    let record = recorder::stop(perf)?;
    // A flat list of the hottest functions: perf's cheapest report, and the nearest to v8tap's.
    let report = cmd!(target.sh, "perf report -i {PERF_FILE} --stdio --no-children -g none");
    let report = Process::spawn(report, |io| io.stdout(Stdio::null()))?.wait()?;
    let seconds_to_report = end.elapsed().as_secs_f64();

    // perf cannot name JavaScript without the map, where v8tap's file stands alone.
    let bytes = file_bytes(&target, PERF_FILE)? + file_bytes(&target, target.perf_map())?;
    Ok(Cost {
        cpu_seconds: (record.cpu + report.cpu).as_secs_f64(),
        peak_megabytes: record.peak_bytes.max(report.peak_bytes) as f64 / MEGABYTE,
        seconds_to_report,
        bytes_a_sample: bytes / Profiler::Perf.samples(&target.sh, tools)?,
    })
}

fn file_bytes(target: &Target, file: impl AsRef<Path>) -> Result<f64> {
    Ok(fs::metadata(target.sh.current_dir().join(file))?.len() as f64)
}
