//! Gets a profile from running processes.

mod attach;
mod command;
mod leaf;
mod recorder;
mod session;
mod target;

pub use recorder::{Finished, Options, Progress, Subject, record};
