//! Recording and reading programs that v8tap has not been tuned to, and crowds.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use super::figures::print_table;
use super::process::Process;
use super::profiler::{complete_percent, named_percent, number, summary_of};
use super::recorder::{self, V8TAP_FILE};
use super::target::{Target, Workload};
use super::{Tools, commands, descriptors};

/// A program of `wide.js`, how many processes run it, and for how many seconds they are recorded.
const CASES: [(&str, usize, u64); 7] = [
    ("bundler", 1, 1),
    ("bundler", 1, 60),
    ("linter", 1, 60),
    ("renderer", 1, 60),
    ("renderer", 100, 20),
    ("threads", 1, 20),
    ("functions", 1, 20),
];
/// So many minutes at 997 Hz have the samples of a day at the daemon's 99 Hz.
const MINUTES_IN_A_DAY: usize = 143;
const HEADER_BYTES: usize = 12;

/// Measures and prints each case.
pub fn measure(tools: &Tools) -> Result<()> {
    let (mut recordings, mut readings) = (Vec::new(), Vec::new());
    for (program, processes, seconds) in CASES {
        let case = format!("{processes} × {program}, {seconds} s");
        eprintln!("{case}");
        let start = |_| {
            Target::start(tools, Workload::Wide, 0, |node| {
                node.env("PROGRAM", program).env("NODE_ENV", "production")
            })
        };
        let mut targets = (0..processes).map(start).collect::<Result<Vec<_>>>()?;
        let others: Vec<_> =
            targets[1..].iter().map(|target| format!("-p{}", target.pid())).collect();
        let v8tap = recorder::attach_v8tap(
            tools,
            &targets[0],
            &others.iter().map(String::as_str).collect::<Vec<_>>(),
        )?;
        targets.iter_mut().try_for_each(Target::go)?;
        sleep(Duration::from_secs(seconds));
        targets.iter().flat_map(Target::processes).try_for_each(Process::pause)?;
        let (map_bytes, usage) =
            (descriptors::unmapped_map_bytes(v8tap.pid())?, recorder::stop(v8tap)?);
        let sh = &targets[0].sh;
        let summary = summary_of(sh, tools, V8TAP_FILE)?;
        recordings.push([
            case.clone(),
            format!("{:.2}", usage.cpu.as_secs_f64()),
            format!("{:.0}", (usage.peak_bytes as f64 + map_bytes) / 1e6),
            format!("{:.2}", complete_percent(&summary)?),
            format!("{:.2}", named_percent(&summary)?),
            summary["lost"].to_string(),
        ]);
        let mut read = |case: String, file: &str| {
            let timed = commands::time(tools, sh, file)?;
            let slowest = timed
                .iter()
                .max_by(|a, b| a.seconds.total_cmp(&b.seconds))
                .context("no command")?;
            let ([_, seconds, megabytes], [command, most_seconds, most_megabytes]) =
                (timed[0].cells(), slowest.cells());
            let samples = number(&summary_of(sh, tools, file)?, "samples")?.to_string();
            readings.push([
                case,
                samples,
                seconds,
                megabytes,
                command,
                most_seconds,
                most_megabytes,
            ]);
            anyhow::Ok(())
        };
        read(case, V8TAP_FILE)?;
        if (program, seconds) == ("linter", 60) {
            let minute = sh.read_binary_file(V8TAP_FILE)?;
            let (header, segments) = minute.split_at(HEADER_BYTES);
            sh.write_file("day.v8tap", [header, &segments.repeat(MINUTES_IN_A_DAY)].concat())?;
            read(format!("{program}, a day"), "day.v8tap")?;
        }
    }
    print_table(
        [
            "Recording",
            "Own CPU (s)",
            "Peak memory (MB)",
            "Complete stacks (%)",
            "JS frames named (%)",
            "Lost",
        ],
        recordings,
    );
    print_table(
        ["Reading", "Samples", "Summary (s)", "MB", "The slowest command", "Seconds", "MB"],
        readings,
    );
    Ok(())
}
