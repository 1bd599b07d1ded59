//! Times for the lines of a file that has none: each gets the interval in which the file grew to
//! hold it.

use std::collections::VecDeque;

use super::growing_file::GrowingFile;
use crate::code_map::Born;
use crate::process::now;

#[derive(Default)]
pub(super) struct Growth {
    /// The lengths that the file was seen to reach and that are not read yet, with when it did.
    steps: VecDeque<(u64, Born)>,
    pub observed_at: u64,
}

impl Growth {
    /// Measures `file`, and returns whether it has changed. `truncated` is called if it has shrunk.
    pub fn observe(&mut self, file: &mut GrowingFile, truncated: impl FnOnce()) -> bool {
        let (before, length) = (now(), file.len());
        if file.measure() {
            truncated();
            self.steps.clear();
        }
        let changed = file.len() != length;
        if changed {
            self.steps.push_back((file.len(), Born { earliest: self.observed_at, latest: now() }));
        }
        self.observed_at = before;
        changed
    }

    /// The next length to read up to, if the file may have reached it by `time`.
    pub fn due(&self, time: u64) -> Option<(u64, Born)> {
        self.steps.front().copied().filter(|(_, born)| born.earliest <= time)
    }

    /// The file has been read up to that length.
    pub fn pass(&mut self) {
        self.steps.pop_front();
    }
}
