//! Streams V8's logs into one profile.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::Result;

use super::stream::Stream;
use crate::code_map::Born;
use crate::process::{Opener, Process};
use crate::profile::{Anchor, Profile};
use crate::resolver::{Options, TickResolver};
use crate::v8::{Log, Reading, pid_of_log};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Logs {
    resolver: TickResolver,
    last_written: SystemTime,
}

impl Logs {
    pub fn new(options: Options) -> Self {
        let myself = Process::open(std::process::id());
        let root = myself.and_then(|myself| myself.root()).ok().map(Rc::new);
        Self {
            resolver: TickResolver::new(options, Opener { process: None, root }),
            last_written: SystemTime::UNIX_EPOCH,
        }
    }

    /// Reads one log. `advance` hears how much of its file has been read.
    pub fn read(
        &mut self,
        path: &Path,
        mut stream: Stream,
        mut advance: impl FnMut(u64),
    ) -> Result<()> {
        self.resolver.start_log(pid_of_log(path).unwrap_or(0));
        self.last_written = self.last_written.max(stream.file.metadata()?.modified()?);
        let (mut log, mut reading) = (Log::default(), Reading::default());
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let bytes = match stream.bytes.read(&mut chunk) {
                Ok(0) => break,
                // A cut gzip file ends as a cut log does.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                length => &chunk[..length?],
            };
            log.read(&mut reading, bytes, Born::at(0), |log, event| self.resolver.take(log, event));
            advance(stream.position());
        }
        self.resolver.profile.counters += log.counters;
        // Freeing every piece of code takes longer than some reports.
        std::mem::forget((log, reading));
        Ok(())
    }

    /// The profile, and what the user should know.
    pub fn finish(self) -> (Profile, Vec<String>) {
        let (mut profile, mut notices) = (self.resolver.profile, self.resolver.scripts.notices);
        profile.samples.sort_by_key(|sample| sample.time);
        // A log counts from its own start, and ends when its file was last written.
        let last_deopt = profile.deopts.iter().map(|deopt| deopt.time).max();
        let end = profile.samples.last().map(|sample| sample.time).max(last_deopt).unwrap_or(0);
        let wall = self.last_written.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        profile.anchors.push(Anchor { monotonic: end, wall: wall.as_nanos() as i64 });
        if let damaged @ 1.. = profile.counters.damaged_records {
            notices.push(format!(
                "lines of the log that are not as V8 writes them were skipped: {damaged}"
            ));
        }
        if profile.samples.is_empty() {
            notices.push("the log has no ticks; V8 writes them under --prof".into());
        }
        (profile, notices)
    }
}
