//! The fields of a line of the log.

use std::borrow::Cow;

use crate::v8::Text;

/// What is left of a line.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn text(&mut self) -> &'a [u8] {
        let end = memchr::memchr(b',', self.0).unwrap_or(self.0.len());
        let (field, rest) = self.0.split_at(end);
        self.0 = rest.get(1..).unwrap_or_default();
        field
    }

    pub fn last(&mut self) -> Option<&'a [u8]> {
        let (rest, field) = self.0.split_at(memchr::memrchr(b',', self.0)?);
        self.0 = rest;
        Some(&field[1..])
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Option<T> {
        str::from_utf8(self.text()).ok()?.parse().ok()
    }

    pub fn address(&mut self) -> Option<u64> {
        address(self.text())
    }

    /// Microseconds, as nanoseconds.
    pub fn time(&mut self) -> Option<u64> {
        self.number::<u64>()?.checked_mul(1000).filter(|&time| time < 1 << 60)
    }

    pub fn string(&mut self) -> String {
        string(&String::from_utf8_lossy(self.text())).into_owned()
    }
}

/// `0x7f12`
pub fn address(field: &[u8]) -> Option<u64> {
    // Most of a log is addresses, so none is checked as UTF-8 first.
    let digits = field.strip_prefix(b"0x").filter(|digits| (1..=16).contains(&digits.len()))?;
    digits
        .iter()
        .try_fold(0, |sum, &digit| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

/// The parts of a table such as `C0O12C4O20I1`: each letter, with the number after it.
pub(super) fn lettered(table: &[u8]) -> impl Iterator<Item = (u8, Option<u32>)> {
    table.chunk_by(|_, next| !next.is_ascii_uppercase()).map(|part| {
        (part[0], str::from_utf8(&part[1..]).ok().and_then(|digits| digits.parse().ok()))
    })
}

/// A JS string, in which V8 has escaped commas, backslashes and all but printable ASCII.
pub(super) fn text(mut escaped: &[u8]) -> Text {
    let mut text = Text::Narrow(Vec::with_capacity(escaped.len()));
    while let Some(at) = memchr::memchr(b'\\', escaped) {
        text.extend(&escaped[..at]);
        let rest = &escaped[at + 1..];
        let hex = |digits: usize| {
            let unit = u16::from_str_radix(str::from_utf8(rest.get(1..=digits)?).ok()?, 16).ok()?;
            Some((unit, 1 + digits))
        };
        let unescaped = match rest.first() {
            Some(b'n') => Some((b'\n'.into(), 1)),
            Some(b'\\') => Some((b'\\'.into(), 1)),
            Some(b'x') => hex(2),
            Some(b'u') => hex(4),
            _ => None,
        };
        let (unit, length) = unescaped.unwrap_or((b'\\'.into(), 0));
        text.push(unit);
        escaped = &rest[length..];
    }
    text.extend(escaped);
    text
}

/// As [`text`]. What is not ASCII was written as it is.
pub(super) fn string(escaped: &str) -> Cow<'_, str> {
    if escaped.is_ascii() && escaped.contains('\\') {
        text(escaped.as_bytes()).whole().into()
    } else {
        escaped.into()
    }
}
