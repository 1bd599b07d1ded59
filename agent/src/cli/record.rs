//! `v8tap record`.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Span, SpanRelativeTo};

use super::terminal::{self, ProgressLine};
use crate::export::Format;
use crate::live::{self, Destination, Finished, Options, Subject};
use crate::output::Output;
use crate::profile::Focus;
use crate::recording;
use crate::report::{Report, View};
use crate::resolver;
use crate::sampler::TimerPlacement;

const MAX_FREQUENCY: i64 = 20_000;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["pid", "command"])))]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub(super) struct Arguments {
    /// A running process to sample; may be repeated, or a list such as 12,34
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Vec<u32>,
    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the target exits]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 997, value_parser = clap::value_parser!(u32).range(1..=MAX_FREQUENCY))]
    frequency: u32,
    /// The recording to write, replacing any file there; a name such as a.cpuprofile, a.pprof or a.svg gets that export instead [default: v8tap-DATE-TIME.v8tap]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep no source text in the recording; lines and columns stay
    #[arg(long)]
    no_source: bool,
    /// Keep generated names and positions, rather than those of source maps
    #[arg(long)]
    no_source_maps: bool,
    /// Do not read V8's heap; name JS from a log, a perf map or a jitdump only
    #[arg(long)]
    no_heap: bool,
    /// Have the command log its deopts, for `report --view deopts`
    #[arg(long, conflicts_with = "pid")]
    deopts: bool,
    /// Where the sampling timers go
    #[arg(long, value_enum, default_value_t)]
    timers: TimerPlacement,
    /// A command to start and sample, with all that it starts
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<Span>().ok().and_then(|span| {
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a length of time, such as 30s, 1.5m or 2h")
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    let naming = resolver::Options {
        keep_source: !arguments.no_source,
        source_maps: !arguments.no_source_maps,
        whole_scripts: false,
    };
    let Arguments {
        mut pid, duration, frequency, output, timers, command, no_heap, deopts, ..
    } = arguments;
    // An export is made from a recording, which stays if anything goes wrong before then.
    let (export, output) = match output.map(|path| (Format::of_path(&path), path)) {
        Some((Some(format), path)) => {
            let recording = Destination::New(path.with_added_extension("v8tap"));
            (Some((format, Output::replacing(&path)?)), recording)
        }
        Some((None, path)) => (None, Destination::Replacing(path)),
        None => (None, Destination::Dated),
    };
    pid.sort_unstable();
    pid.dedup();
    // A command shares the terminal, and would write over a line that is being redrawn.
    let mut progress = ProgressLine::new(duration, command.is_empty());
    let subject =
        if command.is_empty() { Subject::Processes(pid) } else { Subject::Command(command) };
    let Finished { path, mut file, status } = live::record(
        &Options { subject, duration, frequency, timers, no_heap, naming, deopts, output },
        &mut progress,
    )?;

    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let profile = recording::read(&bytes)?.profile;
    let everything = Focus::default();
    let view = if deopts { View::Deopts } else { View::Summary };
    super::print(|out| Report { view, ..Report::default() }.write(&profile, &everything, out))?;
    if let Some((format, output)) = export {
        let written = format!("\nWrote {}.", output.path().display());
        super::write_file(output, |out| format.write(&profile, &everything, out))
            .with_context(|| format!("the recording is in {}", path.display()))?;
        std::fs::remove_file(&path)?;
        terminal::say(&written);
    } else {
        let path = path.display();
        terminal::say(&format!(
            "\nWrote {path}. Next:\n  v8tap report {path} --view bottom-up\n  v8tap export {path} -o flame.svg"
        ));
    }
    Ok(status.map_or(ExitCode::SUCCESS, ExitCode::from))
}
