//! Gets a profile from running processes.

mod added_flags;
mod attach;
mod command;
mod deopt_log;
mod feed;
mod leaf;
mod loops;
mod mappings;
mod own_process;
mod recorder;
mod regions;
mod sampling;
mod session;
mod shared;
mod sleepers;
mod sources;
mod target;
mod watch;

pub use attach::{Inspection, find, inspect};
pub use feed::{Feed, Flush};
pub use loops::LoopActivity;
pub use recorder::{Destination, Finished, Options, Progress, Subject, record};
pub use sampling::{Appetite, Sampling, Threshold};
pub use session::Session;
pub use watch::Watch;

/// Runs `future` on this thread alone, which is all that sampling needs.
pub fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}
