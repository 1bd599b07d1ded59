//! Takes apart the names that V8 gives to code in a perf map and a jitdump, such as
//! `JS:*leaf /app/w.js:1:17`. Nothing in them is escaped.

use super::Description;
use crate::profile::{Function, Kind, Position, Tier, VmState};

/// The tags of JS functions. Node 18 has the last two.
pub(super) const FUNCTION_TAGS: [&str; 5] = ["JS", "Eval", "Script", "LazyCompile", "Function"];
/// With `'` the code is specialized for a context, and with `o` it is entered in a loop.
const TIER_MARKS: [(&str, Tier); 8] = [
    ("~", Tier::Ignition),
    ("^", Tier::Sparkplug),
    ("+'", Tier::Maglev),
    ("*'", Tier::Turbofan),
    ("+", Tier::Maglev),
    ("*", Tier::Turbofan),
    ("o+", Tier::Maglev),
    ("o*", Tier::Turbofan),
];
const REGEXP_FLAGS: &str = "' flags: '";

/// What `name` says of its code.
pub(super) fn parse(name: &str) -> Description {
    let (function, tier) = match name.split_once(':').unwrap_or(("", name)) {
        ("RegExp", pattern) => (Function::named(Kind::Regexp, pattern), None),
        ("RegExp.> src" | "RegExp.< src", quoted) => {
            let quoted = quoted.strip_prefix(" '").unwrap_or(quoted);
            (
                Function::named(
                    Kind::Regexp,
                    quoted.rsplit_once(REGEXP_FLAGS).map_or(quoted, |parts| parts.0),
                ),
                None,
            )
        }
        ("BytecodeHandler", bytecode) => {
            (Function::named(Kind::Builtin, bytecode.replace('.', "") + "Handler"), None)
        }
        (tag, rest) if FUNCTION_TAGS.contains(&tag) => {
            js(rest).or_else(|| wasm(rest)).unwrap_or_else(|| unplaced(rest))
        }
        (_, rest) => (Function::named(Kind::Builtin, rest), None),
    };
    Description { function, tier, machine_code: None, positions: Vec::new() }
}

/// Whether `name` ends as V8 ends one. If not, a newline in it has split it.
pub(super) fn is_whole(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    match name.split_once(':') {
        Some((tag, rest)) if FUNCTION_TAGS.contains(&tag) => {
            split_position(rest).is_some() || wasm(rest).is_some()
        }
        Some(("RegExp.> src" | "RegExp.< src", rest)) => rest.contains(REGEXP_FLAGS),
        _ => true,
    }
}

/// The tier of a JS function's name, and the part of it that all of its tiers share.
pub(super) fn split_tier(name: &str) -> Option<(Tier, &str)> {
    split_mark(name.split_once(':').filter(|(tag, _)| FUNCTION_TAGS.contains(tag))?.1)
}

/// The tier that a whole mark stands for. A function without one is interpreted.
pub(super) fn tier_of_mark(mark: &str) -> Option<Tier> {
    match split_mark(mark).unwrap_or((Tier::Ignition, mark)) {
        (tier, "" | "'") => Some(tier),
        _ => None,
    }
}

/// The parts of `name file:line:column`. A script's top level may have only the file.
pub(super) fn split_title(title: &str) -> (&str, &str, Option<Position>) {
    let Some((rest, position)) = split_position(title) else { return ("", title.trim(), None) };
    let (name, file) = split_file(rest).unwrap_or(("", rest));
    (name, file, Some(position))
}

fn split_mark(text: &str) -> Option<(Tier, &str)> {
    TIER_MARKS.iter().find_map(|&(mark, tier)| Some((tier, text.strip_prefix(mark)?)))
}

fn js(text: &str) -> Option<(Function, Option<Tier>)> {
    // A function without a mark is interpreted, and can never be optimized.
    let (tier, text) = split_mark(text).unwrap_or((Tier::Ignition, text));
    let (text, position) = split_position(text)?;
    let (name, file) = split_file(text)?;
    Some((js_function(name, file, Some(position)), Some(tier)))
}

/// A script's top level from before it had a position, or one of wasm's wrappers.
fn unplaced(text: &str) -> (Function, Option<Tier>) {
    match split_mark(text) {
        Some((tier, text)) => {
            let (name, file) = split_file(text).unwrap_or((text, ""));
            (js_function(name, file, None), Some(tier))
        }
        None => (Function::named(Kind::Builtin, text), None),
    }
}

fn js_function(name: &str, file: &str, position: Option<Position>) -> Function {
    let name = if name.is_empty() { Function::ANONYMOUS } else { name };
    Function {
        file: (!file.is_empty()).then(|| file.into()),
        position,
        ..Function::named(Kind::Js, name)
    }
}

/// `name-index-tier`
fn wasm(text: &str) -> Option<(Function, Option<Tier>)> {
    let (text, tier) = match text.rsplit_once('-')? {
        (text, "liftoff") => (text, Tier::Liftoff),
        (text, "turbofan") => (text, Tier::Turbofan),
        _ => return None,
    };
    let (name, index) = text.rsplit_once('-')?;
    Some((
        Function { identity: index.parse().ok()?, ..Function::named(Kind::Wasm, name) },
        Some(tier),
    ))
}

/// Splits off `:line:column`, or node 18's `:line`.
pub(super) fn split_position(text: &str) -> Option<(&str, Position)> {
    fn number(text: &str) -> Option<(&str, u32)> {
        text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
    }
    let (text, last) = number(text)?;
    Some(match number(text) {
        Some((text, line)) => (text, Position { line, column: last }),
        None => (text, Position { line: last, column: 0 }),
    })
}

/// A name and a file may both hold spaces, but a file nearly always starts with `/` or a scheme.
fn split_file(text: &str) -> Option<(&str, &str)> {
    let starts_a_file = |rest: &str| {
        rest.starts_with('/')
            || rest.split_once(':').is_some_and(|(scheme, _)| {
                !scheme.is_empty()
                    && scheme.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            })
    };
    let mut splits = text.rmatch_indices(' ').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits.clone().find(|(_, rest)| starts_a_file(rest)).or_else(|| splits.next())
}

/// The name of the builtin that a symbol of V8's binary stands for.
pub fn builtin_from_symbol(symbol: &str) -> Option<&str> {
    symbol.strip_prefix("Builtins_")
}

/// The part that a function plays in V8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The builtin whose frames are those of interpreted functions.
    Interpreter,
    /// The code of one bytecode.
    BytecodeHandler,
    /// It, and the native code that it calls, run in this state.
    Enters(VmState),
    /// It runs in its caller's state.
    Helper,
}

/// How the names of V8's classes begin, after `v8::internal::`, in each of its parts.
const STATES: [(VmState, &[&str]); 4] = [
    (
        VmState::Gc,
        &[
            "Heap::CollectGarbage",
            "Heap::PerformGarbageCollection",
            "Scavenger",
            "MarkCompactCollector",
            "MinorMark",
            "ConcurrentMarking",
            "IncrementalMarking::",
            "IncrementalMarkingJob",
            "Sweeper",
            "ArrayBufferSweeper",
            "PageEvacuationJob",
            "PointersUpdatingJob",
            "ParallelClearingJob",
            "MemoryAllocator::Unmapper",
        ],
    ),
    (VmState::Parser, &["Parser::", "PreParser::", "parsing::"]),
    (
        VmState::BytecodeCompiler,
        &["interpreter::BytecodeGenerator", "Compiler::Compile", "Compiler::Get"],
    ),
    (
        VmState::Compiler,
        &["compiler::", "maglev::", "baseline::", "OptimizingCompile", "Compiler::Finalize"],
    ),
];

impl Role {
    /// The role of `function`.
    pub fn of(function: &Function) -> Self {
        let name = &function.name;
        match function.kind {
            Kind::Builtin if name.starts_with("InterpreterEntryTrampoline") => Self::Interpreter,
            Kind::Builtin if name.ends_with("Handler") && !name.contains('_') => {
                Self::BytecodeHandler
            }
            Kind::Native => (name.strip_prefix("v8::internal::"))
                .and_then(|name| {
                    STATES.iter().find(|(_, prefixes)| {
                        prefixes.iter().any(|prefix| name.starts_with(prefix))
                    })
                })
                .map_or(Self::Helper, |&(state, _)| Self::Enters(state)),
            Kind::Kernel => Self::Helper,
            _ => Self::Enters(VmState::Js),
        }
    }
}

#[cfg(test)]
mod tests;
