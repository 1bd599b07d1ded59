//! A node process that runs a workload, driven as `workloads/harness.js` describes.

use std::fmt;
use std::path::PathBuf;
use std::process::{ChildStdout, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Pid;
use xshell::{Cmd, Shell, TempDir, cmd};

use super::Tools;
use super::process::{Process, await_line, readable_within};
use crate::workspace;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// The TypeScript compiler checking rxjs
    Tsc,
    /// A fastify server that wrk keeps busy, over 32 connections
    Fastify,
    /// The same over one connection, so that it waits between requests
    FastifySerial,
    #[value(skip)]
    Deep,
    #[value(skip)]
    Wide,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Tsc => "tsc",
            Self::Fastify => "fastify",
            Self::FastifySerial => "fastify, one connection",
            Self::Deep => "deep",
            Self::Wide => "wide",
        })
    }
}

/// The path of `workloads/NAME.js`.
pub fn script(name: impl fmt::Display) -> PathBuf {
    workspace::root().join(format!("xtask/workloads/{name}.js"))
}

/// A workload's node process and, for a server, its load.
pub struct Target {
    /// Works in a scratch folder, which takes V8's logs and the profiles.
    pub sh: Shell,
    /// How long the work may take by the clock, pauses included.
    pub time_limit: Duration,
    node: Option<Process>,
    load: Option<Process>,
    pid: Pid,
    port: String,
    connections: &'static str,
    output: ChildStdout,
    _scratch: TempDir,
}

impl Target {
    /// Starts node, with the flags that `configure` adds, and waits until it is ready to work.
    /// A server is measured for `seconds` of CPU time.
    pub fn start(
        tools: &Tools,
        workload: Workload,
        seconds: u32,
        configure: impl FnOnce(Cmd) -> Cmd,
    ) -> Result<Self> {
        let sh = Shell::new()?;
        let scratch = sh.create_temp_dir()?;
        sh.change_dir(scratch.path());
        let serial = workload == Workload::FastifySerial;
        let command = configure(sh.cmd(&tools.node))
            .arg(script(if serial { Workload::Fastify } else { workload }))
            .arg(seconds.to_string())
            .env("NODE_PATH", &tools.node_modules);
        let mut node =
            Process::spawn(command, |io| io.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let mut output = node.child.stdout.take().context("no pipe")?;
        let port = await_line(&mut output, "ready ")?;
        Ok(Self {
            sh,
            time_limit: Duration::from_secs(300 + 20 * u64::from(seconds)),
            pid: node.pid(),
            node: Some(node),
            load: None,
            port,
            connections: if serial { "-c1" } else { "-c32" },
            output,
            _scratch: scratch,
        })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn perf_map(&self) -> PathBuf {
        format!("/tmp/perf-{}.map", self.pid).into()
    }

    /// Starts the work.
    pub fn go(&mut self) -> Result<()> {
        if !self.port.is_empty() {
            let (port, seconds) = (&self.port, self.time_limit.as_secs().to_string());
            let connections = self.connections;
            let wrk = cmd!(self.sh, "wrk -t1 {connections} -d{seconds} http://127.0.0.1:{port}/");
            self.load = Some(Process::spawn(wrk, |io| io.stdout(Stdio::null()))?);
        }
        self.node.as_mut().context("node has exited")?.tell("go")
    }

    /// Does all the work, and returns the CPU time for a unit of it in microseconds.
    pub fn work(&mut self) -> Result<f64> {
        self.go()?;
        self.result_within(self.time_limit)?.context("the workload did not finish in time")
    }

    /// The CPU time for a unit of work in microseconds, if the work ends within `limit`.
    pub fn result_within(&mut self, limit: Duration) -> Result<Option<f64>> {
        if !readable_within(&self.output, limit)? {
            return Ok(None);
        }
        self.load = None;
        Ok(Some(await_line(&mut self.output, "")?.parse()?))
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.load.iter().chain(&self.node)
    }

    /// Lets node exit, which is when the profilers inside it write their files.
    pub fn exit(&mut self) -> Result<()> {
        let mut node = self.node.take().context("node has exited")?;
        drop(node.child.stdin.take());
        node.wait().map(drop)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        (self.load, self.node) = (None, None);
        // There is none unless node ran with a perf flag.
        _ = std::fs::remove_file(self.perf_map());
    }
}
