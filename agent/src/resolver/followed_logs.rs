//! The logs of a running process: one for each isolate, over one map of code.

use std::rc::Rc;

use v8tap_common::frame::Bytecode;

use super::Named;
use super::log::{LogFrames, LogNamer};
use crate::profile::{Counters, Tier};
use crate::v8::{FollowedLog, Log, LoggedDeopt, Runtime};

/// The logs that are followed for one process.
#[derive(Default)]
pub struct FollowedLogs {
    /// Each with its inode.
    pub files: Vec<(u64, FollowedLog)>,
    pub(super) frames: LogFrames,
    pub(super) deopts: Vec<LoggedDeopt>,
    pub(super) log: Log,
}

impl FollowedLogs {
    /// Whether they have listed any code.
    pub fn list_code(&self) -> bool {
        self.log.changes() > 0
    }

    pub(super) fn observe(&mut self) -> bool {
        self.files.iter_mut().fold(false, |grew, (_, file)| file.observe() | grew)
    }

    pub(super) fn catch_up(&mut self, time: u64, counters: &mut Counters) {
        for (_, file) in &mut self.files {
            file.catch_up(&mut self.log, time, &mut self.deopts);
            *counters += std::mem::take(&mut self.log.counters);
        }
    }

    /// The frames at `address` in machine code.
    pub(super) fn code(
        &mut self,
        namer: &mut LogNamer,
        address: u64,
        time: u64,
    ) -> Option<Rc<[Named]>> {
        Some(namer.frames(&mut self.frames, self.log.find(address, time)?, address))
    }

    /// The interpreted frame that runs `bytecode`.
    pub(super) fn bytecode(
        &mut self,
        namer: &mut LogNamer,
        runtime: &Runtime,
        bytecode: Bytecode,
        time: u64,
    ) -> Option<Rc<[Named]>> {
        let (starts, running) = runtime.locate(bytecode)?;
        // On entry, the offset is -1.
        let code = self.log.starting_in(starts, time).next().filter(|code| {
            code.tier == Some(Tier::Ignition)
                && running.wrapping_add(1).wrapping_sub(code.start.get()) <= code.size.into()
        })?;
        Some(namer.frames(&mut self.frames, code, running))
    }
}
