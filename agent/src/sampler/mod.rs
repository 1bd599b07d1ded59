//! Samples the targets, through eBPF or else plain perf events, and yields raw samples and changes
//! to the targets.

mod btf;
mod ebpf;
mod events;
mod finish;
mod kernel_symbols;
mod perf_event;
mod plain;
mod program;
mod records;
mod requirements;
mod ring;
mod side_band;
mod timers;
mod unwind_tables;

use std::ops::Range;
use std::os::fd::BorrowedFd;

use anyhow::{Context, Result, bail};
use ebpf::Ebpf;
pub use events::Trigger;
pub use finish::finish_walk;
use perf_event::Scope;
use plain::Plain;
pub use records::RawSample;
pub use requirements::MISSING_PTRACE;
use side_band::SideBand;
pub use timers::TimerPlacement;
pub use unwind_tables::UnwindTables;
use v8tap_common::arch::HOST;
use v8tap_common::record::{SampleHeader, ThreadState};
use v8tap_common::tables::Target;
use zerocopy::{FromZeros, IntoBytes};

use crate::process::{Mapping, Memory, Process, now};

/// The [`Target::image`] of a process that was running before it became a target.
pub const ATTACHED_IMAGE: u64 = 1;
/// Events that come in bursts need room for as many samples as a timer of this frequency.
const BURST_RATE: u32 = 4000;
/// The most that is copied of a blocked thread's stack, which is more than V8 lets JS use.
const MAX_STACK_BYTES: u64 = 1 << 20;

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
    /// It has this new thread.
    Started(u32),
    /// This thread of it has a CPU again.
    Resumed(u32),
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
    /// What takes samples, by the cookie that they carry.
    triggers: Vec<Trigger>,
}

impl Sampler {
    /// Gets ready to sample at `triggers`, in the best way that is allowed. Nothing is sampled until
    /// there are targets, of which there will be at most so many.
    pub fn load(frequency: u32, triggers: &[Trigger], targets: u32) -> Result<Self> {
        requirements::check(frequency)?;
        let others = triggers.iter().copied().filter(|&trigger| trigger != Trigger::CPU);
        let all: Vec<_> = std::iter::once(Trigger::CPU).chain(others).collect();
        let rate = if all.len() > 1 { frequency.max(BURST_RATE) } else { frequency };
        match Ebpf::load(
            if triggers.contains(&Trigger::CPU) { frequency } else { 0 },
            rate,
            targets,
        ) {
            Ok(mut ebpf) => {
                (0..)
                    .zip(&all)
                    .skip(1)
                    .try_for_each(|(cookie, &trigger)| ebpf.add_trigger(trigger, cookie))?;
                let attributes =
                    perf_event::software(perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY);
                Ok(Self {
                    method: Method::Ebpf(Box::new(ebpf)),
                    side_band: SideBand::new(attributes, side_band::BUFFER_BYTES)?,
                    triggers: all,
                })
            }
            Err(error) => {
                // The verifier's log can be long.
                let reason = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
                if let Some(other) = all.get(1) {
                    bail!("only eBPF can sample {}: {reason}", other.name);
                }
                let (plain, side_band) = Plain::open(frequency, reason.clone()).context(reason)?;
                Ok(Self { method: Method::Plain(plain), side_band, triggers: all })
            }
        }
    }

    /// What took `sample`.
    pub fn trigger_of(&self, sample: &RawSample) -> Trigger {
        self.triggers.get(sample.header.event as usize).copied().unwrap_or(Trigger::CPU)
    }

    /// What gives the kernel's function at an address, and its addresses.
    pub fn kernel_symbols(&mut self) -> impl Fn(u64) -> Option<(String, Range<u64>)> + use<> {
        let symbols = self.ebpf().map(|ebpf| ebpf.kernel_symbols.clone());
        move |address| symbols.as_ref()?.function(address)
    }

    /// Whether the kernel reports each mapping that the targets make.
    pub fn reports_mappings(&self) -> bool {
        self.side_band.is_watching()
    }

    /// The registers and the stack's bounds of a target's thread. Without eBPF, there is no telling.
    pub fn thread_state(&self, pid: u32, tid: u32) -> Option<ThreadState> {
        let Method::Ebpf(ebpf) = &self.method else { return None };
        ebpf.thread_state(pid, tid)
    }

    /// A sample of a thread that is blocked, if it stays so while its stack is copied.
    pub fn sample_blocked(
        &self,
        process: &Process,
        memory: &Memory,
        tid: u32,
    ) -> Option<RawSample> {
        let blocked = process.blocked(tid).ok()??;
        let state = self
            .thread_state(process.pid, tid)
            .filter(|state| state.registers[usize::from(HOST.sp)] == blocked.sp)?;
        let mut header = SampleHeader::new_zeroed();
        (header.pid, header.tid, header.time, header.registers) =
            (process.pid, tid, now(), state.registers);
        header.thread_name = plain::padded(process.thread_name(tid).as_bytes());
        let mut stack =
            vec![
                0_u64;
                state.stack_top.saturating_sub(blocked.sp).min(MAX_STACK_BYTES) as usize / 8
            ];
        memory.read_some(blocked.sp, stack.as_mut_bytes());
        let mut sample = RawSample { header, kernel: Vec::new(), user: Vec::new(), copy: None };
        sample.set_stack(stack);
        (process.blocked(tid).ok()? == Some(blocked)).then_some(sample)
    }

    /// If eBPF is not used, why not.
    pub fn without_ebpf(&self) -> Option<&str> {
        let Method::Plain(plain) = &self.method else { return None };
        Some(&plain.reason)
    }

    /// If eBPF is not used, why not, and what that gives up.
    pub fn limits(&self) -> Option<String> {
        match &self.method {
            Method::Ebpf(_) => None,
            Method::Plain(plain) => Some(plain.limits()),
        }
    }

    /// Whether a timer can be opened, which is otherwise found out only at the first target.
    pub fn check_events(&self) -> Result<()> {
        let mut timer = perf_event::timer(1);
        timer.set_exclude_kernel(self.without_ebpf().is_some().into());
        perf_event::open(timer, Scope::Children, None).map(drop)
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
    ///
    /// With eBPF, its mappings are not reported. That would take an event for each thread and CPU,
    /// which the kernel stops and starts at each context switch.
    pub fn add_process(&mut self, process: &Process) -> Result<()> {
        match &mut self.method {
            Method::Ebpf(ebpf) => ebpf.add_target(process.pid, Target::SAMPLED),
            Method::Plain(plain) => {
                plain.name_threads(process);
                process
                    .threads()
                    .into_iter()
                    .try_for_each(|thread| self.side_band.watch(Scope::Thread(thread)))
            }
        }
    }

    /// Removes the timers. [`Self::follow_affinity`] then puts them on CPUs, at `frequency`.
    pub fn reset_timers(&mut self, frequency: u32) -> Result<()> {
        requirements::check(frequency)?;
        self.ebpf().map_or(Ok(()), |ebpf| ebpf.timers.reset(frequency))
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
            Method::Ebpf(ebpf) => ebpf.stop(),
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
                if self.side_band.is_watching() {
                    // It tells of an exec before the new program's mappings, and the program after them.
                    events.retain(|event| !matches!(event.kind, EventKind::Executed));
                }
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
