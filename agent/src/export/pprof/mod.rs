//! pprof's gzipped protocol buffer.

mod messages;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;

use crate::profile::{Frame, Function, Id, Profile, Table};

/// Messages that follow each other are read as one, so samples are written this many at a time.
const BATCH: usize = 1024;

/// A frame that is in no library has no address that would mean anything to a reader.
fn location(profile: &Profile, id: usize, frames: &[Id<Frame>]) -> messages::Location {
    let line = |&frame: &Id<Frame>| {
        let Frame { function, position, .. } = profile.frames[frame];
        let (number, column) = position.map_or((0, 0), |at| (at.line, at.column));
        messages::Line { function: function.index() as u64 + 1, number, column }
    };
    let frame = &profile.frames[frames[0]];
    let (mapping, address) = (frame.code.map(|code| &profile.code[code]))
        .and_then(|code| {
            Some((code.library?.index() as u64 + 1, code.address.wrapping_add(frame.offset.into())))
        })
        .unwrap_or_default();
    messages::Location {
        id: id as u64 + 1,
        mapping,
        address,
        lines: frames.iter().map(line).collect(),
    }
}

/// pprof merges functions by name, and drops what stands between angle brackets.
fn name(function: &Function) -> String {
    match function.name.as_str() {
        Function::ANONYMOUS => format!("(anonymous {})", function.place()),
        "<unknown>" => "(unknown)".into(),
        name => name.into(),
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut strings = Table::default();
    let mut string = |text: &str| strings.intern(text.to_owned()).index() as u64;
    string("");
    let mut labels = Vec::new();
    for (_, thread) in profile.threads.iter() {
        let texts = [
            ("thread", thread.name.clone()),
            ("pid", thread.pid.to_string()),
            ("tid", thread.tid.to_string()),
        ];
        labels.push(
            texts.map(|(key, text)| messages::Label { key: string(key), text: string(&text) }),
        );
    }

    let mut totals = IndexMap::<_, [u64; 2], foldhash::fast::RandomState>::default();
    for sample in &profile.samples {
        let [count, weight] = totals.entry((sample.stack, sample.thread)).or_default();
        (*count, *weight) = (*count + 1, weight.saturating_add(sample.weight));
    }
    // A location is a frame, after those that are inlined into it.
    let mut locations = IndexSet::<Box<[Id<Frame>]>, foldhash::fast::RandomState>::default();
    let (mut frames, mut batch) = (Vec::new(), messages::Profile::default());
    for (index, (&(stack, thread), values)) in totals.iter().enumerate() {
        frames.clear();
        frames.extend(profile.frames_of(stack));
        let ids = frames.split_inclusive(|&frame| !profile.frames[frame].inlined).map(|frames| {
            1 + locations
                .get_index_of(frames)
                .unwrap_or_else(|| locations.insert_full(frames.into()).0) as u64
        });
        batch.samples.push(messages::Sample {
            locations: ids.collect(),
            values: values.into(),
            labels: labels[thread.index()].to_vec(),
        });
        if index % BATCH == 0 {
            out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
        }
    }

    let mut rest = batch;
    rest.locations
        .extend(locations.iter().enumerate().map(|(id, frames)| location(profile, id, frames)));
    rest.functions.extend(profile.functions.iter().map(|(id, function)| messages::Function {
        id: id.index() as u64 + 1,
        name: string(&name(function)),
        file: string(function.file.as_deref().unwrap_or_default()),
        start_line: function.position.map_or(0, |at| at.line),
    }));
    rest.mappings.extend(profile.libraries.iter().map(|(id, library)| messages::Mapping {
        id: id.index() as u64 + 1,
        memory_limit: 1 << 47,
        file: string(&library.path),
        build_id: string(&hex::encode(&library.build_id)),
        has_functions: true,
    }));
    let [count, time] = [("samples", "count"), ("cpu", "nanoseconds")]
        .map(|(name, unit)| messages::ValueType { name: string(name), unit: string(unit) });
    (rest.sample_types, rest.period_type) = (vec![count, time], Some(time));
    if let Some((first, last)) = profile.samples.first().zip(profile.samples.last()) {
        (rest.time_nanos, rest.period) = (profile.wall_time(first.time), first.weight);
        rest.duration_nanos = last.time - first.time;
    }
    rest.strings.extend(strings.iter().map(|(_, text)| text.clone()));
    out.write_all(&rest.encode_to_vec())?;
    out.finish().map(drop)
}
