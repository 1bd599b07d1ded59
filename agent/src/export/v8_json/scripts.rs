//! The scripts of `v8-json`, and where in them each piece of code was sampled.

use std::collections::BTreeMap;
use std::fmt::Write;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;

use crate::profile::{Code, Id, Kind, Position, Profile};
use crate::v8::Source;

/// A script is not rebuilt past this line.
const MAX_LINE: u32 = 1 << 22;

#[derive(Serialize)]
pub(super) struct Script<'a> {
    id: usize,
    url: &'a str,
    name: &'a str,
    source: String,
}

#[derive(Serialize)]
pub(super) struct CodeSource {
    script: usize,
    start: u32,
    end: u32,
    positions: String,
    inlined: &'static str,
    fns: [u32; 0],
}

/// A recording has only the lines that were sampled, so the others are left empty.
fn from_lines(lines: &BTreeMap<u32, &str>) -> String {
    let last = lines.keys().next_back().map_or(0, |&last| last.min(MAX_LINE));
    (1..=last).flat_map(|line| [lines.get(&line).copied().unwrap_or_default(), "\n"]).collect()
}

pub(super) fn gather(profile: &Profile) -> (Vec<Script<'_>>, HashMap<Id<Code>, CodeSource>) {
    let mut files: IndexMap<&str, BTreeMap<u32, &str>> = IndexMap::new();
    let mut places: HashMap<Id<Code>, (usize, BTreeMap<u32, Position>)> = HashMap::default();
    for (_, frame) in profile.frames.iter() {
        let function = &profile.functions[frame.function];
        if let (Kind::Js, Some(file), Some(position), Some(text), Some(code)) =
            (function.kind, &function.file, frame.position, frame.text, frame.code)
        {
            let entry = files.entry(file);
            if !frame.inlined {
                let place = places.entry(code).or_insert((entry.index(), BTreeMap::new()));
                place.1.insert(frame.offset, position);
            }
            entry.or_default().insert(position.line, &profile.texts[text].0);
        }
    }
    let scripts: Vec<_> = (files.iter().enumerate())
        .map(|(id, (&url, lines))| Script {
            id,
            url,
            name: url.rsplit('/').next().unwrap_or(url),
            source: profile.scripts.get(url).cloned().unwrap_or_else(|| from_lines(lines)),
        })
        .collect();
    let texts: Vec<_> =
        scripts.iter().map(|script| Source::new(script.source.as_str().into())).collect();

    let describe = |(code, (script, places)): (Id<Code>, (usize, BTreeMap<u32, Position>))| {
        let offset = |at: Position| {
            let line = texts[script].line(at.line)?;
            let offset = line.start.saturating_add(at.column.saturating_sub(1));
            Some(if offset < line.end { offset } else { line.start })
        };
        let mut positions = String::new();
        for (instruction, &at) in &places {
            write!(positions, "C{instruction}O{}", offset(at)?).ok()?;
        }
        let begins = profile.functions[profile.code[code].function].position;
        let start = offset(places.values().copied().chain(begins).min()?)?;
        let end = texts[script].line(places.values().max()?.line)?.end;
        Some((code, CodeSource { script, start, end, positions, inlined: "", fns: [] }))
    };
    (scripts, places.into_iter().filter_map(describe).collect())
}
