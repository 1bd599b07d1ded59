//! Scripts and their functions, as the heap and the log both give them.

use std::rc::Rc;

use super::Source;
use crate::profile::{Function, Kind, Position};

/// A script.
#[derive(Debug)]
pub struct Script {
    /// Its path or URL.
    pub name: Option<String>,
    /// Its text, if that can be read.
    pub source: Option<Source>,
    /// A hash of its text.
    pub hash: u64,
    /// What its `sourceMappingURL` comment says.
    pub source_map_url: Option<String>,
    /// Where its embedder says that it starts, from 0.
    pub(super) origin: (i32, i32),
}

/// A function of a script.
#[derive(Debug)]
pub struct JsFunction {
    /// Its name; empty if it has none.
    pub name: String,
    /// Its script.
    pub script: Rc<Script>,
    /// The offset of its parameters in the script.
    pub start: Option<u32>,
    /// The position of its parameters.
    pub position: Option<Position>,
    /// Whether it is known to be a class's constructor, whose name stands at the class's start.
    pub is_constructor: bool,
}

/// One of the calls that a frame stands for: a function, if it is known, and an offset in its script.
pub type Call = (Option<Rc<JsFunction>>, Option<u32>);

/// No chain of inlined calls is longer.
pub(super) const MAX_INLINED_DEPTH: usize = 256;

impl Script {
    /// The position of `offset` as V8 reports it, which counts from the embedder's origin.
    pub fn position(&self, offset: u32) -> Option<Position> {
        let Position { line, column } = self.source.as_ref()?.position(offset)?;
        let column =
            if line == 1 { column.saturating_add_signed(self.origin.1).max(1) } else { column };
        Some(Position { line: line.saturating_add_signed(self.origin.0).max(1), column })
    }
}

impl JsFunction {
    /// The function as a profile has it, before any source map.
    pub fn describe(&self) -> Function {
        let name = if self.name.is_empty() { Function::ANONYMOUS } else { &self.name };
        Function {
            file: self.script.name.clone(),
            position: self.position,
            // Scripts without names differ only in their text.
            identity: if self.script.name.is_none() { self.script.hash } else { 0 },
            ..Function::named(Kind::Js, name)
        }
    }
}
