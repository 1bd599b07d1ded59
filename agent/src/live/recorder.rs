//! Records a session into a file, until a time, a signal or the targets' exit ends it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Signal, getrlimit};
use tokio::process::Child;
use tokio::signal::unix::{self, SignalKind};
use tokio::task::JoinSet;

use super::added_flags::{self, AddedFlags};
use super::command::Environment;
use super::deopt_log::DeoptLog;
use super::{Feed, Sampling, command};
use crate::output::{Output, dated_recording, time_stamp, with_suffix};
use crate::profile::printable;
use crate::recording::HEADER;

/// With the waits before it, this keeps what `kill -9` loses under a second.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// What to sample.
#[derive(Debug)]
pub enum Subject {
    /// Running processes.
    Processes(Vec<u32>),
    /// A command and its arguments, to be started.
    Command(Vec<OsString>),
}

/// How to record.
#[derive(Debug)]
pub struct Options {
    /// What to sample.
    pub subject: Subject,
    /// For how long, at most.
    pub duration: Option<Duration>,
    /// How to sample.
    pub sampling: Sampling,
    /// Whether a command is told to log its deopts.
    pub deopts: bool,
    /// The file to write.
    pub output: Destination,
}

/// Where a recording goes.
#[derive(Debug)]
pub enum Destination {
    /// A new file in the working folder, named by the time.
    Dated,
    /// This file, replacing any other.
    Replacing(PathBuf),
    /// A new file, with a number added to this name if it is taken.
    New(PathBuf),
}

/// Hears how a recording goes.
pub trait Progress {
    /// Something that the user should read.
    fn tell(&mut self, message: &str);
    /// So many samples have been written.
    fn advance(&mut self, samples: u64);
    /// Sampling has ended.
    fn finish(&mut self);
}

/// A recording that has ended.
#[derive(Debug)]
pub struct Finished {
    /// Where it is.
    pub path: PathBuf,
    /// The file itself, whatever has happened to its name.
    pub file: File,
    /// The command's exit status, if it did not end because of `duration`.
    pub status: Option<u8>,
}

struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}

/// Why sampling stopped.
enum Ending {
    Exited,
    TimeUp,
    Signalled(Signal),
}

/// Records until the end.
pub fn record(options: &Options, progress: &mut impl Progress) -> Result<Finished> {
    super::block_on(run(options, progress))
}

async fn run(options: &Options, progress: &mut impl Progress) -> Result<Finished> {
    let mut signals = Signals {
        interrupt: unix::signal(SignalKind::interrupt())?,
        terminate: unix::signal(SignalKind::terminate())?,
    };
    let snapshot_requests = unix::signal(SignalKind::user_defined1())?;
    let output = match &options.output {
        Destination::Replacing(path) => Output::replacing(path)?,
        Destination::New(path) => Output::beside_others(path)?,
        Destination::Dated => Output::beside_others(&dated_recording())?,
    };
    output.file().write_all(HEADER).context("cannot write the recording")?;
    let Started { feed, mut child, deopt_log, subject } = start(options)?;
    let (file, path) = output.publish()?;
    let until = options
        .duration
        .map_or_else(|| "until it exits or Ctrl-C".into(), |duration| format!("for {duration:?}"));
    progress.tell(&format!(
        "Sampling {} at {} Hz {until}",
        printable(&subject),
        options.sampling.frequency
    ));

    let mut recorder = Recorder { feed, file, path, samples: 0, snapshots: JoinSet::new() };
    let ending = recorder
        .sample(options.duration, child.as_mut(), &mut signals, snapshot_requests, progress)
        .await;
    let Recorder { feed: Feed { mut session, .. }, path, file, .. } = recorder;
    let _removed_after_the_command = session.added_flags.take();
    let pids: Vec<_> = session.pids().collect();
    session.abandon();
    progress.finish();
    let ending = ending
        .with_context(|| format!("recording stopped; {} holds what came before", path.display()))?;
    let status = match child {
        Some(child) => end_command(child, ending, &mut signals).await?,
        None => None,
    };
    if let Some(kept) = deopt_log.and_then(|log| log.remove(&pids)) {
        progress.tell(&format!(
            "{} stays, as a child of the command still writes there",
            kept.display()
        ));
    }
    Ok(Finished { path, file, status })
}

struct Started {
    feed: Feed,
    child: Option<Child>,
    deopt_log: Option<DeoptLog>,
    subject: String,
}

fn start(options: &Options) -> Result<Started> {
    match &options.subject {
        Subject::Processes(pids) => {
            let (feed, subject) = Feed::attach(pids, &options.sampling)?;
            Ok(Started { feed, child: None, deopt_log: None, subject })
        }
        Subject::Command(arguments) => {
            let open_files = getrlimit(Resource::Nofile);
            let (mut feed, mut environment) = (Feed::new(&options.sampling)?, Environment::new());
            let session = &mut feed.session;
            if session.without_ebpf().is_some() {
                session.added_flags = AddedFlags::new(arguments);
                match session.added_flags {
                    Some(_) => AddedFlags::add_to(&mut environment),
                    None => session.notices.push(added_flags::NOT_ADDED.into()),
                }
            }
            let deopt_log =
                options.deopts.then(|| DeoptLog::new(arguments, &mut environment)).transpose()?;
            let arguments = deopt_log.as_ref().map_or(arguments, |log| &log.arguments);
            let child = session
                .launch(&arguments[0], || command::spawn(arguments, environment, open_files))?;
            let subject = arguments[0].display().to_string();
            Ok(Started { feed, child: Some(child), deopt_log, subject })
        }
    }
}

/// Waits for the command, after asking it to stop if it has not. A further signal kills it.
async fn end_command(
    mut child: Child,
    ending: Ending,
    signals: &mut Signals,
) -> Result<Option<u8>> {
    match ending {
        Ending::Exited => {}
        Ending::TimeUp => command::pass_on(&child, Signal::TERM),
        Ending::Signalled(signal) => command::pass_on(&child, signal),
    }
    loop {
        tokio::select! {
            status = child.wait() => return Ok((!matches!(ending, Ending::TimeUp)).then_some(command::exit_code(status?))),
            _ = signals.next() => child.start_kill()?,
        }
    }
}

struct Recorder {
    feed: Feed,
    file: File,
    path: PathBuf,
    samples: u64,
    snapshots: JoinSet<Result<PathBuf>>,
}

impl Recorder {
    async fn sample(
        &mut self,
        duration: Option<Duration>,
        mut child: Option<&mut Child>,
        signals: &mut Signals,
        mut snapshot_requests: unix::Signal,
        progress: &mut impl Progress,
    ) -> Result<Ending> {
        let mut time_up = std::pin::pin!(tokio::time::sleep(duration.unwrap_or(Duration::MAX)));
        let ending = loop {
            tokio::select! {
                () = self.feed.session.wait() => self.feed.session.drain(),
                () = &mut time_up => break Ending::TimeUp,
                signal = signals.next() => break Ending::Signalled(signal),
                Some(_) = async { Some(child.as_mut()?.wait().await) } => break Ending::Exited,
                _ = snapshot_requests.recv() => self.snapshot()?,
                Some(written) = self.snapshots.join_next() => self.feed.session.notices.push(describe_snapshot(written?)),
            }
            if child.is_none() && self.feed.session.pids().next().is_none() {
                break Ending::Exited;
            }
            if self.feed.flushed.elapsed() >= FLUSH_INTERVAL {
                self.flush()?;
                self.feed.session.maintain()?;
                progress.advance(self.samples);
            }
            self.feed.session.notices.drain(..).for_each(|notice| progress.tell(&notice));
        };
        self.feed.session.finish();
        self.flush()?;
        while let Some(written) = self.snapshots.join_next().await {
            self.feed.session.notices.push(describe_snapshot(written?));
        }
        self.feed.session.notices.drain(..).for_each(|notice| progress.tell(&notice));
        Ok(ending)
    }

    fn flush(&mut self) -> Result<()> {
        let flush = self.feed.flush()?;
        self.samples += flush.samples;
        self.file.write_all(&flush.bytes).context("cannot write the recording")
    }

    /// Copies the recording so far, on another thread.
    fn snapshot(&mut self) -> Result<()> {
        self.feed.session.drain();
        self.flush()?;
        let path = with_suffix(&self.path, &format!("snapshot-{}", time_stamp()));
        let (length, source) = (self.file.stream_position()?, reopen(&self.file)?);
        self.snapshots.spawn_blocking(move || {
            let output = Output::beside_others(&path)?;
            io::copy(&mut source.take(length), &mut output.file())?;
            Ok(output.publish()?.1)
        });
        Ok(())
    }
}

/// The same file, with a position of its own.
fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

fn describe_snapshot(written: Result<PathBuf>) -> String {
    match written {
        Ok(path) => format!("Wrote the snapshot {}", path.display()),
        Err(error) => format!("No snapshot was written, but sampling goes on: {error:#}"),
    }
}
