//! V8's own log, from `--prof` or `--log-code`: one event a line. Unlike a perf map, it tells when
//! code moves, and it has scripts, positions, inlining, deopts and ticks.

mod code;
mod events;
mod fields;
mod followed;

use std::cell::{Cell, OnceCell};
use std::ops::RangeInclusive;
use std::rc::{Rc, Weak};

pub use code::{LoggedCode, LoggedOwner};
use code::{LoggedFunction, LoggedScript, Tables};
pub use events::{LogEvent, LoggedDeopt, Tick};
use fields::Fields;
pub use fields::address as logged_address;
use foldhash::HashMap;
pub use followed::FollowedLog;

use super::names;
use crate::code_map::{Born, CodeMap};
use crate::profile::{Counters, Function, Kind, Tier};

/// A longer line is skipped. One holds a whole script.
const MAX_LINE_BYTES: usize = 512 << 20;
/// V8 does not escape a function's name, so one with newlines is joined again, up to this length.
const MAX_NAME_BYTES: usize = 64 << 10;
/// V8's kinds of code from this one on are a JS function's.
const FIRST_JS_KIND: i32 = 9;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether a file that begins with `bytes` is a log, or the end of one.
pub fn is_log(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_start();
    ["v8-version,", "v8-platform,", "shared-library,", "profiler,", "code-creation,", "tick,0x"]
        .iter()
        .any(|start| bytes.starts_with(start.as_bytes()))
}

/// The code that the logs of one process have listed.
#[derive(Default)]
pub struct Log {
    code: CodeMap<Rc<LoggedCode>>,
    /// By the address of its `SharedFunctionInfo`. A function lives as long as some code of it.
    functions: HashMap<u64, Weak<LoggedFunction>>,
    prune_at: usize,
    changes: u64,
    /// What made no sense.
    pub counters: Counters,
}

/// How far one log has been read.
#[derive(Default)]
pub struct Reading {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// A `code-creation` whose name has not ended yet.
    unfinished: Vec<u8>,
    scripts: HashMap<u32, Rc<LoggedScript>>,
    /// The latest time of new code.
    time: u64,
}

impl Log {
    /// The code that certainly held `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<&Rc<LoggedCode>> {
        Some(self.code.find(address, time)?.code)
    }

    /// The code that certainly started at one of `starts` at `time`.
    pub fn starting_in(
        &self,
        starts: RangeInclusive<u64>,
        time: u64,
    ) -> impl Iterator<Item = &Rc<LoggedCode>> {
        self.code.starting_in(starts, time).map(|found| found.code)
    }

    /// How many ranges of code it remembers.
    pub fn size(&self) -> usize {
        self.code.size()
    }

    /// A number that grows whenever code comes, moves or goes.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Reads the next `bytes` of a log, which were written at `born`. A line counts once it has ended.
    pub fn read(
        &mut self,
        reading: &mut Reading,
        bytes: &[u8],
        born: Born,
        mut tell: impl FnMut(&Self, LogEvent),
    ) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let mut whole = std::mem::take(&mut reading.partial);
            let mut line = &bytes[start..end];
            if !whole.is_empty() {
                whole.extend_from_slice(line);
                line = &whole;
            }
            start = end + 1;
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            if self.line(reading, line, born, &mut tell).is_none() {
                self.counters.damaged_records += 1;
            }
        }
        if reading.partial.len() > MAX_LINE_BYTES {
            reading.partial = b"tick,".into();
        }
        reading.partial.extend_from_slice(&bytes[start..]);
    }

    /// `None` if the line is damaged.
    fn line(
        &mut self,
        reading: &mut Reading,
        line: &[u8],
        born: Born,
        tell: &mut impl FnMut(&Self, LogEvent),
    ) -> Option<()> {
        let mut unfinished = std::mem::take(&mut reading.unfinished);
        if !unfinished.is_empty() {
            if unfinished.len() < MAX_NAME_BYTES && !is_log(line) && !line.starts_with(b"code-") {
                unfinished.extend([b"\n", line].concat());
                return self.add_code(reading, Fields(&unfinished), born);
            }
            self.counters.damaged_records += 1;
        }
        let mut fields = Fields(line);
        match fields.text() {
            b"tick" => tell(self, LogEvent::Tick(Tick::parse(fields)?)),
            b"code-creation" => self.add_code(reading, fields, born)?,
            b"code-source-info" => self.add_tables(reading, fields)?,
            b"code-move" => self.move_code(fields.address()?, fields.address()?, born),
            b"code-delete" => self.changes += u64::from(self.code.delete(fields.address()?, born)),
            b"sfi-move" => {
                let (from, to) = (fields.address()?, fields.address()?);
                match self.functions.remove(&from) {
                    Some(function) => self.functions.insert(to, function),
                    None => self.functions.remove(&to),
                };
            }
            b"script-source" => {
                let (id, _name) = (fields.number()?, fields.text());
                reading.scripts.insert(id, Rc::new(LoggedScript::new(fields.0)));
            }
            b"code-deopt" => {
                let (time, _size, start) = (fields.time()?, fields.text(), fields.address()?);
                if let Some(code) = self.starting_at(start).cloned() {
                    tell(self, LogEvent::Deopt(LoggedDeopt::parse(time, code, fields)));
                }
            }
            b"shared-library" => {
                let (path, range) = (fields.string(), fields.address()?..fields.address()?);
                tell(self, LogEvent::Library { path, range });
            }
            b"profiler" if fields.text() == b"begin" => {
                tell(self, LogEvent::Interval(fields.time()?));
            }
            b"v8-version" => {
                reading.scripts.clear();
                tell(self, LogEvent::Start);
            }
            _ => {}
        }
        Some(())
    }

    fn starting_at(&self, start: u64) -> Option<&Rc<LoggedCode>> {
        self.starting_in(start..=start, u64::MAX).next()
    }

    fn add_code(&mut self, reading: &mut Reading, mut fields: Fields, born: Born) -> Option<()> {
        let whole = fields.0;
        let (tag, kind) = (str::from_utf8(fields.text()).ok()?, fields.number::<i32>()?);
        let (time, start, size) = (fields.time()?, fields.address()?, fields.number::<u32>()?);
        reading.time = time;
        let (owner, tier) = if names::FUNCTION_TAGS.contains(&tag) {
            let mark = fields.last().and_then(|mark| str::from_utf8(mark).ok());
            let tier = mark.and_then(names::tier_of_mark);
            let Some((tier, shared)) = tier.zip(fields.last().and_then(fields::address)) else {
                reading.unfinished = whole.into();
                return Some(());
            };
            let title = String::from_utf8_lossy(fields.0);
            if kind < FIRST_JS_KIND && names::split_position(&title).is_none() {
                let function = Function::named(Kind::Wasm, fields::string(&title));
                let tier = if tier == Tier::Ignition { Tier::Liftoff } else { tier };
                (LoggedOwner::Other(Function { identity: shared, ..function }), Some(tier))
            } else {
                (LoggedOwner::Js(self.function(shared, fields.0)), Some(tier))
            }
        } else if tag == "Callback" {
            // That is an address in a library, which has a better name for it.
            return Some(());
        } else {
            let name = format!("{tag}:{}", fields.string());
            (LoggedOwner::Other(names::parse(&name).function), None)
        };
        self.changes += 1;
        let code = LoggedCode {
            number: self.changes,
            start: Cell::new(start),
            size,
            owner,
            tier,
            tables: OnceCell::new(),
        };
        self.code.add(start..start.checked_add(size.into())?, Rc::new(code), born);
        Some(())
    }

    /// The function at `shared`, which is a new one if it has another title than the last.
    fn function(&mut self, shared: u64, title: &[u8]) -> Rc<LoggedFunction> {
        let known = self.functions.get(&shared).and_then(Weak::upgrade);
        known.filter(|function| *function.title == *title).unwrap_or_else(|| {
            if self.functions.len() > self.prune_at {
                self.functions.retain(|_, function| function.strong_count() > 0);
                self.prune_at = 2 * self.functions.len();
            }
            let function = Rc::new(LoggedFunction::new(title));
            self.functions.insert(shared, Rc::downgrade(&function));
            function
        })
    }

    fn move_code(&mut self, from: u64, to: u64, born: Born) {
        self.changes += 1;
        self.starting_at(from).inspect(|code| code.start.set(to));
        if !self.code.move_code(from, to, born) {
            // Code from a snapshot is not listed, and must not take the name of what it lands on.
            self.code.delete(to, born);
            self.counters.unknown_moves += 1;
        }
    }

    fn add_tables(&mut self, reading: &Reading, mut fields: Fields) -> Option<()> {
        let (start, script) = (fields.address()?, fields.number()?);
        let (first, _last) = (fields.number::<i32>()?, fields.text());
        let (positions, inlinings) = (fields.text(), fields.text());
        let Some(code) = self.starting_at(start) else { return Some(()) };
        if let LoggedOwner::Js(function) = &code.owner
            && let Some(script) = reading.scripts.get(&script)
        {
            function.place.get_or_init(|| (script.clone(), first.max(0) as u32));
        }
        let inlined = (fields.0.split(|&byte| byte == b'S').skip(1))
            .map(|shared| self.functions.get(&fields::address(shared)?)?.upgrade());
        code.tables.get_or_init(|| Tables::new(positions, inlinings, inlined.collect()));
        Some(())
    }
}

#[cfg(test)]
mod tests;
