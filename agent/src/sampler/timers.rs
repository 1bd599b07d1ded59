//! The timers that run the program, placed where they cost least.
//!
//! A timer on a thread is stopped and started at each of its context switches, which costs a busy
//! server more than the samples do. A timer on a CPU is not, but it interrupts whatever runs there.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::perf_event::{self, Scope};
use crate::process::Process;

/// With more CPUs than this for each target, bystanders would pay more than the target saves.
const MAX_CPUS_FOR_A_TARGET: usize = 16;

/// Where the timers go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TimerPlacement {
    /// On CPUs, unless there are more than 16 for each target
    #[default]
    Auto,
    /// On each CPU that a target may run on: cheapest for the target
    Cpu,
    /// On the targets' threads: nothing else is interrupted
    Thread,
}

pub(super) struct Timers {
    program: OwnedFd,
    /// 0 if there are to be none.
    frequency: u32,
    events: Vec<OwnedFd>,
    /// The online CPUs that have no timer yet; none if the timers are on threads.
    uncovered: BTreeSet<u32>,
}

impl Timers {
    pub fn new(program: OwnedFd, frequency: u32) -> Result<Self> {
        let uncovered = perf_event::online_cpus()?.into_iter().collect();
        Ok(Self { program, frequency, events: Vec::new(), uncovered })
    }

    pub fn start(&mut self, processes: &[&Process], placement: TimerPlacement) -> Result<()> {
        let threads: Vec<u32> = processes.iter().flat_map(|process| process.threads()).collect();
        let scopes = threads.iter().map(|&thread| Scope::Thread(thread));
        self.place(placement, self.uncovered_for(threads.iter().copied()), processes.len(), scopes)
    }

    pub fn start_for_children(&mut self, placement: TimerPlacement) -> Result<()> {
        self.place(
            placement,
            self.uncovered_for([std::process::id()].into_iter()),
            1,
            [Scope::Children].into_iter(),
        )
    }

    fn place(
        &mut self,
        placement: TimerPlacement,
        cpus: Vec<u32>,
        targets: usize,
        mut scopes: impl Iterator<Item = Scope>,
    ) -> Result<()> {
        let too_many = cpus.len() > MAX_CPUS_FOR_A_TARGET * targets;
        if placement == TimerPlacement::Thread || placement == TimerPlacement::Auto && too_many {
            self.uncovered.clear();
            return scopes.try_for_each(|scope| self.open(scope, None));
        }
        self.cover(cpus)
    }

    pub fn follow_affinity<'a>(
        &mut self,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Result<()> {
        if self.uncovered.is_empty() {
            return Ok(());
        }
        self.cover(self.uncovered_for(processes.flat_map(Process::threads)))
    }

    /// Removes the timers, so that [`Self::follow_affinity`] makes them anew at `frequency`.
    pub fn reset(&mut self, frequency: u32) -> Result<()> {
        *self = Self::new(self.program.try_clone()?, frequency)?;
        Ok(())
    }

    pub fn stop(&mut self) {
        self.events.clear();
        self.uncovered.clear();
    }

    fn uncovered_for(&self, threads: impl Iterator<Item = u32>) -> Vec<u32> {
        let allowed: Vec<CpuSet> = threads
            .filter_map(|thread| sched_getaffinity(Pid::from_raw(thread as i32)).ok())
            .collect();
        let wanted = |&cpu: &u32| {
            cpu as usize >= CpuSet::MAX_CPU || allowed.iter().any(|set| set.is_set(cpu as usize))
        };
        self.uncovered.iter().copied().filter(wanted).collect()
    }

    fn cover(&mut self, cpus: Vec<u32>) -> Result<()> {
        cpus.into_iter().try_for_each(|cpu| {
            self.open(Scope::Everything, Some(cpu)).map(|()| _ = self.uncovered.remove(&cpu))
        })
    }

    fn open(&mut self, scope: Scope, cpu: Option<u32>) -> Result<()> {
        if self.frequency != 0
            && let Some(event) = perf_event::open(perf_event::timer(self.frequency), scope, cpu)?
        {
            perf_event::attach_program(&event, &self.program)
                .context("cannot attach the eBPF program to a timer")?;
            self.events.push(event);
        }
        Ok(())
    }
}
