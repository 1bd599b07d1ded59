//! Gets a profile from files, and narrows it with the filters that every command shares.

mod dumps;
mod filters;
mod logs;
mod moment;
mod stream;

use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use filters::{Events, Filters};
use logs::Logs;
use stream::Stream;

use crate::profile::{Focus, Profile};
use crate::recording::{self, Reader, history};
use crate::resolver::Options;
use crate::v8::{self, print_code};

/// A part of a history has no sample from longer before its name's time or after its last write.
const HISTORY_SLACK_NANOSECONDS: i128 = 60_000_000_000;

/// A profile, ready to be shown.
#[derive(Debug)]
pub struct Input {
    /// The samples that passed the filters.
    pub profile: Profile,
    /// The functions at which views are rooted.
    pub focus: Focus,
    /// What the user should know about how it was read.
    pub notices: Vec<String>,
}

impl Input {
    /// Reads recordings, a daemon's folder, or logs and folders of logs, which `naming` applies to; and
    /// dumps of code. `advance` hears how many bytes of how many have been read.
    pub fn open(
        paths: &[PathBuf],
        naming: Options,
        filters: &Filters,
        events: Events,
        advance: impl Fn(u64, u64),
    ) -> Result<Self> {
        let (mut files, times) = (Vec::new(), filters.times());
        for path in paths {
            files.extend(files_of(path, &times).with_context(|| cannot_read(path))?);
        }
        let mut reading = Reading::new(naming, times.clone(), files.len());
        let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
        let (mut done, total) = (0, files.iter().map(size).sum());
        for path in &files {
            reading
                .add(path, |position| advance(done + position, total))
                .with_context(|| cannot_read(path))?;
            done += size(path);
        }
        let (mut profile, mut notices) = reading.finish();
        let had_samples = !profile.samples.is_empty() || times != (i64::MIN..i64::MAX);
        let focus = filters.apply(&mut profile, events)?;
        if had_samples && profile.samples.is_empty() {
            notices.push("no sample passes the filters".into());
        }
        Ok(Self { profile, focus, notices })
    }
}

/// What the history in `folder` holds of a range of wall-clock `times`.
pub fn read_history(folder: &Path, times: Range<i64>) -> Result<Profile> {
    let mut reader = Reader::new(times.clone(), true);
    for part in history::parts(folder)?.iter().filter(|part| may_hold(part, &times)) {
        // Retention may have been quicker, and a full disk leaves a part without a header.
        if let Some(bytes) =
            std::fs::read(&part.path).ok().filter(|bytes| recording::is_recording(bytes))
        {
            reader.add_file(&bytes)?;
        }
    }
    Ok(reader.finish())
}

fn may_hold(part: &history::Part, times: &Range<i64>) -> bool {
    let (begun, modified) = (part.begun.as_nanosecond(), part.modified.as_nanosecond());
    part.bytes > recording::HEADER.len() as u64
        && begun.min(modified) - HISTORY_SLACK_NANOSECONDS < times.end.into()
        && begun.max(modified) + HISTORY_SLACK_NANOSECONDS >= times.start.into()
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The file at `path`, or the parts of a history in that folder that may hold `times`, or its logs.
fn files_of(path: &Path, times: &Range<i64>) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let parts = history::parts(path)?;
    if !parts.is_empty() {
        return Ok(parts
            .into_iter()
            .filter(|part| may_hold(part, times))
            .map(|part| part.path)
            .collect());
    }
    let is_log = |path: &PathBuf| {
        path.is_file() && Stream::open(path).is_ok_and(|stream| v8::is_log(&stream.head))
    };
    let mut logs: Vec<_> =
        path.read_dir()?.flatten().map(|entry| entry.path()).filter(is_log).collect();
    ensure!(!logs.is_empty(), "it is a directory, and has neither a daemon's history nor a V8 log");
    logs.sort();
    Ok(logs)
}

/// The files that have been read so far.
struct Reading {
    naming: Options,
    reader: Reader,
    has_recording: bool,
    logs: Option<Logs>,
    printed: Vec<print_code::Printed>,
    notices: Vec<String>,
}

impl Reading {
    fn new(naming: Options, times: Range<i64>, files: usize) -> Self {
        let reader = Reader::new(times, files > 1);
        Self {
            naming,
            reader,
            has_recording: false,
            logs: None,
            printed: Vec::new(),
            notices: Vec::new(),
        }
    }

    fn add(&mut self, path: &Path, mut advance: impl FnMut(u64)) -> Result<()> {
        const UNKNOWN: &str = "it is not a recording, a V8 log or a dump of code; `v8tap record`, `node --prof` and `node --print-opt-code` make those";
        let mut stream = Stream::open(path)?;
        ensure!(!stream.head.is_empty(), "it is empty");
        if recording::is_recording(&stream.head) {
            let mut bytes = Vec::new();
            stream.bytes.read_to_end(&mut bytes)?;
            advance(0);
            self.has_recording = true;
            if let skipped @ 1.. = self.reader.add_file(&bytes)? {
                let path = path.display();
                self.notices.push(format!("{path} is cut short or damaged: {skipped} bytes were skipped, and the rest is shown"));
            }
        } else if v8::is_log(&stream.head) {
            self.logs.get_or_insert_with(|| Logs::new(self.naming)).read(path, stream, advance)?;
        } else if stream.head.starts_with(b"\xff\xfe") || stream.head.starts_with(b"\xfe\xff") {
            bail!(
                "it is saved as UTF-16, which V8 does not write: convert it with `iconv -f utf-16`"
            );
        } else {
            let printed = print_code::read(BufReader::new(stream.bytes))?;
            ensure!(!printed.is_empty(), UNKNOWN);
            self.printed.extend(printed);
        }
        ensure!(
            !self.has_recording || self.logs.is_none(),
            "a recording and a log cannot be read together"
        );
        Ok(())
    }

    fn finish(self) -> (Profile, Vec<String>) {
        let (mut profile, mut notices) =
            self.logs.map_or_else(|| (self.reader.finish(), self.notices), Logs::finish);
        if !self.printed.is_empty()
            && dumps::add(&mut profile, self.printed) == 0
            && !profile.samples.is_empty()
        {
            notices.push("no code in the dump was sampled: it must be of the same run".into());
        }
        (profile, notices)
    }
}
