//! Reads a history as it grows, and remembers on disk how far that has been sent.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::output::Output;
use crate::profile::Profile;
use crate::recording::{HEADER, Reader, history};

/// When a part was begun, and an offset in it.
type Cursor = (Timestamp, u64);

pub(super) struct Tail {
    folder: PathBuf,
    file: PathBuf,
    /// How far the history has been sent, and how far `reader` has it.
    sent: Cursor,
    read: Cursor,
    reader: Reader,
}

fn save(file: &Path, (begun, offset): Cursor) -> Result<()> {
    let output = Output::replacing(file)?;
    writeln!(output.file(), "{begun} {offset}")?;
    output.file().sync_data()?;
    output.publish().map(drop)
}

fn load(file: &Path) -> Option<Cursor> {
    let text = std::fs::read_to_string(file).ok()?;
    let (begun, offset) = text.trim().split_once(' ')?;
    begun.parse().ok().zip(offset.parse().ok())
}

/// The start of whichever part comes next.
fn after_last_part(folder: &Path) -> Cursor {
    let last = history::parts(folder).ok().and_then(|parts| Some(parts.last()?.begun));
    (last.map_or(Timestamp::UNIX_EPOCH, |begun| begun + SignedDuration::from_nanos(1)), 0)
}

impl Tail {
    /// Unless `file` says how far the history has been sent, makes it say that all has.
    pub fn mark_start(folder: &Path, file: &Path) {
        if load(file).is_none() {
            let _ = save(file, after_last_part(folder));
        }
    }

    pub fn new(folder: PathBuf, file: PathBuf) -> Self {
        let sent = load(&file).unwrap_or_else(|| after_last_part(&folder));
        Self { folder, file, sent, read: (Timestamp::MIN, 0), reader: Reader::default() }
    }

    /// The next samples, of about this `span` of time.
    pub fn next(&mut self, span: Duration) -> Option<&Profile> {
        self.reader.profile.samples.clear();
        // A part that has a successor is whole, so the list is made before any is read.
        let parts = history::parts(&self.folder).ok()?;
        let first = self.sent.0.max(self.read.0);
        for part in parts.iter().filter(|part| part.begun >= first) {
            if part.begun != self.read.0 {
                (self.read, self.reader) = ((part.begun, HEADER.len() as u64), Reader::default());
            }
            self.read_part(&part.path, span);
            if !self.reader.profile.samples.is_empty() {
                self.reader.settle();
                return Some(&self.reader.profile);
            }
        }
        self.sent = self.sent.max(self.read);
        None
    }

    fn read_part(&mut self, path: &Path, span: Duration) -> Option<()> {
        let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(self.read.1)).ok()?;
        file.read_to_end(&mut bytes).ok()?;
        let mut rest = &bytes[..];
        loop {
            let length = self.reader.add_chunk(rest)?;
            (rest, self.read.1) = (&rest[length..], self.read.1 + length as u64);
            let Profile { samples, stalls, listings, deopts, .. } = &mut self.reader.profile;
            (*stalls, *listings, *deopts) = Default::default();
            if self.read <= self.sent {
                samples.clear();
            }
            if samples.first().zip(samples.last()).is_some_and(|(first, last)| {
                last.time.abs_diff(first.time) >= span.as_nanos() as u64
            }) {
                return Some(());
            }
        }
    }

    /// Notes that all that has been read has been sent. On a full disk, only a restart forgets that.
    pub fn commit(&mut self) {
        self.sent = self.read;
        let _ = save(&self.file, self.sent);
    }

    /// How many bytes have not been sent.
    pub fn backlog(&self) -> u64 {
        let parts = history::parts(&self.folder).unwrap_or_default();
        let unsent = |part: &history::Part| {
            part.bytes.saturating_sub(if part.begun == self.sent.0 { self.sent.1 } else { 0 })
        };
        parts.iter().filter(|part| part.begun >= self.sent.0).map(unsent).sum()
    }
}
