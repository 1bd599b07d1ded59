//! How soon the page gets its answers, and each command its result, from a million samples.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use super::figures::{Figure, Goal, Scoreboard, print_table};
use super::process::{Process, await_line};
use super::profiler::{number, summary_of};
use super::recorder::V8TAP_FILE;
use super::target::{Target, Workload};
use super::{Tools, commands, recorder};

const SAMPLES: f64 = 1e6;
const RATE: &str = "20000";

/// The answer to one of the page's requests, and the seconds until its last byte.
fn ask(link: &str, request: &str) -> Result<(Value, f64)> {
    let (start, (address, path)) = (Instant::now(), link.split_once('/').context("no token")?);
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.write_all(
        format!(
            "GET /{path}api/{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n"
        )
        .as_bytes(),
    )?;
    stream.read_to_string(&mut answer)?;
    let seconds = start.elapsed().as_secs_f64();
    Ok((serde_json::from_str(answer.split_once("\r\n\r\n").context("no body")?.1)?, seconds))
}

/// Measures, prints and scores the readers of a large recording.
pub fn measure(
    tools: &Tools,
    workload: Workload,
    rounds: u32,
    scoreboard: &mut Scoreboard,
) -> Result<()> {
    eprintln!("A million samples of {workload}");
    let mut target = Target::start(tools, workload, 1000, |node| node.env("AGAIN", "1"))?;
    let (v8tap, pid) = (&tools.v8tap, target.pid().to_string());
    let record = cmd!(target.sh, "{v8tap} record -p {pid} -F {RATE} -o {V8TAP_FILE}");
    let recorder = Process::spawn(record, |io| io.stdout(Stdio::null()).stderr(Stdio::null()))?;
    target.go()?;
    let mut samples = 0.0;
    while samples < SAMPLES {
        std::thread::sleep(std::time::Duration::from_secs_f64(
            ((SAMPLES - samples) / 25e3).max(3.0),
        ));
        samples = number(&summary_of(&target.sh, tools, V8TAP_FILE)?, "samples")?;
    }
    target.processes().try_for_each(Process::pause)?;
    recorder::stop(recorder)?;

    let mut times = Vec::new();
    for _ in 0..rounds {
        let start = Instant::now();
        let mut server = Process::spawn(cmd!(target.sh, "{v8tap} view {V8TAP_FILE}"), |io| {
            io.stdout(Stdio::piped()).stderr(Stdio::null())
        })?;
        let link = await_line(server.child.stdout.as_mut().context("no pipe")?, "http://")?;
        let half = number(&ask(&link, "timeline")?.0, "duration")? / 2.0;
        let (flame, first) = (ask(&link, "flame")?.0, start.elapsed().as_secs_f64());
        let zoom = ask(&link, &format!("flame?root={}", flame["cells"][20][0]))?.1;
        times.push([first, zoom, ask(&link, &format!("flame?from={half}&to={}", half * 2.0))?.1]);
    }
    let mut rows = Vec::new();
    for (index, (name, limit)) in
        [("First picture", 1.0), ("Zoom", 0.1), ("Range", 0.1)].into_iter().enumerate()
    {
        let seconds = Figure::of(&times, |round| round[index]);
        rows.push([format!("view: {name}"), seconds.to_string(), String::new()]);
        scoreboard.add(Goal::at_most(
            format!("{name} (s), a million samples of {workload}"),
            &seconds,
            limit,
        ));
    }
    rows.extend(commands::time(tools, &target.sh, V8TAP_FILE)?.iter().map(commands::Timed::cells));
    let samples = number(&summary_of(&target.sh, tools, V8TAP_FILE)?, "samples")?;
    print_table([&format!("{samples} samples of {workload}"), "Seconds", "Peak memory (MB)"], rows);
    Ok(())
}
