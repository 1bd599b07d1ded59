//! The figures of the summary.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::rows::{self, Row};
use super::{event_of, stalls};
use crate::profile::{
    CallTree, Counters, Event, Focus, Kind, Profile, Thread, Tier, Track, VmState,
};

const HOTTEST: usize = 15;

/// What a sample's time went to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Activity {
    Js,
    Native,
    Gc,
    Compiler,
    Kernel,
    Unknown,
}

#[derive(Serialize)]
pub(super) struct ThreadRow<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    pub samples: u64,
    #[serde(skip)]
    pub thread: &'a Thread,
}

#[derive(Default, Serialize)]
pub(super) struct Summary<'a> {
    pub samples: u64,
    #[serde(flatten)]
    pub counters: Counters,
    /// Samples whose walk did not reach the thread's first frame.
    pub cut: u64,
    /// Samples with a frame that has no name.
    pub unnamed: u64,
    pub frames: u64,
    pub js_frames: u64,
    pub unnamed_frames: u64,
    pub duration_ns: u64,
    pub cpu_ns: u64,
    pub time: BTreeMap<Activity, u64>,
    /// The samples of `Activity::Js`, by the tier of the innermost function.
    pub tiers: BTreeMap<Tier, u64>,
    pub threads: Vec<ThreadRow<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<&'a str, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<&'a str>,
    /// All that were sampled.
    pub events: Vec<&'a str>,
    pub stalls: usize,
    #[serde(skip)]
    pub worst_stall: Option<String>,
    pub hottest: Vec<Row<'a>>,
    /// By samples in a JS function or in the builtins and native code that it calls.
    pub hottest_js: Vec<Row<'a>>,
}

/// What a stack holds.
#[derive(Clone, Copy, Default)]
struct Contents {
    frames: u32,
    js_frames: u32,
    unnamed_frames: u32,
    tier: Option<Tier>,
    leaf: Option<Kind>,
}

impl<'a> Summary<'a> {
    pub fn new(profile: &'a Profile, focus: &Focus) -> Self {
        // Stacks refer to frames in any order, and this table fits in the cache.
        let frames: Vec<_> = (profile.frames.iter())
            .map(|(_, frame)| (profile.functions[frame.function].kind, profile.tier_of(frame)))
            .collect();
        let contents = profile.fold_stacks(Contents::default(), |below, stack| {
            let (kind, tier) = frames[profile.stacks[stack].frame.index()];
            Contents {
                frames: below.frames + 1,
                js_frames: below.js_frames + u32::from(kind == Kind::Js),
                unnamed_frames: below.unnamed_frames + u32::from(kind == Kind::Unknown),
                tier: tier.or(below.tier.filter(|_| !matches!(kind, Kind::Regexp | Kind::Unknown))),
                leaf: Some(kind),
            }
        });
        let mut summary = Self {
            counters: profile.counters,
            event: event_of(profile),
            events: profile.events.iter().map(|(_, event)| event.0.as_str()).collect(),
            stalls: profile.stalls.len(),
            ..Self::default()
        };
        let mut by_thread = vec![0; profile.threads.len()];
        for sample in &profile.samples {
            let (contents, count) = (contents[sample.stack.index()], profile.count(sample));
            let activity = activity(contents.leaf.unwrap_or(Kind::Unknown), sample.state);
            summary.samples += count;
            summary.cut += count * u64::from(!sample.complete);
            summary.unnamed += count * u64::from(contents.unnamed_frames > 0);
            summary.frames += count * u64::from(contents.frames);
            summary.js_frames += count * u64::from(contents.js_frames);
            summary.unnamed_frames += count * u64::from(contents.unnamed_frames);
            if profile.events[sample.event].0 == Event::CPU {
                summary.cpu_ns = summary.cpu_ns.saturating_add(sample.weight);
            }
            by_thread[sample.thread.index()] += count;
            *summary.time.entry(activity).or_default() += count;
            if let Some(tier) = contents.tier.filter(|_| activity == Activity::Js) {
                *summary.tiers.entry(tier).or_default() += count;
            }
        }
        for ((_, thread), count) in profile.threads.iter().zip(by_thread) {
            if let Some(labels) = thread.labels.as_ref().filter(|_| count > 0) {
                *summary.services.entry(&labels.service).or_default() += count;
            }
        }
        summary.duration_ns =
            profile.samples.last().map_or(0, |last| last.time - profile.samples[0].time);
        for Track { thread, samples } in Track::all(profile) {
            let samples = samples.iter().map(|sample| profile.count(sample)).sum();
            summary.threads.push(ThreadRow {
                pid: thread.pid,
                tid: thread.tid,
                name: &thread.name,
                samples,
                thread,
            });
        }
        summary.threads.sort_by_key(|thread| (Reverse(thread.samples), thread.pid, thread.tid));
        let worst = (0..profile.stalls.len()).max_by_key(|&index| profile.stalls[index].duration());
        summary.worst_stall = worst.map(|index| stalls::Row::new(profile, index).headline());

        let tree = CallTree::of_callees(profile, focus);
        let hottest = |tree: &CallTree| {
            rows::flat(
                profile,
                tree.flat().into_iter().take(HOTTEST).filter(|row| row.self_samples > 0),
                0,
            )
        };
        summary.hottest = hottest(&tree);
        summary.hottest_js =
            hottest(&tree.keeping(|function| profile.functions[function].kind.is_the_programs()));
        summary
    }
}

fn activity(leaf: Kind, state: VmState) -> Activity {
    match (leaf, state) {
        (Kind::Kernel, _) => Activity::Kernel,
        (Kind::Unknown, _) => Activity::Unknown,
        (_, VmState::Js) => Activity::Js,
        (_, VmState::Gc) => Activity::Gc,
        (_, VmState::Parser | VmState::BytecodeCompiler | VmState::Compiler) => Activity::Compiler,
        _ => Activity::Native,
    }
}
