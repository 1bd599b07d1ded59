//! The profile behind the page, and the part of it that the page has selected.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{code, flame, tables, timeline};
use crate::live::Watch;
use crate::profile::{
    CallTree, Event, Function, Id, Kind, Label, Placement, Profile, Sample, Shape, VmState,
    printable,
};
use crate::report::deopts::Deopts;

/// What the page shows.
pub enum Source {
    /// Files, under this title.
    Read(&'static Profile, String),
    /// Running processes.
    Live(Box<Watch>),
}

/// The state of the page, as its URL has it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Selection {
    /// Milliseconds after the profile's start.
    from: Option<f64>,
    to: Option<f64>,
    thread: Option<u32>,
    event: Option<String>,
    /// The index of a stall, whose stacks then take the place of the samples.
    stall: Option<usize>,
    colour: String,
    frames: String,
    search: String,
    /// The node at which the flame graph is rooted.
    pub root: Option<usize>,
    pub kind: Option<String>,
    pub function: Option<usize>,
}

pub(super) struct Explorer {
    source: Source,
    placements: HashMap<Shape, Placement>,
}

/// A function, as the page writes it.
#[derive(Serialize)]
pub(super) struct Named {
    id: Option<usize>,
    name: String,
    place: String,
    kind: Kind,
}

/// A selection in a profile.
pub(super) struct Selected<'a> {
    pub profile: &'a Profile,
    pub selection: &'a Selection,
    pub event: Option<Id<Event>>,
    /// The profile's first time, and its last.
    pub span: (u64, u64),
}

impl Named {
    pub fn new(profile: &Profile, label: Label) -> Self {
        let (id, function) = match label {
            Label::Function(id) => (Some(id.index()), profile.functions[id].clone()),
            Label::Cut => (None, Function::named(Kind::Unknown, Label::CUT)),
        };
        Self {
            id,
            name: printable(&function.name).into(),
            place: printable(&function.place()).into(),
            kind: function.kind,
        }
    }
}

impl<'a> Selected<'a> {
    fn new(profile: &'a Profile, selection: &'a Selection) -> Self {
        let named =
            profile.events.iter().find(|(_, event)| Some(&event.0) == selection.event.as_ref());
        let ends = profile
            .samples
            .first()
            .into_iter()
            .chain(profile.samples.last())
            .map(|sample| sample.time);
        let times = ends.chain(profile.stalls.iter().flat_map(|stall| [stall.time, stall.end]));
        let span = times.clone().min().zip(times.max()).unwrap_or_default();
        Self {
            profile,
            selection,
            event: named.map(|(id, _)| id).or_else(|| profile.main_event()),
            span,
        }
    }

    /// The samples of every event in the range and the thread, with their indices.
    pub fn samples(&self) -> impl Iterator<Item = (usize, &'a Sample)> + use<'a> {
        let (profile, &Selection { from, to, thread, .. }) = (self.profile, self.selection);
        let time = |milliseconds: f64| self.span.0.saturating_add((milliseconds * 1e6) as u64);
        let threads: Vec<bool> =
            profile.threads.iter().map(|(_, it)| thread.is_none_or(|tid| tid == it.tid)).collect();
        let range = profile.samples_in(&(from.map_or(0, time)..to.map_or(u64::MAX, time)));
        range
            .map(|index| (index, &profile.samples[index]))
            .filter(move |(_, sample)| threads[sample.thread.index()])
    }

    /// What `sample` counts as.
    pub fn count(&self, sample: &Sample) -> u64 {
        if Some(sample.event) == self.event { self.profile.count(sample) } else { 0 }
    }

    /// What the search finds, if there is one.
    pub fn search(&self) -> Option<Found> {
        let search =
            Some(self.selection.search.to_lowercase()).filter(|search| !search.is_empty())?;
        Some(Found(
            self.profile
                .functions
                .iter()
                .map(|(_, function)| function.title().to_lowercase().contains(&search))
                .collect(),
        ))
    }
}

/// For each function, whether a search finds it.
pub(super) struct Found(Vec<bool>);

impl Found {
    pub fn has(&self, label: Label) -> bool {
        matches!(label, Label::Function(function) if self.0[function.index()])
    }
}

/// A tree, with what its counts are in.
pub(super) struct Counted {
    pub tree: CallTree,
    pub unit: &'static str,
}

impl Explorer {
    pub fn new(source: Source) -> Self {
        Self { source, placements: HashMap::default() }
    }

    /// The JSON of a view. A live profile moves on only at a `refresh`.
    pub fn answer(&mut self, view: &str, selection: &Selection) -> Option<Vec<u8>> {
        fn json(value: &impl Serialize) -> Option<Vec<u8>> {
            serde_json::to_vec(value).ok()
        }
        if let (Source::Live(watch), "refresh") = (&mut self.source, view) {
            watch.refresh();
            self.placements.clear();
            return json(&watch.notices);
        }
        let (profile, title, live) = match &self.source {
            Source::Read(profile, title) => (*profile, title, false),
            Source::Live(watch) => (watch.profile(), &watch.title, !watch.ended),
        };
        let selected = Selected::new(profile, selection);
        let mut counted = |by_tier| {
            let shape = Shape { by_tier, js_only: selection.frames == "js" };
            count(&selected, shape, &mut self.placements)
        };
        match view {
            "timeline" => json(&timeline::Timeline::new(&selected, title, live)),
            "flame" => json(&flame::Flame::new(&selected, &counted(selection.colour == "tier"))),
            "flat" | "top-down" | "bottom-up" => {
                json(&tables::Table::new(&selected, view, &counted(false)))
            }
            "deopts" => json(&Deopts::new(profile)),
            "functions" => json(&code::Functions::new(&selected)),
            "code" => json(&code::listing(&selected)?),
            _ => None,
        }
    }
}

fn count(selected: &Selected, shape: Shape, placements: &mut HashMap<Shape, Placement>) -> Counted {
    let profile = selected.profile;
    if let Some(stall) = selected.selection.stall.and_then(|index| profile.stalls.get(index)) {
        let (time, thread, event, state) = (stall.time, stall.thread, Id::new(0), VmState::Other);
        let samples: Vec<_> = stall
            .stacks()
            .map(|(stack, weight)| Sample {
                time,
                weight,
                thread,
                event,
                stack,
                state,
                complete: true,
            })
            .collect();
        let microseconds = samples.iter().map(|sample| (sample.weight / 1000).min(u32::MAX.into()));
        return Counted {
            tree: Placement::new(profile, &samples, shape).count(microseconds.enumerate()),
            unit: "us",
        };
    }
    let placement =
        placements.entry(shape).or_insert_with(|| Placement::new(profile, &profile.samples, shape));
    let is_off_cpu = selected.event.is_some_and(|event| profile.events[event].0 == Event::OFF_CPU);
    Counted {
        tree: placement
            .count(selected.samples().map(|(index, sample)| (index, selected.count(sample)))),
        unit: if is_off_cpu { "ms" } else { "samples" },
    }
}
