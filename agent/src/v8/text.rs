//! JS text, whose positions count UTF-16 units, and its lines.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::lent::Lent;
use crate::profile::Position;

/// A string as V8 keeps it.
#[derive(Debug)]
pub enum Text {
    /// Latin-1.
    Narrow(Vec<u8>),
    /// UTF-16, not always valid.
    Wide(Vec<u16>),
    /// Either, in the target's memory. Nothing is added to it.
    Lent(Box<Lent>),
}

impl Default for Text {
    fn default() -> Self {
        Self::Narrow(Vec::new())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        if text.is_ascii() {
            Self::Narrow(text.into())
        } else {
            Self::Wide(text.encode_utf16().collect())
        }
    }
}

impl Text {
    pub(super) fn append(&mut self, bytes: Vec<u8>, wide: bool) {
        let units = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
        match (&mut *self, wide) {
            (Self::Narrow(narrow), false) if narrow.is_empty() => *narrow = bytes,
            (_, false) => self.extend(&bytes),
            (Self::Narrow(narrow), true) => {
                *self = Self::Wide(narrow.iter().map(|&byte| byte.into()).chain(units).collect());
            }
            (Self::Wide(text), true) => text.extend(units),
            (Self::Lent(_), _) => {}
        }
    }

    pub(super) fn extend(&mut self, latin1: &[u8]) {
        match self {
            Self::Narrow(narrow) => narrow.extend_from_slice(latin1),
            Self::Wide(wide) => wide.extend(latin1.iter().map(|&byte| u16::from(byte))),
            Self::Lent(_) => {}
        }
    }

    pub(super) fn push(&mut self, unit: u16) {
        match u8::try_from(unit) {
            Ok(byte) => self.extend(&[byte]),
            Err(_) => self.append(unit.to_le_bytes().into(), true),
        }
    }

    /// Its length in UTF-16 units.
    pub fn length(&self) -> u32 {
        match self {
            Self::Narrow(narrow) => narrow.len() as u32,
            Self::Wide(wide) => wide.len() as u32,
            Self::Lent(lent) => lent.length(),
        }
    }

    /// The UTF-16 unit at `offset`.
    pub fn unit(&self, offset: u32) -> Option<u16> {
        match self {
            Self::Narrow(narrow) => narrow.get(offset as usize).map(|&byte| byte.into()),
            Self::Wide(wide) => wide.get(offset as usize).copied(),
            Self::Lent(lent) => lent.unit(offset),
        }
    }

    /// What there is of `range`.
    pub fn slice(&self, range: Range<u32>) -> String {
        self.decode(range).0
    }

    /// The same, and whether that is all of it.
    fn decode(&self, mut range: Range<u32>) -> (String, bool) {
        let mut text = String::with_capacity(range.len().min(self.length() as usize));
        let units =
            std::iter::from_fn(|| self.unit(range.clone().next()?).inspect(|_| range.start += 1));
        text.extend(
            char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)),
        );
        (text, range.is_empty())
    }

    fn exactly(&self, range: Range<u32>) -> Option<String> {
        let (text, is_whole) = self.decode(range);
        is_whole.then_some(text)
    }

    /// All of it.
    pub fn whole(&self) -> String {
        self.slice(0..self.length())
    }

    /// Has it outlive its target. `None` if it has gone already.
    pub fn keep(&self) -> Option<()> {
        if let Self::Lent(lent) = self { lent.keep() } else { Some(()) }
    }

    /// What it holds itself.
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Narrow(narrow) => narrow,
            Self::Wide(wide) => wide.as_bytes(),
            Self::Lent(_) => &[],
        }
    }
}

/// The text of a script.
#[derive(Debug)]
pub struct Source {
    /// Its characters.
    pub text: Text,
    line_starts: Vec<u32>,
}

impl Source {
    /// At most this much of a line is shown: a minified one can be megabytes long.
    const EXCERPT: u32 = 160;

    /// Finds the lines of `text`, which end as JS ends them.
    pub fn new(text: Text) -> Self {
        let mut line_starts = vec![0];
        let end_line = |end: usize| {
            let start = end as u32 + 1;
            if (text.unit(start - 1), text.unit(start)) != (Some(13), Some(10)) {
                line_starts.push(start);
            }
        };
        match &text {
            Text::Wide(wide) => (0..wide.len())
                .filter(|&at| matches!(wide[at], 10 | 13 | 0x2028 | 0x2029))
                .for_each(end_line),
            narrow => memchr::memchr2_iter(b'\n', b'\r', narrow.bytes()).for_each(end_line),
        }
        line_starts.shrink_to_fit();
        Self { text, line_starts }
    }

    /// About how much memory it takes.
    pub(super) fn weight(&self) -> usize {
        self.text.bytes().len() + self.line_starts.as_bytes().len()
    }

    /// The line and column of `offset`.
    pub fn position(&self, offset: u32) -> Option<Position> {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (offset <= self.text.length()).then(|| Position {
            line: line as u32,
            column: offset - self.line_starts[line - 1] + 1,
        })
    }

    /// The offsets of a line, with its ending.
    pub fn line(&self, line: u32) -> Option<Range<u32>> {
        let start = *self.line_starts.get(line.checked_sub(1)? as usize)?;
        Some(start..self.line_starts.get(line as usize).copied().unwrap_or(self.text.length()))
    }

    /// The same as [`Self::excerpt`], but a short line keeps its indentation.
    pub fn indented(&self, position: Position) -> Option<String> {
        let line = self.line(position.line).filter(|line| line.len() as u32 <= Self::EXCERPT);
        line.and_then(|line| Some(self.text.exactly(line)?.trim_end().into()))
            .or_else(|| self.excerpt(position))
    }

    /// The line at `position` or, if that is long, the part of it from just before there.
    pub fn excerpt(&self, position: Position) -> Option<String> {
        let line = self.line(position.line)?;
        if line.len() as u32 <= Self::EXCERPT {
            return Some(self.text.exactly(line)?.trim().into());
        }
        let start = line
            .start
            .saturating_add(position.column.saturating_sub(Self::EXCERPT / 8))
            .min(line.end);
        let end = line.end.min(start.saturating_add(Self::EXCERPT));
        let mark = |cut: bool| if cut { "…" } else { "" };
        Some(format!(
            "{}{}{}",
            mark(start > line.start),
            self.text.exactly(start..end)?.trim(),
            mark(end < line.end)
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn positions_agree_with_the_lines_that_made_the_text(
            lines in prop::collection::vec(("[a-z😀é]{1,9}", prop::sample::select(&["\n", "\r\n", "\r", "\u{2028}"][..])), 1..9),
        ) {
            let whole: String = lines.iter().flat_map(|(line, end)| [line.as_str(), end]).collect();
            let (source, mut offset) = (Source::new(whole.as_str().into()), 0);
            for (line, (text, end)) in (1..).zip(&lines) {
                let column = text.encode_utf16().count() as u32;
                let position = source.position(offset + column - 1).unwrap();
                prop_assert_eq!(position, Position { line, column });
                prop_assert_eq!(&source.excerpt(position).unwrap(), text);
                offset += column + end.encode_utf16().count() as u32;
            }
        }
    }
}
