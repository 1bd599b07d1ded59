//! Arguments and exit codes.

mod manual;
mod record;
mod sampling;
mod source;
mod terminal;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use sampling::Sample;
use source::{Reading, Source, output_beside};

use crate::annotate::{self, Annotation};
use crate::diff::{self, Diff};
use crate::doctor::Findings;
use crate::export::Format;
use crate::input::{Events, Input};
use crate::live::Watch;
use crate::output::Output;
use crate::report::{Report, View, write_json};
use crate::sampler::Trigger;
use crate::{daemon, top, web};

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
    /// Show a function's source and machine code, with the samples of each line and instruction
    Annotate {
        /// A recording, a daemon's folder, a V8 log, or what `node --print-opt-code` printed
        input: PathBuf,
        /// Its name or, if several have that, its whole title: 'parse /app/a.js:3'
        function: String,
        /// What `--print-opt-code` printed in the same run, to show in place of the recorded code
        #[arg(long, value_name = "DUMP")]
        code: Option<PathBuf>,
        /// Write JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        reading: Reading,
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
    /// Serve a page with a timeline, a flame graph, tables and code, on loopback
    #[command(group(clap::ArgGroup::new("subject").required(true).args(["input", "process"])))]
    View {
        /// Recordings, a daemon's folder or V8 logs; and what `node --print-opt-code` printed
        input: Vec<PathBuf>,
        /// A running process to sample and show live; may be repeated
        #[arg(short, value_name = "PID", value_delimiter = ',', value_parser = sampling::pid(), conflicts_with = "Filters")]
        process: Vec<u32>,
        /// The port to listen on [default: a free one]
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show the hottest functions of running processes, live in the terminal
    #[command(mut_arg("process", |pid| pid.required(true)))]
    Top(Sample),
    /// Sample every V8 process continuously, into a history on disk; SIGUSR1 takes a snapshot
    Daemon {
        /// The folder for the history and the snapshots
        #[arg(long)]
        dir: PathBuf,
        /// Look only at this process, and not at the whole host; may be repeated
        #[arg(short, long, value_delimiter = ',', value_parser = sampling::pid())]
        pid: Vec<u32>,
        /// Look only in this control group and those under it; may be repeated
        #[arg(long, value_name = "PATH")]
        cgroup: Vec<PathBuf>,
        /// Samples for each second of CPU time [default: the config's, or 99]
        #[arg(short = 'F', long, value_name = "HZ", value_parser = sampling::frequency())]
        frequency: Option<u32>,
        /// A TOML file, which SIGHUP reads again
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Write the man pages and the shell completions under a prefix such as /usr/share
    #[command(hide = true)]
    Manual { prefix: PathBuf },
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
            let Input { profile, focus, .. } =
                source.reading.open(&source.input, Events::Main, false)?;
            print(|out| report.write(profile, focus, out))?;
        }
        Command::Export { format, output, source } => export(format, output, &source)?,
        Command::Annotate { input, function, code, json, reading } => {
            let Input { profile, .. } = reading.open(
                &[input].into_iter().chain(code).collect::<Vec<_>>(),
                Events::All,
                false,
            )?;
            let event = profile
                .samples
                .first()
                .filter(|_| reading.filters.event.is_some())
                .map(|sample| sample.event);
            let functions = annotate::find(profile, &function)?;
            let annotation = Annotation::new(
                profile,
                &functions,
                profile.samples.iter(),
                event.or(profile.main_event()),
            );
            print(
                |out| if json { write_json(&annotation, out) } else { annotation.write_text(out) },
            )?;
        }
        Command::View { input, process, port, reading } => {
            let source = if process.is_empty() {
                let names: Vec<_> = input.iter().map(|path| path.display().to_string()).collect();
                web::Source::Read(
                    &reading.open(&input, Events::All, false)?.profile,
                    names.join(", "),
                )
            } else {
                let (pids, sampling) =
                    Sample::of(process, reading.no_source_maps).at(vec![Trigger::CPU]);
                web::Source::Live(Box::new(Watch::start(pids, sampling)?))
            };
            web::serve(source, port, |link| {
                terminal::say("Open this link. Ctrl-C ends it.");
                print(|out| writeln!(out, "{link}"))
            })?;
        }
        Command::Top(sample) => {
            let (pids, sampling) = sample.at(vec![Trigger::CPU]);
            top::run(pids, sampling)?;
        }
        Command::Daemon { dir, pid, cgroup, frequency, config } => {
            daemon::run(daemon::Options {
                folder: dir,
                pids: pid,
                cgroups: cgroup,
                frequency,
                config,
            })?;
        }
        Command::Manual { prefix } => manual::write(&prefix)?,
        Command::Diff { before, after, options, output, reading } => {
            let inputs = [before, after];
            let svg = output.map(|path| output_beside(&inputs, &path)).transpose()?;
            let open = |path: &PathBuf| {
                let input = reading.open(std::slice::from_ref(path), Events::Main, false)?;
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
        source.reading.open(&source.input, format.events(), format == Format::V8Json)?;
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
