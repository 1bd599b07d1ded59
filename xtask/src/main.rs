//! The project's build, test and benchmark tasks: `cargo xtask --help`.

mod bench;
mod demo;
mod ebpf;
mod fuzz;
mod install;
mod lint;
mod package;
mod privilege;
mod test;
mod vm;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and measures v8tap. Each task installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Profile a sample program, and print a report and a flame graph's path
    Demo,
    /// Run the lints and the tests
    Test(test::Options),
    /// Run the end-to-end tests, and the package under systemd, in emulated arm64 guests with Linux 6.1
    Vm(vm::Options),
    /// Build a .deb and an archive in target/package
    Package {
        /// For arm64, whatever this machine is
        #[arg(long)]
        arm64: bool,
    },
    /// Measure v8tap beside other profilers
    Bench(bench::Options),
    /// The part of `bench` that runs as root
    #[command(hide = true)]
    Measure {
        #[command(flatten)]
        tools: bench::Tools,
        #[command(flatten)]
        options: bench::Options,
    },
    /// Fuzz the readers of files and of the heap
    Fuzz(fuzz::Options),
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
        Task::Demo => demo::run(&sh),
        Task::Vm(options) => vm::run(&sh, &options),
        Task::Package { arm64 } => package::run(&sh, arm64),
        Task::Fuzz(options) => fuzz::run(&sh, &options),
        Task::Bench(_) => bench::run(&sh),
        Task::Measure { tools, options } => bench::measure(&sh, &tools, &options),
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
