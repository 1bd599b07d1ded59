//! `v8tap record`.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::sampling::Sample;
use super::terminal::{self, ProgressLine};
use crate::export::Format;
use crate::input::{Events, Filters};
use crate::live::{self, Destination, Finished, Options, Subject};
use crate::output::Output;
use crate::recording;
use crate::report::{Report, View};
use crate::sampler::Trigger;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["process", "command"])))]
pub(super) struct Arguments {
    #[command(flatten)]
    sample: Sample,
    /// Stop after this long, such as 30s or 5m [default: at Ctrl-C, or when the target exits]
    #[arg(short, long, value_parser = crate::duration::parse)]
    duration: Option<Duration>,
    /// What takes samples; may be repeated: cpu, page-faults, major-faults, context-switches, cycles, instructions, cache-misses or branch-misses. NAME/N takes one for each N
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',', default_value = "cpu")]
    event: Vec<Trigger>,
    /// Also sample where threads wait, as the event off-cpu
    #[arg(long)]
    off_cpu: bool,
    /// The recording to write, replacing any file there; a name such as a.cpuprofile, a.pprof or a.svg gets that export instead [default: v8tap-DATE-TIME.v8tap]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Have the command log its deopts, for `report --view deopts`
    #[arg(long, conflicts_with = "process")]
    deopts: bool,
    /// A command to start and sample, with all that it starts
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { sample, duration, event, off_cpu, output, deopts, command } = arguments;
    let by_name = event
        .into_iter()
        .chain(off_cpu.then_some(Trigger::OFF_CPU))
        .map(|trigger| (trigger.name, trigger));
    let (pids, sampling) =
        sample.at(by_name.collect::<indexmap::IndexMap<_, _>>().into_values().collect());
    // An export is made from a recording, which stays if anything goes wrong before then.
    let (export, output) = match output.map(|path| (Format::of_path(&path), path)) {
        Some((Some(format), path)) => {
            let recording = Destination::New(path.with_added_extension("v8tap"));
            (Some((format, Output::replacing(&path)?)), recording)
        }
        Some((None, path)) => (None, Destination::Replacing(path)),
        None => (None, Destination::Dated),
    };
    // A command shares the terminal, and would write over a line that is being redrawn.
    let mut progress = ProgressLine::new(duration, command.is_empty());
    let subject =
        if command.is_empty() { Subject::Processes(pids) } else { Subject::Command(command) };
    let Finished { path, mut file, status } =
        live::record(&Options { subject, duration, sampling, deopts, output }, &mut progress)?;

    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let read = |events| -> Result<_> {
        let mut profile = recording::read(&bytes)?.profile;
        let focus = Filters::default().apply(&mut profile, events)?;
        Ok(Box::leak(Box::new((profile, focus))))
    };
    let (profile, focus) = read(Events::Main)?;
    let view = if deopts { View::Deopts } else { View::Summary };
    super::print(|out| Report { view, ..Report::default() }.write(profile, focus, out))?;
    if let Some((format, output)) = export {
        let written = format!("\nWrote {}.", output.path().display());
        let (profile, focus) = read(format.events())?;
        super::write_file(output, |out| format.write(profile, focus, out))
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
