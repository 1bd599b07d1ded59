//! Arguments and exit codes.

mod record;
mod source;
mod terminal;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use source::{Reading, Source, output_beside};

use crate::diff::{self, Diff};
use crate::doctor::Findings;
use crate::export::Format;
use crate::input::Input;
use crate::output::Output;
use crate::report::{Report, View};

const BUFFER_BYTES: usize = 256 << 10;

/// A Linux profiler for V8: samples node, deno and d8 from the kernel, without pausing them
#[derive(Parser)]
#[command(name = "v8tap", version, max_term_width = 100)]
enum Command {
    /// Sample running processes or a command, write a recording and print its summary
    Record(record::Arguments),
    /// Show where the time in a recording or a V8 log went
    Report {
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        source: Source,
    },
    /// Convert a recording or a V8 log for another tool
    Export {
        /// The format to write [default: the one that the output's name tells]
        #[arg(long, value_enum)]
        format: Option<Format>,
        /// The file to write [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        source: Source,
    },
    /// Show what grew and what shrank between two recordings or logs
    Diff {
        /// The earlier one
        before: PathBuf,
        /// The later one
        after: PathBuf,
        #[command(flatten)]
        options: diff::Options,
        /// Also draw a differential flame graph
        #[arg(short, long, value_name = "FILE.svg")]
        output: Option<PathBuf>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Say what this machine and a process allow, and how to get the rest
    Doctor {
        /// A running process to check
        #[arg(short, long)]
        pid: Option<u32>,
    },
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
        Command::Report { report, mut source } => {
            if report.view == View::Prof {
                let filters = &mut source.reading.filters;
                (filters.by_tier, filters.no_inlined) = (true, true);
            }
            let Input { profile, focus, .. } = source.reading.open(&source.input, false)?;
            print(|out| report.write(profile, focus, out))?;
        }
        Command::Export { format, output, source } => export(format, output, &source)?,
        Command::Diff { before, after, options, output, reading } => {
            let inputs = [before, after];
            let svg = output.map(|path| output_beside(&inputs, &path)).transpose()?;
            let open = |path: &PathBuf| {
                let input = reading.open(std::slice::from_ref(path), false)?;
                ensure!(
                    !input.profile.samples.is_empty(),
                    "{} has no samples to compare",
                    path.display()
                );
                Ok(input)
            };
            let diff = Diff::new(options, open(&inputs[0])?, open(&inputs[1])?);
            svg.map(|svg| write_file(svg, |out| diff.write_svg(out))).transpose()?;
            print(|out| diff.write(out))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn export(format: Option<Format>, output: Option<PathBuf>, source: &Source) -> Result<()> {
    let path = output.filter(|path| path != Path::new("-"));
    let Some(format) = format.or_else(|| Format::of_path(path.as_ref()?)) else {
        let endings = Format::ENDINGS.map(|(ending, _)| ending).join(", ");
        let message = format!("give --format, or -o with a name that ends in one of {endings}\n");
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
    };
    let file = path.map(|path| output_beside(&source.input, &path)).transpose()?;
    let Input { profile, focus, .. } =
        source.reading.open(&source.input, format == Format::V8Json)?;
    match file {
        Some(file) => write_file(file, |out| format.write(profile, focus, out)),
        None => print(|out| format.write(profile, focus, out)),
    }
}

fn write_file(
    output: Output,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    buffered(output.file(), write)
        .with_context(|| format!("cannot write {}", output.path().display()))?;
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
