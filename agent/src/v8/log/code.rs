//! Code, functions and scripts as the log lists them. They stay as they were written until a sample
//! needs them, as most never have one.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use super::fields::{self, lettered};
use crate::profile::{Function, Position, Tier};
use crate::v8::script::MAX_INLINED_DEPTH;
use crate::v8::{Call, JsFunction, Script, Source, fingerprint, names};

/// A script's `sourceMappingURL` comment is looked for in this many lines at its end.
const COMMENT_LINES: usize = 4;

pub(super) struct LoggedScript {
    escaped: Cell<Box<[u8]>>,
    read: OnceCell<Rc<Script>>,
}

/// A JS function.
pub struct LoggedFunction {
    /// `name file:line:column`
    pub(super) title: Box<[u8]>,
    /// Its script, and where it starts in that.
    pub(super) place: OnceCell<(Rc<LoggedScript>, u32)>,
    read: OnceCell<Rc<JsFunction>>,
}

/// Whose code some code is.
pub enum LoggedOwner {
    /// A JS function's.
    Js(Rc<LoggedFunction>),
    /// A regexp's, or wasm's, or V8's own.
    Other(Function),
}

/// One piece of code or bytecode.
pub struct LoggedCode {
    /// Unique in its log.
    pub number: u64,
    /// Where it starts now.
    pub start: Cell<u64>,
    /// Its size in bytes.
    pub size: u32,
    /// Whose it is.
    pub owner: LoggedOwner,
    /// Its compiler.
    pub tier: Option<Tier>,
    pub(super) tables: OnceCell<Tables>,
}

pub(super) struct Tables {
    positions: Table,
    inlinings: Table,
    inlined: Box<[Option<Rc<LoggedFunction>>]>,
}

/// A table's text, until its rows are needed.
struct Table(Cell<Box<[u8]>>, OnceCell<Box<[Row]>>);

/// A code offset and what runs there, or an inlined function's index and its call.
type Row = (Option<u32>, Place);

/// A place in a script.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub(super) offset: Option<u32>,
    pub(super) inlining: Option<u32>,
}

impl PartialEq for LoggedCode {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl LoggedScript {
    pub fn new(escaped: &[u8]) -> Self {
        Self { escaped: Cell::new(escaped.into()), read: OnceCell::new() }
    }

    /// The log does not say where the embedder starts a script, but a function's `start` and
    /// `position` do.
    fn read(&self, name: Option<String>, start: u32, position: Option<Position>) -> Rc<Script> {
        let read = || {
            let source = Source::new(fields::text(&self.escaped.take()));
            let origin = position.zip(source.position(start)).map(|(reported, own)| {
                let columns = if own.line == 1 { reported.column } else { own.column };
                (
                    reported.line.wrapping_sub(own.line).cast_signed(),
                    columns.wrapping_sub(own.column).cast_signed(),
                )
            });
            Rc::new(Script {
                name,
                hash: fingerprint(source.text.bytes()),
                source_map_url: source_map_url(&source),
                source: Some(source),
                origin: origin.unwrap_or_default(),
            })
        };
        self.read.get_or_init(read).clone()
    }
}

fn source_map_url(source: &Source) -> Option<String> {
    const COMMENT: &str = "//# sourceMappingURL=";
    let last = source.position(source.text.length())?.line;
    let mut lines = (1..=last).rev().take(COMMENT_LINES).filter_map(|line| source.line(line));
    let url = |line: std::ops::Range<u32>| {
        let after = line.start + COMMENT.len() as u32;
        (source.text.slice(line.start..after) == COMMENT)
            .then(|| source.text.slice(after..line.end).trim().into())
    };
    lines.find_map(url)
}

impl LoggedFunction {
    pub(super) fn new(title: &[u8]) -> Self {
        Self { title: title.into(), place: OnceCell::new(), read: OnceCell::new() }
    }

    /// The function, with its script.
    pub fn read(&self) -> Rc<JsFunction> {
        let read = || {
            let title = String::from_utf8_lossy(&self.title);
            let (name, file, position) = names::split_title(&title);
            let file = (!file.is_empty()).then(|| fields::string(file).into_owned());
            let script = match self.place.get() {
                Some((script, start)) => script.read(file, *start, position),
                None => Rc::new(Script {
                    name: file,
                    source: None,
                    hash: 0,
                    source_map_url: None,
                    origin: (0, 0),
                }),
            };
            let start = self.place.get().map(|&(_, start)| start);
            Rc::new(JsFunction {
                name: name.into(),
                script,
                start,
                position,
                is_constructor: false,
            })
        };
        self.read.get_or_init(read).clone()
    }
}

impl Tables {
    pub fn new(
        positions: &[u8],
        inlinings: &[u8],
        inlined: Box<[Option<Rc<LoggedFunction>>]>,
    ) -> Self {
        let table = |text: &[u8]| Table(Cell::new(text.into()), OnceCell::new());
        Self { positions: table(positions), inlinings: table(inlinings), inlined }
    }
}

impl Table {
    fn rows(&self) -> &[Row] {
        self.1.get_or_init(|| {
            let mut rows: Vec<(_, Place)> = Vec::new();
            for (letter, number) in lettered(&self.0.take()) {
                match (letter, rows.last_mut()) {
                    (b'O', Some(row)) => row.1.offset = number,
                    (b'I', Some(row)) => row.1.inlining = number,
                    _ => rows.push((number, Place::default())),
                }
            }
            rows.into()
        })
    }
}

impl LoggedCode {
    /// The place of the instruction at `offset`.
    pub fn place_at(&self, offset: u32) -> Place {
        let rows = self.tables.get().map_or(&[][..], |tables| tables.positions.rows());
        let before = &rows[..rows.partition_point(|&(start, _)| start <= Some(offset))];
        before.last().map_or_else(Place::default, |&(_, place)| place)
    }

    /// The calls that `place` stands for, the innermost first. None, if this is not JS.
    pub fn calls(&self, mut place: Place) -> Vec<Call> {
        let LoggedOwner::Js(outer) = &self.owner else { return Vec::new() };
        let mut calls = Vec::new();
        while let Some(tables) = self.tables.get()
            && let Some(&(index, call)) =
                place.inlining.and_then(|index| tables.inlinings.rows().get(index as usize))
            && calls.len() < MAX_INLINED_DEPTH
        {
            let function =
                index.map_or(Some(outer), |index| tables.inlined.get(index as usize)?.as_ref());
            calls.push((function.map(|function| function.read()), place.offset));
            place = call;
        }
        calls.push((Some(outer.read()), place.offset.filter(|_| place.inlining.is_none())));
        calls
    }
}
