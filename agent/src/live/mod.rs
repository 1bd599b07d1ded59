//! Gets a profile from running processes.

mod added_flags;
mod attach;
mod command;
mod leaf;
mod recorder;
mod regions;
mod session;
mod sources;
mod target;

pub use attach::{Inspection, inspect};
pub use recorder::{Finished, Options, Progress, Subject, record};
