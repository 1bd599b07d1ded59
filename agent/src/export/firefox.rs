//! The Firefox Profiler's processed format, with tiers and kinds of code as its categories.

use std::io::{self, Write};

use foldhash::HashMap;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CpuDelta, FrameFlags, FrameInfo, ReferenceTimestamp,
    SamplingInterval, Timestamp,
};

use super::threads::Track;
use crate::profile::{Kind, Profile, Tier};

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

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (start, interval) =
        profile.samples.first().map_or((0, 1), |first| (first.time, first.weight));
    let mut whole = firefox::Profile::new(
        "v8tap",
        ReferenceTimestamp::from_millis_since_unix_epoch(profile.wall_time(start) as f64 / 1e6),
        SamplingInterval::from_nanos(interval),
    );
    whole.set_symbolicated(true);
    let at = |time: u64| Timestamp::from_nanos_since_reference(time - start);
    let (mut processes, mut categories) = (HashMap::default(), HashMap::default());
    let mut tracks = Track::all(profile);
    // A process is named after the first of its threads.
    tracks.sort_by_key(|track| track.thread.tid != track.thread.pid);
    for track in tracks {
        let (own, first) = (track.thread, at(track.samples[0].time));
        let process = *(processes.entry((own.pid, own.process_start)))
            .or_insert_with(|| whole.add_process(&own.name, own.pid, at(start)));
        let thread = whole.add_thread(process, own.tid, first, own.tid == own.pid);
        whole.set_thread_name(thread, &own.name);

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
                CpuDelta::from_nanos(sample.weight),
                1,
            );
        }
    }
    Ok(serde_json::to_writer(out, &whole)?)
}
