//! Writes the history, on a thread of its own, so that a slow disk does not hold up sampling.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::config::History;
use super::log;
use super::metrics::Metrics;
use crate::live::Flush;
use crate::output::{self, Output};
use crate::recording::{HEADER, history};

/// About a minute's.
const MAX_QUEUED_JOBS: usize = 32;
/// A part is ended at this part of the history's size or age, so that little goes with it.
const PARTS_AT_LEAST: u32 = 8;
const RETENTION_INTERVAL: Duration = Duration::from_mins(1);

enum Job {
    Write(Flush, History),
    /// Runs once all before it is on the disk.
    Then(Box<dyn FnOnce() + Send>),
}

/// The handle of the thread.
pub(super) struct Store {
    jobs: SyncSender<Job>,
    thread: JoinHandle<()>,
    wants_segment: Arc<AtomicBool>,
    /// Whether a chunk was dropped here, without which the rest of its segment is of no use.
    dropping: bool,
    metrics: Metrics,
}

struct Disk {
    folder: PathBuf,
    /// The same, open and locked.
    directory: File,
    /// The part that is being written, its length, and when it was begun.
    part: Option<(File, u64, Instant)>,
    retained: Option<Instant>,
    failing: bool,
    wants_segment: Arc<AtomicBool>,
    metrics: Metrics,
}

impl Store {
    pub fn open(folder: &Path, metrics: &Metrics) -> Result<Self> {
        let cannot_use = || format!("cannot use {}", folder.display());
        output::make_folder(folder).with_context(cannot_use)?;
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).with_context(cannot_use)?;
        let directory = File::open(folder).with_context(cannot_use)?;
        directory
            .try_lock()
            .ok()
            .with_context(|| format!("another v8tap daemon is using {}", folder.display()))?;
        let wants_segment = Arc::<AtomicBool>::default();
        let mut disk = Disk {
            folder: folder.into(),
            directory,
            part: None,
            retained: None,
            failing: false,
            wants_segment: wants_segment.clone(),
            metrics: metrics.clone(),
        };
        let (jobs, queue) = sync_channel(MAX_QUEUED_JOBS);
        let thread = std::thread::spawn(move || {
            for job in queue {
                match job {
                    Job::Write(flush, limits) => disk.take(&flush, limits),
                    Job::Then(action) => action(),
                }
            }
        });
        Ok(Self { jobs, thread, wants_segment, dropping: false, metrics: metrics.clone() })
    }

    /// Queues `flush`, and returns whether the next one should start a segment.
    pub fn write(&mut self, flush: Flush, limits: History) -> bool {
        // What the disk wished before this flush, a new segment has granted.
        let wanted = self.wants_segment.swap(false, Ordering::Relaxed) && !flush.starts_segment;
        let samples = flush.samples;
        self.dropping = self.dropping && !flush.starts_segment
            || self.jobs.try_send(Job::Write(flush, limits)).is_err();
        if self.dropping {
            self.metrics.unwritten.inc_by(samples);
        }
        wanted || self.dropping
    }

    /// Runs `action` once all that has been queued is on the disk. Returns whether it will.
    pub fn then(&self, action: impl FnOnce() + Send + 'static) -> bool {
        self.jobs.try_send(Job::Then(Box::new(action))).is_ok()
    }

    /// Waits for all that has been queued.
    pub fn close(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

impl Disk {
    fn take(&mut self, flush: &Flush, limits: History) {
        if flush.starts_segment || self.retained.is_none_or(|at| at.elapsed() > RETENTION_INTERVAL)
        {
            self.retain(limits);
        }
        let result =
            if flush.starts_segment { self.begin(&flush.bytes) } else { self.append(&flush.bytes) };
        match (result, &self.part) {
            (Err(error), _) if !self.failing => {
                self.failing = true;
                log::warn(&format!(
                    "cannot write the history in {}, so samples are dropped until that changes: {error:#}",
                    self.folder.display()
                ));
            }
            (Ok(()), Some(_)) if self.failing => {
                self.failing = false;
                log::info("The history is being written again");
            }
            _ => {}
        }
        if self.part.is_none() {
            self.metrics.unwritten.inc_by(flush.samples);
        }
        let is_full = |(_, length, begun): &(File, u64, Instant)| {
            *length > limits.max_size.0 / u64::from(PARTS_AT_LEAST)
                || begun.elapsed() > limits.max_age.0 / PARTS_AT_LEAST
        };
        self.wants_segment.store(self.part.as_ref().is_none_or(is_full), Ordering::Relaxed);
    }

    fn begin(&mut self, chunks: &[u8]) -> Result<()> {
        self.part = None;
        // Names keep their order when the clock is set back.
        let after = history::parts(&self.folder)?
            .last()
            .map(|last| last.begun + SignedDuration::from_millis(1));
        let output = Output::replacing(
            &self.folder.join(history::name(after.unwrap_or_default().max(Timestamp::now()))),
        )?;
        output.file().write_all(&[&HEADER[..], chunks].concat())?;
        output.file().sync_data()?;
        let (file, _) = output.publish()?;
        self.directory.sync_all()?;
        self.part = Some((file, (HEADER.len() + chunks.len()) as u64, Instant::now()));
        Ok(())
    }

    fn append(&mut self, chunks: &[u8]) -> Result<()> {
        let Some((mut file, length, begun)) = self.part.take_if(|_| !chunks.is_empty()) else {
            return Ok(());
        };
        let written: io::Result<()> = file.write_all(chunks).and_then(|()| file.sync_data());
        // Half a chunk would read as damage.
        written.inspect_err(|_| _ = file.set_len(length))?;
        self.part = Some((file, length + chunks.len() as u64, begun));
        Ok(())
    }

    /// Deletes the oldest parts, leaving room for the newest to grow.
    fn retain(&mut self, History { max_age, max_size }: History) {
        self.retained = Some(Instant::now());
        let (parts, now) = (history::parts(&self.folder).unwrap_or_default(), Timestamp::now());
        let mut bytes: u64 = parts.iter().map(|part| part.bytes).sum();
        for part in parts.split_last().map_or(&[][..], |(_, older)| older) {
            let too_old = now
                .duration_since(part.modified)
                .try_into()
                .is_ok_and(|age: Duration| age > max_age.0);
            let too_much = bytes > max_size.0 - max_size.0 / u64::from(PARTS_AT_LEAST);
            if (too_old || too_much) && fs::remove_file(&part.path).is_ok() {
                bytes -= part.bytes;
            }
        }
        self.metrics.history_bytes.set(bytes.cast_signed());
    }
}
