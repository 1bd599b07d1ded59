//! The JSON of `node --prof-process --preprocess`, which V8's profview reads. It lists only the code
//! that was sampled or deoptimized.

mod scripts;

use std::io::{self, Write};

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::profile::{Code, Deopt, Function, Id, Kind, Profile, Tier};

#[derive(Serialize)]
struct CodeEntry<'a> {
    name: String,
    r#type: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    func: Option<usize>,
    tm: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<scripts::CodeSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deopt: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct FunctionEntry {
    name: String,
    codes: Vec<usize>,
}

#[derive(Serialize)]
struct Tick<'a> {
    tm: u64,
    vm: u8,
    s: &'a [i64],
}

/// The name as V8 logs it.
fn name(function: &Function) -> String {
    if function.kind != Kind::Js {
        return function.name.clone();
    }
    let name = if function.name == Function::ANONYMOUS { "" } else { &function.name };
    let at = function.position.map_or_else(String::new, |at| format!(":{}:{}", at.line, at.column));
    format!("{name} {}{at}", function.file.as_deref().unwrap_or_default())
}

fn type_and_kind(function: &Function, tier: Option<Tier>) -> (&'static str, Option<&'static str>) {
    match (function.kind, tier) {
        (Kind::Js | Kind::Wasm, Some(Tier::Turbofan)) => ("JS", Some("Opt")),
        (Kind::Js | Kind::Wasm, Some(Tier::Maglev)) => ("JS", Some("Maglev")),
        (Kind::Js | Kind::Wasm, Some(Tier::Sparkplug | Tier::Liftoff)) => ("JS", Some("Sparkplug")),
        (Kind::Js | Kind::Wasm, _) => ("JS", Some("Unopt")),
        (Kind::Regexp, _) => ("CODE", Some("RegExp")),
        (Kind::Builtin, _) => ("CODE", Some("Builtin")),
        _ if function.unnamed_library().is_some() => ("SHARED_LIB", None),
        _ => ("CPP", None),
    }
}

fn describe(deopt: &Deopt, tm: u64) -> serde_json::Value {
    let place = deopt.place.as_ref();
    let prefix = if deopt.kind.contains('-') { "" } else { "deopt-" };
    serde_json::json!({
        "tm": tm,
        "posText": place.map(|(file, at)| format!("<{file}:{}:{}>", at.line, at.column)),
        "reason": deopt.reason,
        "bailoutType": format!("{prefix}{}", deopt.kind),
    })
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // A log's times are its own; a recording's count from its first sample.
    let first = profile.samples.first().filter(|_| !profile.architecture.is_empty());
    let microseconds = |time: u64| time.saturating_sub(first.map_or(0, |first| first.time)) / 1000;
    let mut listed =
        IndexSet::<(Id<Function>, Option<Id<Code>>), foldhash::fast::RandomState>::default();
    let (mut first_seen, mut stack) = (Vec::new(), Vec::new());

    out.write_all(b"{\"ticks\":[")?;
    for (index, sample) in profile.samples.iter().enumerate() {
        let frames = profile.frames_of(sample.stack).map(|frame| &profile.frames[frame]);
        stack.clear();
        for frame in frames.filter(|frame| !frame.inlined) {
            stack.extend(if profile.functions[frame.function].kind == Kind::Unknown {
                [-1, 0]
            } else {
                [listed.insert_full((frame.function, frame.code)).0 as i64, frame.offset.into()]
            });
        }
        let tm = microseconds(sample.time);
        first_seen.resize(listed.len(), tm);
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &Tick { tm, vm: sample.state as u8, s: &stack })?;
    }

    let mut deopts = HashMap::default();
    for deopt in &profile.deopts {
        listed.insert((profile.code[deopt.code].function, Some(deopt.code)));
        first_seen.resize(listed.len(), microseconds(deopt.time));
        deopts.entry(deopt.code).or_insert_with(|| describe(deopt, microseconds(deopt.time)));
    }
    let ((scripts, mut sources), mut functions) = (scripts::gather(profile), IndexMap::new());
    let mut code = Vec::new();
    for (&(id, version), tm) in listed.iter().zip(first_seen) {
        let function = &profile.functions[id];
        let (r#type, kind) =
            type_and_kind(function, version.and_then(|code| profile.code[code].tier));
        let func = (r#type == "JS").then(|| {
            let entry = functions.entry(id);
            let index = entry.index();
            let new = || FunctionEntry { name: name(function), codes: Vec::new() };
            entry.or_insert_with(new).codes.push(code.len());
            index
        });
        code.push(CodeEntry {
            name: function.unnamed_library().map_or_else(|| name(function), Into::into),
            r#type,
            kind,
            func,
            tm,
            source: version.and_then(|code| sources.remove(&code)),
            deopt: version.and_then(|code| deopts.remove(&code)),
        });
    }
    out.write_all(b"],\n\"code\":")?;
    serde_json::to_writer(&mut *out, &code)?;
    out.write_all(b",\n\"functions\":")?;
    serde_json::to_writer(&mut *out, &functions.values().collect::<Vec<_>>())?;
    out.write_all(b",\n\"scripts\":")?;
    serde_json::to_writer(&mut *out, &scripts)?;
    out.write_all(b"}\n")
}
