//! The Firefox Profiler's processed format, with tiers and kinds of code as its categories.

use std::io::{self, Write};

use foldhash::HashMap;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CpuDelta, FrameFlags, FrameInfo, MarkerLocations, MarkerTiming,
    ReferenceTimestamp, SamplingInterval, StringHandle, Timestamp,
};

use crate::profile::{Event, Kind, Profile, Tier, Track};
use crate::report::stalls;

fn category(kind: Kind, tier: Option<Tier>) -> (&'static str, CategoryColor) {
    match (kind, tier) {
        (Kind::Wasm, _) => ("Wasm", CategoryColor::Purple),
        (Kind::Js, Some(Tier::Ignition)) => ("Ignition", CategoryColor::Red),
        (Kind::Js, Some(Tier::Sparkplug)) => ("Sparkplug", CategoryColor::Magenta),
        (Kind::Js, Some(Tier::Maglev)) => ("Maglev", CategoryColor::LightGreen),
        (Kind::Js, Some(Tier::Turbofan)) => ("Turbofan", CategoryColor::Green),
        (Kind::Js, _) => ("JavaScript", CategoryColor::LightRed),
        (Kind::Regexp, _) => ("Regexp", CategoryColor::Brown),
        (Kind::Builtin, _) => ("Builtin", CategoryColor::Yellow),
        (Kind::Native, _) => ("Native", CategoryColor::Blue),
        (Kind::Kernel, _) => ("Kernel", CategoryColor::Orange),
        (Kind::Unknown, _) => ("Unknown", CategoryColor::DarkGray),
    }
}

/// A stall, with its cause.
struct StallMarker(StringHandle);

impl firefox::StaticSchemaMarker for StallMarker {
    const UNIQUE_MARKER_TYPE_NAME: &str = "Stall";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const CHART_LABEL: Option<&str> = Some("{marker.data.cause}");
    const TABLE_LABEL: Option<&str> = Self::CHART_LABEL;
    const FIELDS: &[firefox::StaticSchemaMarkerField] = &[firefox::StaticSchemaMarkerField {
        key: "cause",
        label: "Cause",
        format: firefox::MarkerFieldFormat::String,
        flags: firefox::MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, profile: &mut firefox::Profile) -> StringHandle {
        profile.intern_string("Event loop stall")
    }

    fn category(&self, _: &mut firefox::Profile) -> firefox::CategoryHandle {
        firefox::CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let first = profile.samples.first();
    let times = first
        .map(|first| first.time)
        .into_iter()
        .chain(profile.stalls.iter().map(|stall| stall.time));
    let is_cpu = first.is_some_and(|first| profile.events[first.event].0 == Event::CPU);
    let (start, interval) = (
        times.min().unwrap_or(0),
        first.filter(|_| is_cpu).map_or(Event::OFF_CPU_UNIT, |first| first.weight),
    );
    let mut whole = firefox::Profile::new(
        "v8tap",
        ReferenceTimestamp::from_millis_since_unix_epoch(profile.wall_time(start) as f64 / 1e6),
        SamplingInterval::from_nanos(interval),
    );
    whole.set_symbolicated(true);
    let at = |time: u64| Timestamp::from_nanos_since_reference(time.saturating_sub(start));
    let (mut processes, mut categories) = (HashMap::default(), HashMap::default());
    let mut tracks = Track::all(profile);
    // A thread that was blocked throughout has a stall, but no sample.
    for thread in profile.stalls.iter().map(|stall| &profile.threads[stall.thread]) {
        if tracks.iter().all(|track| track.thread.tid != thread.tid) {
            tracks.push(Track { thread, samples: Vec::new() });
        }
    }
    // A process is named after the first of its threads.
    tracks.sort_by_key(|track| track.thread.tid != track.thread.pid);
    for track in tracks {
        let (own, first) = (track.thread, at(start));
        let process = *(processes.entry((own.pid, own.process_start)))
            .or_insert_with(|| whole.add_process(&own.name, own.pid, at(start)));
        let thread = whole.add_thread(process, own.tid, first, own.tid == own.pid);
        whole.set_thread_name(thread, &own.name);

        for (index, stall) in profile.stalls.iter().enumerate() {
            if (profile.threads[stall.thread].pid, profile.threads[stall.thread].tid)
                == (own.pid, own.tid)
            {
                let marker =
                    StallMarker(whole.intern_string(&stalls::Row::new(profile, index).cause));
                whole.add_marker(
                    thread,
                    MarkerTiming::Interval(at(stall.time), at(stall.end)),
                    marker,
                );
            }
        }

        let mut frames = HashMap::default();
        let stacks = track.fold(profile, None, |caller, frame| {
            let frame = &profile.frames[frame];
            let (function, tier) = (&profile.functions[frame.function], profile.tier_of(frame));
            let frame = *frames.entry((frame.function, tier)).or_insert_with(|| {
                let (name, colour) = category(function.kind, tier);
                let category =
                    *categories.entry(name).or_insert_with(|| whole.add_category(name, colour));
                let is_js = matches!(function.kind, Kind::Js | Kind::Wasm | Kind::Regexp);
                let frame = FrameInfo {
                    frame: firefox::Frame::Label(whole.intern_string(&function.title())),
                    category_pair: category.into(),
                    flags: if is_js { FrameFlags::IS_JS } else { FrameFlags::empty() },
                };
                whole.intern_frame(thread, frame)
            });
            Some(whole.intern_stack(thread, caller, frame))
        });
        for (sample, stack) in track.samples.iter().zip(stacks) {
            whole.add_sample(
                thread,
                at(sample.time),
                stack,
                CpuDelta::from_nanos(if is_cpu { sample.weight } else { 0 }),
                profile.count(sample) as i32,
            );
        }
    }
    Ok(serde_json::to_writer(out, &whole)?)
}
