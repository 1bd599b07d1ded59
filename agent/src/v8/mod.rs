//! What V8 tells about its code. Each source feeds the code map the same events, and is asked for
//! a name only when that code has been sampled.

mod builtins;
mod discovery;
mod growing_file;
mod growth;
mod heap;
mod jitdump;
mod lent;
mod log;
mod names;
mod perf_map;
pub mod print_code;
mod runtime;
mod script;
mod text;
mod unflushed;

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

pub use discovery::{SourceKind, Target, find_logs, find_sources, pid_of_log};
pub use heap::{Compiled, Heap, Layout, Located, Owner};
pub use log::{
    FollowedLog, Log, LogEvent, LoggedCode, LoggedDeopt, LoggedOwner, Reading, Tick, is_log,
    logged_address,
};
pub use names::{Role, builtin_from_symbol};
pub use runtime::Runtime;
pub use script::{Call, JsFunction, Script};
pub use text::{Source, Text};

use crate::code_map::Born;
use crate::profile::{Function, Position, Tier};

/// Where a source keeps what it knows of one piece of code.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    offset: u64,
    /// Equal for two records that say the same.
    fingerprint: u64,
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Record {}

impl Hash for Record {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

/// A change to a process's code.
#[derive(Clone, Debug, PartialEq)]
pub enum CodeEvent {
    /// New code.
    Load {
        /// Where it is.
        range: Range<u64>,
        /// What to pass to [`CodeSource::describe`].
        record: Record,
        /// When it came.
        born: Born,
    },
    /// Code has another address.
    Move {
        /// Where it started.
        from: u64,
        /// Where it starts now.
        to: u64,
        /// When it moved.
        born: Born,
    },
    /// Something that made no sense was skipped.
    Damage,
}

/// All that a source knows of one piece of code.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    /// Its function.
    pub function: Function,
    /// Its compiler.
    pub tier: Option<Tier>,
    /// Its instructions.
    pub machine_code: Option<Vec<u8>>,
    /// From each of these offsets up to the next, the source position of the instructions.
    pub positions: Vec<(u32, Option<Position>)>,
}

/// A source of code events that is followed while it grows.
pub trait CodeSource {
    /// Notes how far the source has grown, and returns whether it has.
    fn observe(&mut self) -> bool;
    /// Its size, as it was last observed.
    fn bytes(&self) -> u64;
    /// The time before which all code has been observed.
    fn horizon(&self) -> u64;
    /// The next observed event, if it may have happened by `time`.
    fn next_event(&mut self, time: u64) -> Option<CodeEvent>;
    /// Reads a record in full. `None` if it is no longer there.
    fn describe(&mut self, record: Record) -> Option<Description>;
}

/// A hash that is the same in every run.
fn fingerprint(bytes: &[u8]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(bytes)
}

#[cfg(test)]
mod tests;
