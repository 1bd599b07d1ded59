//! The profilers that run as processes of their own: v8tap and perf.

use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::Signal;
use xshell::cmd;

use super::process::{Process, Usage, await_line};
use super::target::Target;
use super::{RATE, Tools};

/// The recordings' names in their target's folder.
pub const V8TAP_FILE: &str = "profile.v8tap";
pub const PERF_FILE: &str = "perf.data";

/// Attaches v8tap with more `options`, and returns once it samples.
pub fn attach_v8tap(tools: &Tools, target: &Target, options: &[&str]) -> Result<Process> {
    let (v8tap, pid, rate) = (&tools.v8tap, target.pid().to_string(), RATE.to_string());
    let record = cmd!(target.sh, "{v8tap} record -p {pid} -F {rate} -o {V8TAP_FILE} {options...}");
    let mut v8tap = Process::spawn(record, |io| io.stdout(Stdio::null()).stderr(Stdio::piped()))?;
    await_line(v8tap.child.stderr.as_mut().context("no pipe")?, "Sampling")?;
    Ok(v8tap)
}

/// Attaches perf, and returns once it samples.
pub fn attach_perf(target: &Target) -> Result<Process> {
    let (pid, rate) = (target.pid().to_string(), RATE.to_string());
    let record = cmd!(target.sh, "perf record -g -e cpu-clock -p {pid} -F {rate} -o {PERF_FILE}")
        // Leaves no copy of node in the home folder.
        .arg("--no-buildid-cache")
        // Otherwise perf watches for eBPF programs, and takes a second to stop doing so.
        .arg("--no-bpf-event")
        .args(["--delay=-1", "--control=fd:0,1"]);
    let mut perf = Process::spawn(record, |io| {
        io.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped())
    })?;
    perf.tell("enable")?;
    await_line(perf.child.stdout.as_mut().context("no pipe")?, "ack")
        .context("perf record did not start")?;
    Ok(perf)
}

/// Ends a recording as Ctrl-C does.
pub fn stop(recorder: Process) -> Result<Usage> {
    recorder.signal(Signal::INT)?;
    recorder.wait()
}
