//! Samples running processes on a thread of its own, for a front end that shows them meanwhile.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use anyhow::Result;

use super::{Feed, Sampling};
use crate::profile::Profile;
use crate::recording::Reader;

const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// Older segments are dropped, so that memory stays flat.
const SEGMENTS_KEPT: usize = 2;

#[derive(Default)]
struct Recent {
    /// Each with its number.
    segments: VecDeque<(u64, Vec<u8>)>,
    notices: Vec<String>,
    ended: bool,
}

/// The recent past of some processes. Sampling stops when it is dropped.
pub struct Watch {
    /// The processes' pids and names.
    pub title: String,
    /// What the user should be told.
    pub notices: Vec<String>,
    /// Whether sampling has ended.
    pub ended: bool,
    /// When it was last refreshed, on the clock of the samples.
    pub refreshed: u64,
    recent: Arc<Mutex<Recent>>,
    reader: Reader,
    /// The first segment that `reader` has, the last, and how much of that.
    read: (u64, u64, usize),
}

impl Watch {
    /// Returns once sampling has begun.
    pub fn start(pids: Vec<u32>, sampling: Sampling) -> Result<Self> {
        let (recent, (started, start)) = (Arc::<Mutex<Recent>>::default(), mpsc::channel());
        let shared = recent.clone();
        std::thread::spawn(move || {
            let result = super::block_on(async {
                let (feed, title) = Feed::attach(&pids, &sampling)?;
                started.send(Ok(title))?;
                sample(feed, &shared).await
            });
            let mut recent = shared.lock().unwrap_or_else(PoisonError::into_inner);
            recent.ended = true;
            if let Err(error) = result {
                recent.notices.push(format!("{error:#}"));
                let _ = started.send(Err(error));
            }
        });
        let (title, reader) = (start.recv()??, Reader::default());
        Ok(Self {
            title,
            notices: Vec::new(),
            ended: false,
            refreshed: 0,
            recent,
            reader,
            read: (0, 0, 0),
        })
    }

    /// What had been sampled at the last [`Self::refresh`].
    pub fn profile(&self) -> &Profile {
        &self.reader.profile
    }

    /// Takes in what has been sampled since.
    pub fn refresh(&mut self) {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        self.notices.append(&mut recent.notices);
        (self.ended, self.refreshed) = (recent.ended, crate::process::now());
        let oldest = recent.segments.front().map_or(0, |segment| segment.0);
        if oldest != self.read.0 {
            (self.reader, self.read) = (Reader::default(), (oldest, oldest, 0));
        }
        let (_, last, length) = self.read;
        let mut new = Vec::new();
        for (number, bytes) in recent.segments.iter().filter(|segment| segment.0 >= last) {
            new.extend_from_slice(&bytes[if *number == last { length } else { 0 }..]);
            self.read = (oldest, *number, bytes.len());
        }
        drop(recent);
        let mut rest = &new[..];
        while let Some(length) = self.reader.add_chunk(rest) {
            rest = &rest[length..];
        }
        self.reader.settle();
    }
}

async fn sample(mut feed: Feed, shared: &Arc<Mutex<Recent>>) -> Result<()> {
    while Arc::strong_count(shared) > 1 {
        feed.session.wait().await;
        feed.session.drain();
        let ended = feed.session.pids().next().is_none();
        if ended {
            feed.session.finish();
        } else if feed.flushed.elapsed() < FLUSH_INTERVAL {
            continue;
        }
        let flush = feed.flush()?;
        feed.session.maintain()?;
        let mut recent = shared.lock().unwrap_or_else(PoisonError::into_inner);
        recent.notices.append(&mut feed.session.notices);
        match recent.segments.back_mut() {
            Some((_, bytes)) if !flush.starts_segment => bytes.extend(flush.bytes),
            last => {
                let number = last.map_or(0, |last| last.0 + 1);
                recent.segments.push_back((number, flush.bytes));
            }
        }
        if recent.segments.len() > SEGMENTS_KEPT {
            recent.segments.pop_front();
        }
        if ended {
            break;
        }
    }
    Ok(())
}
