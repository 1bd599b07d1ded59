//! The project's build, test and benchmark tasks: `cargo xtask --help`.

mod ebpf;
mod install;
mod lint;
mod privilege;
mod test;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and measures v8tap. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the lints and the tests
    Test(test::Options),
    /// Rebuild the eBPF objects in agent/bpf
    Ebpf {
        /// Write nothing; fail if the objects differ from their source
        #[arg(long)]
        check: bool,
    },
}

fn run(task: Task) -> Result<()> {
    let sh = workspace::shell()?;
    match task {
        Task::Test(options) => test::run(&sh, &options),
        Task::Ebpf { check: true } => ebpf::check(&sh),
        Task::Ebpf { check: false } => ebpf::write(&sh),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
