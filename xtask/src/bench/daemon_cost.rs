//! What the daemon uses with ten busy processes, and whether that stays flat.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Pid;
use xshell::{Cmd, Shell, cmd};

use super::figures::{Figure, Goal, Scoreboard, print_table};
use super::process::{Process, await_line};
use super::profiler::{named_percent, summary_of};
use super::target::{Target, Workload, script};
use super::{Tools, descriptors, recorder, timer_floor};

const PROCESSES: usize = 10;
const WARM_UP: Duration = Duration::from_secs(20);
const MEASURED: Duration = Duration::from_secs(30);
const SHORT_LIVED: u32 = 1000;
const READINGS: u32 = 10;

fn start_daemon(command: Cmd) -> Result<Process> {
    let mut daemon = Process::spawn(command, |io| io.stderr(Stdio::piped()))?;
    let mut log = daemon.child.stderr.take().context("no pipe")?;
    await_line(&mut log, "Ready")?;
    std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
    Ok(daemon)
}

/// The first number of a line of a process's status.
fn status(pid: Pid, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(line.context("no such field")?.parse()?)
}

/// The CPU time of all its threads.
fn cpu_nanoseconds(pid: Pid) -> Result<f64> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| -> Result<f64> {
        let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(figures.split(' ').next().unwrap_or_default().parse()?)
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}

/// Measures, prints and scores the daemon at its defaults.
pub fn measure(tools: &Tools, scoreboard: &mut Scoreboard) -> Result<()> {
    let mut rows = Vec::new();
    for workload in [Workload::Fastify, Workload::Tsc] {
        eprintln!("The daemon, with ten of {workload}");
        let timer_nanoseconds = timer_floor::micros_a_sample()? * 1e3;
        let mut targets = (0..PROCESSES)
            .map(|_| Target::start(tools, workload, 1000, |node| node.env("AGAIN", "1")))
            .collect::<Result<Vec<_>>>()?;
        targets.iter_mut().try_for_each(Target::go)?;
        let pids =
            targets.iter().map(|target| target.pid().to_string()).collect::<Vec<_>>().join(",");
        let (sh, v8tap, _statistics) =
            (&targets[0].sh, &tools.v8tap, descriptors::enable_bpf_statistics()?);
        let daemon = start_daemon(cmd!(sh, "{v8tap} daemon --dir history -p {pids}"))?;
        let read = || -> Result<[f64; 2]> {
            let in_kernel = descriptors::program_total(daemon.pid(), "run_time_ns")?;
            Ok([
                cpu_nanoseconds(daemon.pid())?,
                in_kernel
                    + descriptors::program_total(daemon.pid(), "run_cnt")? * timer_nanoseconds,
            ])
        };
        sleep(WARM_UP);
        let (before, start) = (read()?, Instant::now());
        sleep(MEASURED);
        let (after, machine) = (
            read()?,
            start.elapsed().as_nanos() as f64 * std::thread::available_parallelism()?.get() as f64,
        );
        let [own, in_kernel] = [0, 1].map(|part| 100.0 * (after[part] - before[part]) / machine);
        let megabytes = (status(daemon.pid(), "VmHWM:")? * 1024.0
            + descriptors::unmapped_map_bytes(daemon.pid())?)
            / 1e6;
        recorder::stop(daemon)?;
        let named = named_percent(&summary_of(sh, tools, "history")?)?;

        rows.push([
            workload.to_string(),
            format!("{own:.2}"),
            format!("{in_kernel:.2}"),
            format!("{megabytes:.0}"),
            format!("{named:.2}"),
        ]);
        for (name, value, limit) in [
            ("share of the machine (%)", own + in_kernel, 0.5),
            ("peak memory (MB)", megabytes, 60.0),
        ] {
            scoreboard.add(Goal::at_most(
                format!("Daemon, ten of {workload}: {name}"),
                &Figure::from_iter([value]),
                limit,
            ));
        }
    }
    print_table(
        [
            "Daemon, ten processes",
            "Own CPU, % of the machine",
            "Timers and eBPF, %",
            "Peak memory (MB)",
            "JS frames named (%)",
        ],
        rows,
    );
    Ok(())
}

/// A control group of the benchmark's own.
struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Prints what the daemon holds, now and then, while code churns and processes come and go.
pub fn soak(sh: &Shell, tools: &Tools, minutes: u32) -> Result<()> {
    let roots = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
    let root = roots
        .into_iter()
        .find(|root| root.join("cgroup.procs").exists())
        .context("there is no unified cgroup hierarchy")?;
    let (cgroup, scratch) = (
        Cgroup(sh.create_dir(root.join(format!("v8tap-soak-{}", std::process::id())))?),
        sh.create_temp_dir()?,
    );
    let (v8tap, node, folder, history, churn) =
        (&tools.v8tap, &tools.node, &cgroup.0, scratch.path(), script("churn"));
    let daemon = start_daemon(cmd!(sh, "{v8tap} daemon --dir {history} --cgroup {folder}"))?;
    let start_node = |seconds: &str| {
        let process = Process::spawn(cmd!(sh, "{node} {churn} {seconds}"), |io: &mut Command| io)?;
        fs::write(folder.join("cgroup.procs"), process.pid().to_string())
            .map(|()| process)
            .context("cannot move a process")
    };
    let (_lasting, start, mut rows) = (start_node("1e9")?, Instant::now(), Vec::new());
    let step = Duration::from_mins(minutes.into()) / SHORT_LIVED;
    for started in 1..=SHORT_LIVED {
        start_node(&(step.as_secs_f64() / 2.0).to_string())?.wait()?;
        sleep((step * started).saturating_sub(start.elapsed()));
        if started % (SHORT_LIVED / READINGS) == 0 {
            let figures = [
                start.elapsed().as_secs_f64() / 60.0,
                started.into(),
                status(daemon.pid(), "VmRSS:")? * 1024.0 / 1e6,
                fs::read_dir(format!("/proc/{}/fd", daemon.pid()))?.count() as f64,
                descriptors::map_bytes(daemon.pid())? / 1e6,
                descriptors::entries_by_pid(daemon.pid())? as f64,
            ];
            rows.push(figures.map(|figure| format!("{figure:.0}")));
            eprintln!("{}", rows[rows.len() - 1].join(" "));
        }
    }
    recorder::stop(daemon)?;
    print_table(
        [
            "Minutes",
            "Processes so far",
            "Memory (MB)",
            "Descriptors",
            "BPF maps (MB)",
            "Their entries for processes",
        ],
        rows,
    );
    let summary = summary_of(sh, tools, &history.to_string_lossy())?;
    let pids: std::collections::BTreeSet<_> = summary["threads"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|thread| thread["pid"].as_u64())
        .collect();
    println!("The history has {} samples, of {} processes.", summary["samples"], pids.len());
    Ok(())
}
