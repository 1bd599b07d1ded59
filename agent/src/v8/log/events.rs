//! The events of a log that are not about where code is.

use std::ops::Range;
use std::rc::Rc;

use clap::ValueEnum;

use super::code::{LoggedCode, Place};
use super::fields::Fields;
use crate::profile::{Position, VmState};
use crate::v8::names;

/// What a log tells its reader.
pub enum LogEvent<'a> {
    /// An isolate's log begins.
    Start,
    /// Executable memory of the file at `path` ends at `range.end`, and the file at `range.start`.
    Library {
        /// The file.
        path: String,
        /// From where its first byte would be.
        range: Range<u64>,
    },
    /// The nanoseconds between two ticks.
    Interval(u64),
    /// A sample.
    Tick(Tick<'a>),
    /// Optimized code was left or thrown away.
    Deopt(LoggedDeopt),
}

/// A sample.
pub struct Tick<'a> {
    /// Nanoseconds since the log began.
    pub time: u64,
    /// Where it ran, or the embedder's callback that it ran under.
    pub leaf: u64,
    /// The word on top of the stack: the return address, if the leaf has no frame.
    pub top_of_stack: u64,
    /// What V8 was doing.
    pub state: VmState,
    /// The callers, innermost first and between commas: return addresses, or addresses in bytecode.
    pub callers: &'a [u8],
}

/// A deoptimization.
pub struct LoggedDeopt {
    /// Nanoseconds since the log began.
    pub time: u64,
    /// The optimized code.
    pub code: Rc<LoggedCode>,
    /// Where in that code's source.
    pub place: Place,
    /// The same as a file and a position, for a log that has no scripts.
    pub printed_place: Option<(String, Position)>,
    /// `eager`, `lazy` or `dependency-change`.
    pub kind: String,
    /// Why.
    pub reason: String,
}

impl<'a> Tick<'a> {
    /// V8 follows no more callers.
    pub const MAX_CALLERS: usize = 255;

    pub(super) fn parse(mut fields: Fields<'a>) -> Option<Self> {
        let (pc, time) = (fields.address()?, fields.time()?);
        let (in_callback, word) = (fields.text() == b"1", fields.address()?);
        let state = VmState::value_variants()
            .get(fields.number::<usize>()?)
            .copied()
            .unwrap_or(VmState::Other);
        // `overflow` says that ticks before this one were dropped.
        if fields.0.starts_with(b"overflow") {
            fields.text();
        }
        let (leaf, top_of_stack) = if in_callback { (word, 0) } else { (pc, word) };
        Some(Self { time, leaf, top_of_stack, state, callers: fields.0 })
    }
}

impl LoggedDeopt {
    /// `fields` are those after the code's address.
    pub(super) fn parse(time: u64, code: Rc<LoggedCode>, mut fields: Fields) -> Self {
        let place = Place { inlining: fields.number(), offset: fields.number() };
        let (kind, printed, reason) = (fields.string(), fields.string(), fields.string());
        // `<a.js:1:2> inlined at <b.js:3:4>`
        let innermost = printed.split("> inlined at <").next().unwrap_or_default();
        let printed_place = names::split_position(innermost.trim_matches(['<', '>']))
            .map(|(file, position)| (file.into(), position));
        let kind = kind.trim_start_matches("deopt-").into();
        Self { time, code, place, printed_place, kind, reason }
    }
}
