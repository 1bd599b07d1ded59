//! The CPU time that each profiler adds to its target.
//!
//! A shared machine's speed drifts by more than a profiler costs. So all configurations are alive
//! at once and take short turns, and the drift falls on them alike.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::descriptors::PerfEvents;
use super::figures::{Figure, Goal, Scoreboard, Verdict, print_table};
use super::process::Process;
use super::profiler::Profiler;
use super::target::{Target, Workload};
use super::{Tools, recorder};

const TURN: Duration = Duration::from_millis(40);

/// Two controls, whose difference is the method's noise; then v8tap; then its peers.
const CONFIGURATIONS: [Profiler; 6] = [
    Profiler::None,
    Profiler::None,
    Profiler::V8tap,
    Profiler::Perf,
    Profiler::CpuProf,
    Profiler::Datadog,
];
const V8TAP: usize = 2;

/// Prints what `--off-cpu` adds to a server's CPU time, and takes itself. Its tracepoint cannot be
/// turned off between turns, so whole runs alternate.
pub fn measure_off_cpu(tools: &Tools, workload: Workload, rounds: u32, seconds: u32) -> Result<()> {
    let run = |options: &[&str]| -> Result<[f64; 2]> {
        let mut target = Target::start(tools, workload, seconds, |node| node)?;
        let (v8tap, start) = (recorder::attach_v8tap(tools, &target, options)?, Instant::now());
        let micros = target.work()?;
        Ok([micros, 100.0 * recorder::stop(v8tap)?.cpu.div_duration_f64(start.elapsed())])
    };
    let rounds =
        (0..rounds).map(|_| Ok([run(&[])?, run(&["--off-cpu"])?])).collect::<Result<Vec<_>>>()?;
    let row = |(side, name): (usize, &str)| {
        let figure = |index: usize| Figure::of(&rounds, |round| round[side][index]).to_string();
        [name.to_owned(), figure(0), figure(1)]
    };
    let header = [&workload.to_string()[..], "CPU a request, µs", "v8tap's own CPU, % of a core"];
    print_table(header, ["record", "record --off-cpu"].into_iter().enumerate().map(row));
    Ok(())
}

/// Measures, prints and scores the added CPU on one workload.
pub fn measure(
    tools: &Tools,
    workload: Workload,
    rounds: u32,
    seconds: u32,
    scoreboard: &mut Scoreboard,
) -> Result<()> {
    let rounds = (0..rounds as usize)
        .map(|round| run_round(tools, workload, seconds, round))
        .collect::<Result<Vec<_>>>()?;

    let control = |round: &[Outcome]| f64::midpoint(round[0].micros, round[1].micros);
    let added = |index: usize| {
        Figure::of(&rounds, |round| 100.0 * (round[index].micros / control(round) - 1.0))
    };
    let spread =
        Figure::of(&rounds, |round| 100.0 * (round[0].micros - round[1].micros) / control(round))
            .root_mean_square();

    let (unit, micros_in_unit) = match workload {
        Workload::Fastify | Workload::FastifySerial => ("CPU a request, µs", 1.0),
        _ => ("CPU a check, ms", 1000.0),
    };
    let rows = CONFIGURATIONS.iter().enumerate().map(|(index, &profiler)| {
        let resolved = profiler == Profiler::None || added(index).median().abs() > spread;
        [
            profiler.to_string(),
            Figure::of(&rounds, |round| round[index].micros / micros_in_unit).to_string(),
            format!("{:.1}{}", added(index), if resolved { "" } else { ", not resolved" }),
            format!("{:.0}", Figure::of(&rounds, |round| round[index].samples)),
        ]
    });
    print_table([&format!("{workload}, in turns"), unit, "Added CPU, %", "Samples"], rows);
    println!("The two controls differ by {spread:.1} points (root mean square).");

    let ours = added(V8TAP).median();
    let (peer, best) = (V8TAP + 1..CONFIGURATIONS.len())
        .map(|index| (CONFIGURATIONS[index], added(index).median()))
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .expect("there are peers");
    let ratio = if best > spread { format!(": {:.2}", ours / best) } else { String::new() };
    for (goal, limit) in [("below the best peer", best), ("at most 0.5 of it", best / 2.0)] {
        scoreboard.add(Goal {
            measure: format!("Added CPU, {workload}"),
            result: format!("{ours:.1}% / {best:.1}% ({peer}){ratio}"),
            target: goal.to_owned(),
            // No profiler saves time: a peer that seems to has changed how the machine wakes the target.
            verdict: if best < 0.0 {
                Verdict::NotResolved
            } else {
                Verdict::at_most(ours, limit, spread)
            },
        });
    }
    Ok(())
}

struct Outcome {
    /// CPU time for a unit of work.
    micros: f64,
    samples: f64,
}

/// One outcome for each of [`CONFIGURATIONS`].
fn run_round(
    tools: &Tools,
    workload: Workload,
    seconds: u32,
    round: usize,
) -> Result<Vec<Outcome>> {
    eprintln!("{workload}: taking turns, round {}", round + 1);
    let mut contenders = CONFIGURATIONS
        .iter()
        .map(|&profiler| Contender::start(tools, workload, seconds, profiler))
        .collect::<Result<Vec<_>>>()?;

    let deadline = Instant::now() + contenders[0].target.time_limit;
    for cycle in round.. {
        for index in turn_order(cycle) {
            contenders[index].take_turn()?;
        }
        if contenders.iter().all(|contender| contender.micros.is_some()) {
            break;
        }
        ensure!(Instant::now() < deadline, "{workload} did not finish in time");
    }
    contenders.into_iter().map(|contender| contender.finish(tools)).collect()
}

/// A row of a balanced Latin square: over six cycles each configuration takes every place, and
/// follows every other, once.
fn turn_order(cycle: usize) -> [usize; CONFIGURATIONS.len()] {
    [0, 1, 5, 2, 4, 3].map(|first| (first + cycle) % CONFIGURATIONS.len())
}

/// A target and its profiler. Outside its turn, nothing of it runs.
struct Contender {
    profiler: Profiler,
    /// v8tap's timers are per CPU, and would otherwise tax every other configuration too.
    timers: Option<PerfEvents>,
    recorder: Option<Process>,
    target: Target,
    micros: Option<f64>,
}

impl Contender {
    fn start(tools: &Tools, workload: Workload, seconds: u32, profiler: Profiler) -> Result<Self> {
        let target = Target::start(tools, workload, seconds, |node| profiler.configure(node))?;
        let (recorder, timers) = match profiler {
            Profiler::V8tap => {
                let v8tap = recorder::attach_v8tap(tools, &target, &[])?;
                let timers = PerfEvents::of(v8tap.pid())?;
                (Some(v8tap), Some(timers))
            }
            Profiler::Perf => (Some(recorder::attach_perf(&target)?), None),
            _ => (None, None),
        };
        let mut contender = Self { profiler, timers, recorder, target, micros: None };
        contender.target.go()?;
        contender.pause()?;
        Ok(contender)
    }

    fn take_turn(&mut self) -> Result<()> {
        if self.micros.is_none() {
            self.resume()?;
            self.micros = self.target.result_within(TURN)?;
            self.pause()?;
        }
        Ok(())
    }

    fn pause(&self) -> Result<()> {
        self.processes().try_for_each(Process::pause)?;
        self.set_timers(false)
    }

    fn resume(&self) -> Result<()> {
        self.set_timers(true)?;
        self.processes().try_for_each(Process::resume)
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.target.processes().chain(&self.recorder)
    }

    fn set_timers(&self, enabled: bool) -> Result<()> {
        self.timers.iter().try_for_each(|timers| timers.set_enabled(enabled))
    }

    fn finish(mut self, tools: &Tools) -> Result<Outcome> {
        self.resume()?;
        self.recorder.take().map(recorder::stop).transpose()?;
        self.target.exit()?;
        let samples = self.profiler.samples(&self.target.sh, tools)?;
        ensure!(
            samples > 0.0 || self.profiler == Profiler::None,
            "{} took no samples",
            self.profiler
        );
        Ok(Outcome { micros: self.micros.expect("the work has ended"), samples })
    }
}
