//! Sampling through the eBPF program.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, MapData, PerCpuArray};
use v8tap_common::record::ThreadState;
use v8tap_common::tables::Target;

use super::kernel_symbols::KernelSymbols;
use super::program::{Bytes, Program};
use super::records::Records;
use super::ring::Ring;
use super::timers::Timers;
use super::{ATTACHED_IMAGE, Trigger, UnwindTables, requirements};

pub(super) struct Ebpf {
    pub unwind_tables: UnwindTables,
    pub records: Records,
    pub timers: Timers,
    pub kernel_symbols: Rc<KernelSymbols>,
    targets: HashMap<MapData, u32, Bytes<Target>>,
    lost: PerCpuArray<MapData, u64>,
    lost_reported: u64,
    thread_state: Array<MapData, Bytes<ThreadState>>,
    /// Those of the events other than timers.
    links: Vec<OwnedFd>,
    program: Rc<RefCell<Program>>,
}

impl Ebpf {
    pub fn load(frequency: u32, rate: u32, targets: u32) -> Result<Self> {
        requirements::check_privileges()?;
        let shared =
            Rc::new(RefCell::new(Program::load(rate, targets).map_err(requirements::explain)?));
        let mut program = shared.borrow_mut();
        let answer = program.take_map("KERNEL_SYMBOL")?;
        Ok(Self {
            unwind_tables: UnwindTables::new(&mut program)?,
            records: Records::new(Ring::new(program.take_map("RECORDS")?)?),
            timers: Timers::new(program.sampling_program()?, frequency)?,
            kernel_symbols: Rc::new(KernelSymbols { program: shared.clone(), answer }),
            targets: program.take_map("TARGETS")?,
            lost: program.take_map("LOST")?,
            lost_reported: 0,
            thread_state: program.take_map("THREAD_STATE")?,
            links: Vec::new(),
            program: shared.clone(),
        })
    }

    /// Has `trigger` take samples, which carry `cookie`.
    pub fn add_trigger(&mut self, trigger: Trigger, cookie: u64) -> Result<()> {
        let mut program = self.program.borrow_mut();
        if trigger == Trigger::OFF_CPU {
            program.attach("on_switch", "sched_switch")?;
        }
        self.links.extend(trigger.attach(&program.sampling_program()?, cookie)?);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.timers.stop();
        self.links.clear();
    }

    pub fn thread_state(&self, pid: u32, tid: u32) -> Option<ThreadState> {
        self.program.borrow().run("on_inquiry", [pid.into(), tid.into()])?;
        Some(self.thread_state.get(&0, 0).ok()?.0).filter(|state| state.stack_top != 0)
    }

    pub fn add_target(&mut self, pid: u32, flags: u64) -> Result<()> {
        self.targets
            .insert(pid, Bytes(Target { image: ATTACHED_IMAGE, flags }), 0)
            .context("cannot add a target")
    }

    pub fn forget(&mut self, pid: u32) {
        // The program removes the entry itself if the pid is reused first.
        let _ = self.targets.remove(&pid);
        self.unwind_tables.forget(pid);
    }

    pub fn urgent(&self) -> BorrowedFd<'_> {
        self.records.ring.as_fd()
    }

    pub fn take_lost(&mut self) -> u64 {
        let total = self.lost.get(&0, 0).map_or(self.lost_reported, |counts| counts.iter().sum());
        total - std::mem::replace(&mut self.lost_reported, total)
    }
}
