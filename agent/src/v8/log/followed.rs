//! A log that its process is still writing. V8 flushes every line, before the code runs.

use std::fs::File;

use super::{Log, LogEvent, LoggedDeopt, Reading};
use crate::v8::growing_file::GrowingFile;
use crate::v8::growth::Growth;

const CHUNK_BYTES: u64 = 256 << 10;

/// One isolate's log.
pub struct FollowedLog {
    file: GrowingFile,
    growth: Growth,
    position: u64,
    reading: Reading,
    /// The log's times count from a moment that it does not give, and that is no later than this.
    began: u64,
}

impl FollowedLog {
    /// Follows `file` from its start.
    pub fn new(file: File) -> Self {
        Self {
            file: GrowingFile::new(file),
            growth: Growth::default(),
            position: 0,
            reading: Reading::default(),
            began: u64::MAX,
        }
    }

    /// Notes how far it has grown, and returns whether it has.
    pub fn observe(&mut self) -> bool {
        self.growth.observe(&mut self.file, || {
            self.position = 0;
            self.reading.partial.clear();
        })
    }

    /// Its size, as it was last observed.
    pub fn bytes(&self) -> u64 {
        self.file.len()
    }

    /// The time before which all code has been observed.
    pub fn horizon(&self) -> u64 {
        self.growth.observed_at
    }

    /// Reads what may have happened by `time` into `log`, and adds its deopts to `deopts`.
    pub fn catch_up(&mut self, log: &mut Log, time: u64, deopts: &mut Vec<LoggedDeopt>) {
        while let Some((length, born)) = self.growth.due(time) {
            let known = deopts.len();
            while self.position < length {
                let wanted = CHUNK_BYTES.min(length - self.position);
                let bytes = self.file.bytes(self.position, wanted as usize);
                log.read(&mut self.reading, &bytes, born, |_, event| {
                    if let LogEvent::Deopt(deopt) = event {
                        deopts.push(deopt);
                    }
                });
                self.position += wanted;
            }
            let new = &mut deopts[known..];
            let latest = new.last().map_or(0, |deopt| deopt.time).max(self.reading.time);
            self.began = self.began.min(born.latest.saturating_sub(latest));
            for deopt in new {
                deopt.time += self.began;
            }
            self.growth.pass();
        }
    }
}
