//! `perf-PID.map`, which V8 writes under `--perf-basic-prof`: `START SIZE NAME` for each piece of
//! code and bytecode, before it first runs. It has no times, so a line gets the interval in which
//! the file grew to hold it.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;

use super::growing_file::GrowingFile;
use super::{CodeEvent, CodeSource, Description, Record, fingerprint, names};
use crate::code_map::Born;
use crate::process::now;

/// V8 cuts names at 4,096 bytes.
const MAX_ENTRY_BYTES: usize = 4096 + 64;
/// No code object is larger. A damaged size would evict everything after it.
const MAX_CODE_BYTES: u64 = 1 << 28;

pub(super) struct PerfMap {
    file: GrowingFile,
    /// The lengths that the file was seen to reach and that are not read yet, with when it did.
    growth: VecDeque<(u64, Born)>,
    observed_at: u64,
    position: u64,
    /// Where the entry starts that a line which is none would continue.
    last_entry: Option<u64>,
}

impl PerfMap {
    pub fn new(file: File) -> Self {
        Self {
            file: GrowingFile::new(file),
            growth: VecDeque::new(),
            observed_at: 0,
            position: 0,
            last_entry: None,
        }
    }

    /// Whether the line at `start` is more of a name that has a newline in it.
    fn continues_a_name(&self, start: u64) -> bool {
        self.last_entry.filter(|&entry| start - entry < MAX_ENTRY_BYTES as u64).is_some_and(
            |entry| {
                let before = self.file.bytes(entry, (start - entry - 1) as usize);
                parse_line(&before).is_some_and(|(_, name)| !names::is_whole(name))
            },
        )
    }
}

impl CodeSource for PerfMap {
    fn observe(&mut self) -> bool {
        let (before, length) = (now(), self.file.len());
        if self.file.measure() {
            (self.position, self.last_entry) = (0, None);
            self.growth.clear();
        }
        let grew = self.file.len() != length;
        if grew {
            self.growth
                .push_back((self.file.len(), Born { earliest: self.observed_at, latest: now() }));
        }
        self.observed_at = before;
        grew
    }

    fn horizon(&self) -> u64 {
        self.observed_at
    }

    fn next_event(&mut self, time: u64) -> Option<CodeEvent> {
        loop {
            let (length, born) = *self.growth.front().filter(|(_, born)| born.earliest <= time)?;
            let offset = self.position;
            let bytes =
                self.file.next_bytes(offset, MAX_ENTRY_BYTES.min((length - offset) as usize));
            let Some(end) = memchr::memchr(b'\n', bytes) else {
                if bytes.len() == MAX_ENTRY_BYTES {
                    // Count a run of garbage once, at its end, but keep what follows a hole.
                    self.position +=
                        memchr::memrchr(0, bytes).map_or(bytes.len(), |nul| nul + 1) as u64;
                } else {
                    // The rest of the line is not written yet, so its code is not running.
                    self.growth.pop_front();
                }
                continue;
            };
            // Emptying the file while V8 writes to it leaves a hole before the next line.
            let hole = memchr::memrchr(0, &bytes[..end]).map_or(0, |nul| nul + 1);
            let (line, offset) = (&bytes[hole..end], offset + hole as u64);
            self.position += end as u64 + 1;
            if let Some((range, _)) = parse_line(line) {
                self.last_entry = Some(offset);
                return Some(CodeEvent::Load {
                    range,
                    record: Record { offset, fingerprint: fingerprint(line) },
                    born,
                });
            } else if !self.continues_a_name(offset) {
                self.last_entry = None;
                return Some(CodeEvent::Damage);
            }
        }
    }

    fn describe(&mut self, record: Record) -> Option<Description> {
        let bytes = self.file.bytes(record.offset, MAX_ENTRY_BYTES);
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let first = lines.next().filter(|line| fingerprint(line) == record.fingerprint)?;
        let first = parse_line(first)?.1;
        let mut name = first.to_vec();
        while !names::is_whole(&name) {
            let Some(line) = lines.next().filter(|line| parse_line(line).is_none()) else {
                name.truncate(first.len());
                break;
            };
            name.push(b'\n');
            name.extend_from_slice(line);
        }
        Some(names::parse(&String::from_utf8_lossy(&name)))
    }
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, &[u8])> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
    };
    let (start, size) = (number()?, number().filter(|&size| size <= MAX_CODE_BYTES)?);
    Some((start..start.checked_add(size)?, fields.next().filter(|name| !name.is_empty())?))
}

#[cfg(test)]
mod tests;
