//! Gets a profile from running processes.

mod added_flags;
mod attach;
mod command;
mod deopt_log;
mod leaf;
mod recorder;
mod regions;
mod session;
mod sources;
mod target;

pub use attach::{Inspection, inspect};
pub use recorder::{Destination, Finished, Options, Progress, Subject, record};
