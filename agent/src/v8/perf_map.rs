//! `perf-PID.map`, which V8 writes under `--perf-basic-prof`: `START SIZE NAME` for each piece of
//! code and bytecode, before it first runs.

use std::fs::File;
use std::ops::Range;

use super::growing_file::GrowingFile;
use super::growth::Growth;
use super::{CodeEvent, CodeSource, Description, Record, fingerprint, names};

/// V8 cuts names at 4,096 bytes.
const MAX_ENTRY_BYTES: usize = 4096 + 64;
/// No code object is larger. A damaged size would evict everything after it.
const MAX_CODE_BYTES: u64 = 1 << 28;

pub(super) struct PerfMap {
    file: GrowingFile,
    growth: Growth,
    position: u64,
    /// Where the entry starts that a line which is none would continue.
    last_entry: Option<u64>,
}

impl PerfMap {
    pub fn new(file: File) -> Self {
        Self {
            file: GrowingFile::new(file),
            growth: Growth::default(),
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
        self.growth.observe(&mut self.file, || (self.position, self.last_entry) = (0, None))
    }

    fn bytes(&self) -> u64 {
        self.file.len()
    }

    fn horizon(&self) -> u64 {
        self.growth.observed_at
    }

    fn next_event(&mut self, time: u64) -> Option<CodeEvent> {
        loop {
            let (length, born) = self.growth.due(time)?;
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
                    self.growth.pass();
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
