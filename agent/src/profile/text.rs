//! How a function is written out. Its text comes from the target, which is not trusted.

use std::borrow::Cow;

use serde::Serialize;

use super::{Focus, Frame, Function, Generated, Id, Kind, Label, Profile, Thread, Tier};

/// `text` with every character escaped that could move a cursor, end a line, reorder what is shown
/// or be refused in XML.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(unsafe_char) {
        return text.into();
    }
    text.chars()
        .map(|c| if unsafe_char(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

impl Function {
    /// Where it is: a script and line, a library's file name, or what sort of code it is.
    pub fn place(&self) -> String {
        let file = self.file.as_deref().unwrap_or_default();
        match (self.kind, self.position) {
            (Kind::Js, Some(position)) => format!("{file}:{}", position.line),
            (Kind::Js, None) => file.into(),
            (Kind::Native, _) => {
                format!("[{}]", file.rsplit('/').next().unwrap_or(file).trim_matches(['[', ']']))
            }
            (Kind::Wasm, _) => "[wasm]".into(),
            (Kind::Regexp, _) => "[regexp]".into(),
            (Kind::Builtin, _) => "[builtin]".into(),
            (Kind::Kernel, _) => "[kernel]".into(),
            (Kind::Unknown, _) => String::new(),
        }
    }

    /// Its library, if it is a native function that has no symbol.
    pub fn unnamed_library(&self) -> Option<&str> {
        let path = self.file.as_deref().filter(|_| self.kind == Kind::Native)?;
        let rest = self.name.strip_prefix(path.rsplit('/').next()?)?;
        (rest.is_empty() || rest.starts_with("+0x")).then_some(path)
    }

    /// Whether `name` is its name or, to tell apart functions that share one, its whole title.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || name.contains(' ') && self.title() == name
    }

    /// Its name and place, on one printable line.
    pub fn title(&self) -> String {
        printable(format!("{} {}", self.name, self.place()).trim_end()).into_owned()
    }
}

impl Profile {
    /// The functions that a user means by `name`, among those that are `eligible`, or a message for them.
    pub fn functions_called(
        &self,
        name: &str,
        eligible: impl Fn(Id<Function>) -> bool,
    ) -> Result<Focus, String> {
        let functions = || self.functions.iter().filter(|&(id, _)| eligible(id));
        let found: Focus = functions()
            .filter(|(_, function)| function.is_called(name))
            .map(|(id, _)| id)
            .collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let lower = name.to_lowercase();
        let similar =
            functions().filter(|(_, function)| function.name.to_lowercase().contains(&lower));
        let similar: Vec<_> =
            similar.take(5).map(|(_, function)| printable(&function.name)).collect();
        Err(if similar.is_empty() {
            format!("no sampled function is called `{name}`; `report --view flat` lists them")
        } else {
            format!(
                "no sampled function is called `{name}`; these are close: {}",
                similar.join(", ")
            )
        })
    }
}

impl Thread {
    /// Its name and ids, on one printable line.
    pub fn title(&self) -> String {
        format!("{} (pid {}, tid {})", printable(&self.name), self.pid, self.tid)
    }
}

/// A function's fields in every JSON output.
#[derive(Debug, PartialEq, Serialize)]
pub struct JsonFunction<'a> {
    /// Its bare name.
    pub name: &'a str,
    kind: Kind,
    /// Its script or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function_line: Option<u32>,
    /// Its tier, where it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<Tier>,
}

impl Label {
    /// Its fields in JSON.
    pub fn json(self, profile: &Profile) -> JsonFunction<'_> {
        let function = self.function(profile);
        JsonFunction {
            name: function.map_or(Self::CUT, |function| &function.name),
            kind: function.map_or(Kind::Unknown, |function| function.kind),
            file: function.and_then(|function| function.file.as_deref()),
            function_line: function.and_then(|function| Some(function.position?.line)),
            tier: self.tier(profile),
        }
    }
}

/// A frame's fields in every JSON output.
#[derive(Serialize)]
pub struct JsonFrame<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated: Option<JsonPlace<'a>>,
}

#[derive(Serialize)]
struct JsonPlace<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    line: u32,
    column: u32,
}

impl<'a> JsonFrame<'a> {
    /// Those of `frame`.
    pub fn new(profile: &'a Profile, frame: &Frame) -> Self {
        let mut function = Label::Function(frame.function).json(profile);
        function.tier = profile.tier_of(frame);
        Self {
            function,
            line: frame.position.map(|position| position.line),
            column: frame.position.map(|position| position.column).filter(|&column| column != 0),
            inlined: frame.inlined,
            generated: frame.generated.map(|Generated { file, position }| JsonPlace {
                file: file.map(|file| profile.texts[file].0.as_str()),
                line: position.line,
                column: position.column,
            }),
        }
    }
}
