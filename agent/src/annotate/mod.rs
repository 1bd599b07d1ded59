//! A function's compiled versions, each with its source, its instructions and their samples.

mod instructions;
mod text;
pub mod tokens;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use foldhash::HashSet;
use indexmap::IndexMap;
use serde::Serialize;

use crate::profile::{
    Code, Event, Focus, Frame, Function, Id, JsonFunction, Label, Place, Profile, Sample,
};

/// From these shares of a version's samples on, something is warm, and hot.
const HEAT_SHARES: [f64; 2] = [0.02, 0.1];

/// Samples, by event.
type Counts<'a> = BTreeMap<&'a str, u64>;

/// Every compiled version of a function.
#[derive(Serialize)]
pub struct Annotation<'a> {
    /// The event that shares and heat are of.
    pub event: &'a str,
    /// The hottest first.
    pub code: Vec<Version<'a>>,
}

/// One piece of code that the function runs in.
#[derive(Serialize)]
pub struct Version<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    /// The function whose code it is, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_in: Option<JsonFunction<'a>>,
    address: u64,
    size: u32,
    /// Those of the chosen event, in the function and in what is inlined into it.
    samples: u64,
    /// In order.
    pub instructions: Vec<Instruction<'a>>,
    /// The lines of the function, and then of those that are inlined into it.
    pub source: Vec<Line<'a>>,
    #[serde(skip)]
    title: String,
}

/// One instruction or, where the code was not kept, one place that was sampled.
#[derive(Default, Serialize)]
pub struct Instruction<'a> {
    address: u64,
    /// Its disassembly.
    pub text: String,
    /// The number of its basic block.
    block: u32,
    /// Where in the function it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    /// The indices in the version's source of its lines, the innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    source: Vec<usize>,
    /// The functions that are inlined there, the innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inlined: Vec<&'a str>,
    /// The address that it jumps to or calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_name: Option<&'a str>,
    /// The function's own samples.
    counts: Counts<'a>,
    /// Those of the functions that are inlined into it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    inlined_counts: Counts<'a>,
    /// Both together, for the chosen event.
    samples: u64,
    heat: u8,
    #[serde(skip)]
    places: Vec<Place>,
}

/// One line of source.
#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    #[serde(rename = "line")]
    number: u32,
    /// Its text; empty if that was not kept.
    pub text: &'a str,
    samples: u64,
    heat: u8,
}

/// The samples at one offset of some code.
#[derive(Default)]
struct Hits<'a> {
    /// The frames of one of them, the innermost first.
    frames: Vec<&'a Frame>,
    /// By event, and by whether they are the function's own.
    counts: IndexMap<(Id<Event>, bool), u64>,
}

fn heat(samples: u64, whole: u64) -> u8 {
    let passed =
        HEAT_SHARES.iter().filter(|&&share| samples as f64 >= share * whole as f64).count();
    if samples == 0 { 0 } else { 1 + passed as u8 }
}

/// The frames of a sample that share the code of its leaf, the innermost first.
fn leaf_frames<'a>(
    profile: &'a Profile,
    sample: &Sample,
) -> impl Iterator<Item = &'a Frame> + use<'a> {
    let stacks = std::iter::successors(Some(&profile.stacks[sample.stack]), |stack| {
        Some(&profile.stacks[stack.caller.filter(|_| profile.frames[stack.frame].inlined)?])
    });
    stacks.map(|stack| &profile.frames[stack.frame])
}

/// The function that a user means by `name`.
pub fn find(profile: &Profile, name: &str) -> Result<Focus> {
    let mut shown: HashSet<_> =
        profile.listings.keys().map(|&code| profile.code[code].function).collect();
    shown.extend(
        profile
            .samples
            .iter()
            .flat_map(|sample| leaf_frames(profile, sample))
            .map(|frame| frame.function),
    );
    let Ok(found) = profile.functions_called(name, |function| shown.contains(&function)) else {
        profile.functions_called(name, |_| true).map_err(anyhow::Error::msg)?;
        bail!(
            "`{name}` has no samples of its own; `report --view top-down --focus` shows what it calls"
        );
    };
    let titles: BTreeSet<_> =
        found.iter().map(|&function| profile.functions[function].title()).collect();
    if titles.len() > 1 {
        bail!(
            "`{name}` could be any of these; give one whole, in quotes:\n  {}",
            Vec::from_iter(titles).join("\n  ")
        );
    }
    Ok(found)
}

impl<'a> Annotation<'a> {
    /// Annotates `functions` with `samples`. Those of `event` give the heat.
    pub fn new<'s>(
        profile: &'a Profile,
        functions: &Focus,
        samples: impl Iterator<Item = &'s Sample>,
        event: Option<Id<Event>>,
    ) -> Self {
        let mut versions = IndexMap::<(Option<Id<Code>>, Id<Function>), BTreeMap<u32, Hits>>::new();
        for sample in samples {
            let mut frames = leaf_frames(profile, sample).enumerate();
            let Some((depth, frame)) =
                frames.find(|(_, frame)| functions.contains(&frame.function))
            else {
                continue;
            };
            let hits = versions
                .entry((frame.code, frame.function))
                .or_default()
                .entry(frame.offset)
                .or_default();
            if hits.frames.is_empty() {
                hits.frames.extend(leaf_frames(profile, sample));
            }
            *hits.counts.entry((sample.event, depth == 0)).or_default() += profile.count(sample);
        }
        for &code in profile
            .listings
            .keys()
            .filter(|&&code| functions.contains(&profile.code[code].function))
        {
            versions.entry((Some(code), profile.code[code].function)).or_default();
        }
        let annotate =
            |((code, function), hits)| Version::new(profile, code, function, &hits, event);
        let mut code: Vec<_> = versions.into_iter().map(annotate).collect();
        code.sort_by_key(|version| Reverse(version.samples));
        Self { event: event.map_or(Event::CPU, |event| &profile.events[event].0), code }
    }
}

impl<'a> Version<'a> {
    fn new(
        profile: &'a Profile,
        id: Option<Id<Code>>,
        function: Id<Function>,
        hits: &BTreeMap<u32, Hits<'a>>,
        event: Option<Id<Event>>,
    ) -> Self {
        let code = id.map_or_else(|| Code::at(0..0, function, None), |id| profile.code[id].clone());
        let listing = id.and_then(|id| profile.listings.get(&id));
        let mut instructions = instructions::list(profile, &code, listing, hits, event);
        let samples = instructions.iter().map(|instruction| instruction.samples).sum();
        // Of the code that it is inlined into, only its own part has lines to show.
        for Instruction { places, .. } in &mut instructions {
            places.truncate(
                places.iter().rposition(|place| place.0 == function).map_or(0, |own| own + 1),
            );
        }

        let mut texts = BTreeMap::new();
        let key = |of: Id<Function>, line| (of != function, of.index(), line);
        let places = instructions.iter().flat_map(|instruction| &instruction.places);
        texts.extend(places.filter_map(|&(of, at)| Some((key(of, at?.line), ""))));
        let used: HashSet<_> = texts.keys().map(|key| key.1).chain([function.index()]).collect();
        let of_samples = hits.values().flat_map(|hits| &hits.frames).filter_map(|frame| {
            Some((key(frame.function, frame.position?.line), profile.texts[frame.text?].0.as_str()))
        });
        let listed = listing
            .iter()
            .flat_map(|listing| &listing.source)
            .map(|(of, line, text)| (key(*of, *line), text.as_str()));
        texts.extend(of_samples.chain(listed).filter(|(key, _)| used.contains(&key.1)));
        let keys: Vec<_> = texts.keys().copied().collect();
        let line = |((_, of, number), text)| Line {
            function: Label::Function(Id::new(of)).json(profile),
            number,
            text,
            samples: 0,
            heat: 0,
        };
        let mut source: Vec<_> = texts.into_iter().map(line).collect();

        for instruction in &mut instructions {
            if let Some((own, inlined)) = instruction.places.split_last() {
                instruction.line = own.1.map(|at| at.line);
                instruction
                    .inlined
                    .extend(inlined.iter().map(|place| profile.functions[place.0].name.as_str()));
            }
            let lines = instruction
                .places
                .iter()
                .filter_map(|&(of, at)| keys.binary_search(&key(of, at?.line)).ok());
            instruction.source = lines.collect();
            for &line in BTreeSet::from_iter(&instruction.source) {
                source[line].samples += instruction.samples;
            }
            instruction.heat = heat(instruction.samples, samples);
        }
        for line in &mut source {
            line.heat = heat(line.samples, samples);
        }
        let mut described = Label::Function(function).json(profile);
        described.tier = code.tier;
        Self {
            function: described,
            inlined_in: (code.function != function)
                .then(|| Label::Function(code.function).json(profile)),
            address: code.address,
            size: code.size,
            samples,
            instructions,
            source,
            title: profile.functions[function].title(),
        }
    }
}
