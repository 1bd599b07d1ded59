//! Turns what a session samples into the chunks of a recording.

use std::time::Instant;

use anyhow::Result;

use super::{LoopActivity, Sampling, Session};
use crate::recording::Writer;

/// A session, with its writer.
pub struct Feed {
    /// The session.
    pub session: Session,
    /// When it was last flushed.
    pub flushed: Instant,
    writer: Writer,
    /// When the segment's first chunk was made, if it has been.
    segment_started: Option<Instant>,
}

/// What has been sampled since the last flush.
#[derive(Debug)]
pub struct Flush {
    /// Whole chunks.
    pub bytes: Vec<u8>,
    /// Whether they stand alone.
    pub starts_segment: bool,
    /// How many samples they hold.
    pub samples: u64,
    /// How many of those did not reach their thread's first frame.
    pub cut: u64,
    /// How many have a frame without a name.
    pub unnamed: u64,
    /// How many more the kernel had no room for.
    pub lost: u64,
    /// What each target's event loops did.
    pub loops: Vec<LoopActivity>,
}

impl Feed {
    /// Starts sampling the processes `pids`, and returns their pids and names too.
    pub fn attach(pids: &[u32], sampling: &Sampling) -> Result<(Self, String)> {
        let processes: Vec<_> = pids.iter().copied().map(super::find).collect::<Result<_>>()?;
        let mut feed = Self::with_room(sampling, pids.len() as u32)?;
        let title = feed.session.attach(&processes)?;
        Ok((feed, title))
    }

    /// Gets ready to sample any number of processes.
    pub fn new(sampling: &Sampling) -> Result<Self> {
        Self::with_room(sampling, u32::MAX)
    }

    fn with_room(sampling: &Sampling, most_targets: u32) -> Result<Self> {
        super::own_process::prepare()?;
        let session = Session::new(sampling.clone(), most_targets)?;
        Ok(Self { session, flushed: Instant::now(), writer: Writer::new()?, segment_started: None })
    }

    /// Takes out what has been named.
    pub fn flush(&mut self) -> Result<Flush> {
        let (appetite, loops) = (self.session.sampling.appetite, self.session.take_loop_activity());
        let resolver = self.session.cut_off();
        let profile = &mut resolver.profile;
        let flush = Flush {
            starts_segment: self.segment_started.is_none(),
            samples: profile.samples.len() as u64,
            cut: profile.samples.iter().filter(|sample| !sample.complete).count() as u64,
            unnamed: std::mem::take(&mut resolver.unnamed),
            lost: profile.counters.lost,
            loops,
            bytes: self.writer.append(profile)?,
        };
        self.flushed = Instant::now();
        let age = self.segment_started.get_or_insert(self.flushed).elapsed();
        if profile.weight() > appetite.segment_bytes || age > appetite.segment_duration {
            self.start_segment();
        }
        Ok(flush)
    }

    /// Starts again with empty tables. What has been named since the last flush is dropped.
    pub fn start_segment(&mut self) {
        self.session.resolver.start_segment();
        self.writer.start_segment();
        self.segment_started = None;
    }
}
