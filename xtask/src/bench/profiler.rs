//! The profilers under comparison.

use std::fmt;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use super::recorder::{PERF_FILE, V8TAP_FILE};
use super::{RATE, Tools, target};

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    None,
    V8tap,
    Perf,
    CpuProf,
    Datadog,
}

impl Profiler {
    /// Adds what this profiler needs on the target's command line.
    pub fn configure(self, node: Cmd) -> Cmd {
        let interval_micros = (1_000_000 / RATE).to_string();
        match self {
            Self::None | Self::V8tap => node,
            Self::Perf => node.args(["--perf-basic-prof", "--interpreted-frames-native-stack"]),
            Self::CpuProf => node
                .args(["--cpu-prof", "--cpu-prof-name=node.cpuprofile"])
                .args(["--cpu-prof-interval", &interval_micros]),
            Self::Datadog => node
                .arg("--require")
                .arg(target::script("datadog"))
                .env("SAMPLE_INTERVAL_MICROS", interval_micros),
        }
    }

    /// How many samples are in the profile that it left in the shell's folder.
    pub fn samples(self, sh: &Shell, tools: &Tools) -> Result<f64> {
        let read_json = |file| anyhow::Ok(serde_json::from_str::<Value>(&sh.read_file(file)?)?);
        match self {
            Self::None => Ok(0.0),
            Self::V8tap => number(&summary_of(sh, tools, V8TAP_FILE)?, "samples"),
            Self::Perf => {
                let tids = cmd!(sh, "perf script -i {PERF_FILE} --fields tid").read()?;
                Ok(tids.lines().count() as f64)
            }
            Self::CpuProf => {
                let profile = read_json("node.cpuprofile")?;
                Ok(profile["samples"].as_array().context("no samples")?.len() as f64)
            }
            Self::Datadog => number(&read_json("datadog.json")?, "samples"),
        }
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::None => "no profiler",
            Self::V8tap => "v8tap",
            Self::Perf => "perf record -g",
            Self::CpuProf => "--cpu-prof",
            Self::Datadog => "@datadog/pprof",
        })
    }
}

/// The summary of one of v8tap's inputs.
pub fn summary_of(sh: &Shell, tools: &Tools, input: &str) -> Result<Value> {
    let v8tap = &tools.v8tap;
    Ok(serde_json::from_str(&cmd!(sh, "{v8tap} report {input} --json").read()?)?)
}

/// The share of a summary's stacks that reach their roots.
pub fn complete_percent(summary: &Value) -> Result<f64> {
    Ok(100.0 * (1.0 - number(summary, "cut")? / number(summary, "samples")?))
}

/// The share of its JS frames that have names. Every frame without one counts as a JS frame.
pub fn named_percent(summary: &Value) -> Result<f64> {
    Ok(100.0 / (1.0 + number(summary, "unnamed_frames")? / number(summary, "js_frames")?))
}

/// A numeric field that must be there.
pub fn number(object: &Value, field: &str) -> Result<f64> {
    object[field].as_f64().with_context(|| format!("no number `{field}` in {object}"))
}
