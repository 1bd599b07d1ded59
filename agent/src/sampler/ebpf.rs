//! Sampling through the eBPF program.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, PerCpuArray};
use v8tap_common::tables::Target;

use super::program::{Bytes, Program};
use super::records::Records;
use super::timers::Timers;
use super::{ATTACHED_IMAGE, UnwindTables, requirements};

pub(super) struct Ebpf {
    pub unwind_tables: UnwindTables,
    pub records: Records,
    pub timers: Timers,
    targets: HashMap<MapData, u32, Bytes<Target>>,
    lost: PerCpuArray<MapData, u64>,
    lost_reported: u64,
    _program: Program,
}

impl Ebpf {
    pub fn load(frequency: u32) -> Result<Self> {
        requirements::check_privileges()?;
        let mut program = Program::load(frequency).map_err(requirements::explain)?;
        Ok(Self {
            unwind_tables: UnwindTables::new(&mut program)?,
            records: Records::new(program.take_map("RECORDS")?),
            timers: Timers::new(program.sampling_program()?, frequency)?,
            targets: program.take_map("TARGETS")?,
            lost: program.take_map("LOST")?,
            lost_reported: 0,
            _program: program,
        })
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
        // SAFETY: the ring buffer owns the descriptor, and lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw(self.records.as_raw_fd()) }
    }

    pub fn take_lost(&mut self) -> u64 {
        let total = self.lost.get(&0, 0).map_or(self.lost_reported, |counts| counts.iter().sum());
        total - std::mem::replace(&mut self.lost_reported, total)
    }
}
