//! Samples the targets, through eBPF or else plain perf events, and yields raw samples and changes
//! to the targets.

mod btf;
mod ebpf;
mod finish;
mod perf_event;
mod plain;
mod program;
mod records;
mod requirements;
mod side_band;
mod timers;
mod unwind_tables;

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use ebpf::Ebpf;
pub use finish::finish_walk;
use perf_event::Scope;
use plain::Plain;
pub use records::RawSample;
pub use requirements::MISSING_PTRACE;
use side_band::SideBand;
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

enum Method {
    Ebpf(Box<Ebpf>),
    Plain(Plain),
}

/// The kernel's side of a recording. Dropping it unloads everything.
pub struct Sampler {
    method: Method,
    side_band: SideBand,
}

impl Sampler {
    /// Gets ready to sample in the best way that is allowed. Nothing is sampled until there are targets.
    pub fn load(frequency: u32) -> Result<Self> {
        requirements::check(frequency)?;
        match Ebpf::load(frequency) {
            Ok(ebpf) => {
                let attributes =
                    perf_event::software(perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY);
                Ok(Self {
                    method: Method::Ebpf(Box::new(ebpf)),
                    side_band: SideBand::new(attributes, side_band::BUFFER_BYTES)?,
                })
            }
            Err(error) => {
                // The verifier's log can be long.
                let reason = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
                let (plain, side_band) = Plain::open(frequency, reason.clone()).context(reason)?;
                Ok(Self { method: Method::Plain(plain), side_band })
            }
        }
    }

    /// If eBPF is not used, why not, and what that gives up.
    pub fn limits(&self) -> Option<String> {
        match &self.method {
            Method::Ebpf(_) => None,
            Method::Plain(plain) => Some(plain.limits()),
        }
    }

    /// Opens the events that a command would need. They stay off.
    pub fn check_events(&mut self) -> Result<()> {
        self.side_band.watch(Scope::Children)
    }

    fn ebpf(&mut self) -> Option<&mut Ebpf> {
        match &mut self.method {
            Method::Ebpf(ebpf) => Some(ebpf),
            Method::Plain(_) => None,
        }
    }

    /// The rules by which the kernel walks native code, if it walks.
    pub fn unwind_tables(&mut self) -> Option<&mut UnwindTables> {
        Some(&mut self.ebpf()?.unwind_tables)
    }

    /// Makes a running process a target, with its future threads but not its children.
    pub fn add_process(&mut self, process: &Process) -> Result<()> {
        match &mut self.method {
            Method::Ebpf(ebpf) => ebpf.add_target(process.pid, Target::SAMPLED)?,
            Method::Plain(plain) => plain.name_threads(process),
        }
        process
            .threads()
            .into_iter()
            .try_for_each(|thread| self.side_band.watch(Scope::Thread(thread)))
    }

    /// Starts sampling the processes that were added.
    pub fn start(&mut self, processes: &[&Process], placement: TimerPlacement) -> Result<()> {
        self.ebpf().map_or(Ok(()), |ebpf| ebpf.timers.start(processes, placement))
    }

    /// Makes targets of the programs that the calling thread starts from now on, from their exec,
    /// and of their descendants.
    pub fn follow_children(&mut self, placement: TimerPlacement) -> Result<()> {
        self.side_band.watch(Scope::Children)?;
        let Some(ebpf) = self.ebpf() else { return Ok(()) };
        ebpf.add_target(std::process::id(), Target::FOLLOWED)?;
        ebpf.timers.start_for_children(placement)
    }

    /// Adds timers to the CPUs on which the targets have newly been allowed to run.
    pub fn follow_affinity<'a>(
        &mut self,
        processes: impl Iterator<Item = &'a Process>,
    ) -> Result<()> {
        self.ebpf().map_or(Ok(()), |ebpf| ebpf.timers.follow_affinity(processes))
    }

    /// Drops what the kernel holds for a process that has exited.
    pub fn forget(&mut self, pid: u32) {
        if let Some(ebpf) = self.ebpf() {
            ebpf.forget(pid);
        }
    }

    /// Takes no more samples.
    pub fn stop(&mut self) {
        match &mut self.method {
            Method::Ebpf(ebpf) => ebpf.timers.stop(),
            Method::Plain(_) => self.side_band.stop(),
        }
    }

    /// A descriptor that is signalled when a drain should not wait. Without one, none should wait long.
    pub fn urgent(&mut self) -> Option<BorrowedFd<'_>> {
        Some(self.ebpf()?.urgent())
    }

    /// All that has happened since the last call, in time order.
    pub fn drain(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        match &mut self.method {
            Method::Ebpf(ebpf) => {
                // In this order, every mapping that a sample ran in has been read too.
                ebpf.records.drain(&mut events);
                self.side_band.drain(&mut events, |_, _| None);
                events.sort_by_key(|event| event.time);
            }
            Method::Plain(plain) => plain.drain(&mut self.side_band, &mut events),
        }
        events
    }

    /// How many samples the kernel had no room for, since the last call.
    pub fn take_lost(&mut self) -> u64 {
        match &mut self.method {
            Method::Ebpf(ebpf) => ebpf.take_lost(),
            Method::Plain(plain) => std::mem::take(&mut plain.lost),
        }
    }
}
