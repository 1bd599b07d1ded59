//! Times every command, view and export on one recording.

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::Tools;
use super::process::Process;

const VIEWS: [&str; 9] =
    ["summary", "flat", "top-down", "bottom-up", "c-entries", "lines", "deopts", "stalls", "prof"];
const FORMATS: [&str; 9] = [
    "jsonl",
    "folded",
    "flamegraph",
    "pprof",
    "cpuprofile",
    "speedscope",
    "firefox",
    "v8-json",
    "otlp",
];

pub struct Timed {
    pub command: String,
    pub seconds: f64,
    pub megabytes: f64,
}

impl Timed {
    pub fn cells(&self) -> [String; 3] {
        [self.command.clone(), format!("{:.2}", self.seconds), format!("{:.0}", self.megabytes)]
    }
}

/// Seconds by the clock, and peak megabytes. What it writes is thrown away.
pub fn cost(command: Cmd) -> Result<(f64, f64)> {
    let start = Instant::now();
    let usage =
        Process::spawn(command, |io| io.stdout(Stdio::null()).stderr(Stdio::null()))?.wait()?;
    Ok((start.elapsed().as_secs_f64(), usage.peak_bytes as f64 / 1e6))
}

/// The summary comes first.
pub fn time(tools: &Tools, sh: &Shell, file: &str) -> Result<Vec<Timed>> {
    let views = VIEWS.map(|view| format!("report --view {view}"));
    let exports = FORMATS.map(|format| format!("export --format {format}"));
    // A builtin's name is never ambiguous.
    let v8tap = &tools.v8tap;
    let flat = cmd!(sh, "{v8tap} report {file} --view flat --min-percent 0.01").read()?;
    let builtin = flat.lines().find_map(|line| line.strip_suffix(" [builtin]")?.rsplit(' ').next());
    let builtin = builtin.context("no builtin was sampled")?;
    let run = |command: String| {
        let words: Vec<_> = command.split(' ').collect();
        let (seconds, megabytes) = cost(sh.cmd(v8tap).args([words[0], file]).args(&words[1..]))?;
        Ok(Timed { command, seconds, megabytes })
    };
    views
        .into_iter()
        .chain(exports)
        .chain([format!("annotate {builtin}"), format!("diff {file}")])
        .map(run)
        .collect()
}
