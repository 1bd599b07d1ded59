//! Loads the eBPF program, opens its timers, and yields raw samples and changes to the targets.

mod btf;
mod finish;
mod perf_event;
mod program;
mod records;
mod requirements;
mod side_band;
mod timers;
mod unwind_tables;

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray};
pub use finish::finish_walk;
use perf_event::Scope;
use program::{Plain, Program};
pub use records::RawSample;
pub use requirements::MISSING_PTRACE;
pub use timers::TimerPlacement;
pub use unwind_tables::UnwindTables;
use v8tap_common::tables::Target;

use crate::process::{Mapping, Process};

/// The [`Target::image`] of a process that was running before it became a target.
pub const ATTACHED_IMAGE: u64 = 1;

/// Something that happened in a target.
#[derive(Debug)]
pub struct Event {
    /// When.
    pub time: u64,
    /// In which process.
    pub pid: u32,
    /// What.
    pub kind: EventKind,
}

/// What happened.
#[derive(Debug)]
pub enum EventKind {
    /// It was sampled.
    Sample(Box<RawSample>),
    /// It mapped executable memory.
    Mapped(Mapping),
    /// It was forked from this process.
    ForkedFrom(u32),
    /// It began to run another program.
    Executed,
    /// Events other than samples were lost, of any process.
    Overflow,
}

/// The kernel's side of a recording. Dropping it unloads everything.
pub struct Sampler {
    /// The rules by which the kernel walks native code.
    pub unwind_tables: UnwindTables,
    targets: HashMap<MapData, u32, Plain<Target>>,
    lost: PerCpuArray<MapData, u64>,
    lost_reported: u64,
    records: records::Records,
    side_band: side_band::SideBand,
    timers: timers::Timers,
    _program: Program,
}

impl Sampler {
    /// Loads the program. Nothing is sampled until there are targets and timers.
    pub fn load(frequency: u32) -> Result<Self> {
        requirements::check(frequency)?;
        let mut program = Program::load(frequency).map_err(requirements::explain)?;
        Ok(Self {
            unwind_tables: UnwindTables::new(&mut program)?,
            targets: program.take_map("TARGETS")?,
            lost: program.take_map("LOST")?,
            lost_reported: 0,
            records: records::Records::new(program.take_map("RECORDS")?),
            side_band: side_band::SideBand::new()?,
            timers: timers::Timers::new(program.sampling_program()?, frequency)?,
            _program: program,
        })
    }

    /// Makes a running process a target, with its future threads but not its children.
    pub fn add_process(&mut self, process: &Process) -> Result<()> {
        self.add_target(process.pid, Target::SAMPLED)?;
        for thread in process.threads() {
            self.side_band.watch(Scope::Thread(thread))?;
        }
        Ok(())
    }

    /// Starts sampling the processes that were added.
    pub fn start(&mut self, processes: &[&Process], placement: TimerPlacement) -> Result<()> {
        self.timers.start(processes, placement)
    }

    /// Makes targets of the programs that the calling thread starts from now on, from their exec,
    /// and of their descendants.
    pub fn follow_children(&mut self, placement: TimerPlacement) -> Result<()> {
        self.add_target(std::process::id(), Target::FOLLOWED)?;
        self.side_band.watch(Scope::Children)?;
        self.timers.start_for_children(placement)
    }

    fn add_target(&mut self, pid: u32, flags: u64) -> Result<()> {
        self.targets
            .insert(pid, Plain(Target { image: ATTACHED_IMAGE, flags }), 0)
            .context("cannot add a target")
    }

    /// Adds timers to the CPUs on which the targets have newly been allowed to run.
    pub fn follow_affinity<'a>(
        &mut self,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Result<()> {
        self.timers.follow_affinity(processes)
    }

    /// Drops what the kernel holds for a process that has exited.
    pub fn forget(&mut self, pid: u32) {
        // The program removes the entry itself if the pid is reused first.
        let _ = self.targets.remove(&pid);
        self.unwind_tables.forget(pid);
    }

    /// Takes no more samples.
    pub fn stop(&mut self) {
        self.timers.stop();
    }

    /// A descriptor that is signalled when a drain should not wait.
    pub fn urgent(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring buffer owns the descriptor, and lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw(self.records.as_raw_fd()) }
    }

    /// All that has happened since the last call, in time order.
    pub fn drain(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        // In this order, every mapping that a sample ran in has been read too.
        self.records.drain(&mut events);
        self.side_band.drain(&mut events);
        events.sort_by_key(|event| event.time);
        events
    }

    /// How many samples the kernel had no room for, since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let total = self.lost.get(&0, 0).map_or(self.lost_reported, |counts| counts.iter().sum());
        total - std::mem::replace(&mut self.lost_reported, total)
    }
}
