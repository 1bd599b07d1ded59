//! Arguments and exit codes.

mod record;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};

use crate::doctor::Findings;
use crate::export::Format;
use crate::input::{Filters, Input};
use crate::output::Output;
use crate::report::Report;

const BUFFER_BYTES: usize = 256 << 10;

/// A Linux profiler for V8: samples node, deno and d8 from the kernel, without pausing them
#[derive(Parser)]
#[command(name = "v8tap", version, max_term_width = 100)]
enum Command {
    /// Sample running processes or a command, write a recording and print its summary
    Record(record::Arguments),
    /// Show where the time in a recording went
    Report {
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        source: Source,
    },
    /// Convert a recording for another tool
    Export {
        /// The format to write
        #[arg(long, value_enum)]
        format: Format,
        /// The file to write [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        source: Source,
    },
    /// Say what this machine and a process allow, and how to get the rest
    Doctor {
        /// A running process to check
        #[arg(short, long)]
        pid: Option<u32>,
    },
}

#[derive(Args)]
struct Source {
    /// A recording
    input: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

impl Source {
    fn open(&self) -> Result<Input> {
        let input = Input::open(&self.input, &self.filters)?;
        input.notices.iter().for_each(|notice| terminal::say(&format!("v8tap: {notice}")));
        Ok(input)
    }
}

/// Runs the command that the arguments name.
pub fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        terminal::say(&format!("v8tap: {error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Record(arguments) => return record::run(arguments),
        Command::Doctor { pid } => {
            let findings = Findings::gather(pid);
            print(|out| findings.write(out))?;
            return Ok(if findings.allow_recording() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            });
        }
        Command::Report { report, source } => {
            let Input { profile, focus, .. } = source.open()?;
            print(|out| report.write(&profile, &focus, out))?;
        }
        Command::Export { format, output: Some(path), source } if path != Path::new("-") => {
            export_to_file(format, &source, &path)?;
        }
        Command::Export { format, source, .. } => {
            let Input { profile, focus, .. } = source.open()?;
            print(|out| format.write(&profile, &focus, out))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn export_to_file(format: Format, source: &Source, path: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path).is_none() || identity(path) != identity(&source.input),
        "-o names the recording itself, which would be lost"
    );
    let output = Output::replacing(path)?;
    let Input { profile, focus, .. } = source.open()?;
    buffered(output.file(), |out| format.write(&profile, &focus, out))
        .with_context(|| format!("cannot write {}", path.display()))?;
    output.publish().map(drop)
}

/// Writes a result to standard output. A reader that has seen enough, such as `head`, is no failure.
fn print(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<()> {
    match buffered(io::stdout().lock(), write) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

fn buffered<W: Write>(
    out: W,
    write: impl FnOnce(&mut BufWriter<W>) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    write(&mut out)?;
    out.flush()
}
