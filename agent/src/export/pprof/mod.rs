//! pprof's gzipped protocol buffer.

mod messages;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use super::aggregate::{self, Locations};
use crate::profile::{Event, Position, Profile, Sample, Table, Thread};

/// Messages that follow each other are read as one, so samples are written this many at a time.
const BATCH: usize = 1024;

/// Writes `samples`, which are of one event. Each has the labels that `labels` gives for its thread.
pub fn write(
    profile: &Profile,
    samples: &[&Sample],
    labels: fn(&Thread) -> Vec<(&'static str, String)>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut strings = Table::default();
    let mut string = |text: &str| strings.intern(text.to_owned()).index() as u64;
    string("");

    let (mut locations, mut threads) = (Locations::default(), HashMap::default());
    let mut batch = messages::Profile::default();
    for (index, ((stack, thread), samples)) in aggregate::group(samples).into_iter().enumerate() {
        let labels: &Vec<_> = threads.entry(thread).or_insert_with(|| {
            let label = |(key, text): (&str, String)| messages::Label {
                key: string(key),
                text: string(&text),
            };
            labels(&profile.threads[thread]).into_iter().map(label).collect()
        });
        let count = samples.iter().map(|sample| profile.count(sample)).sum();
        let weight = samples.iter().map(|sample| sample.weight).fold(0, u64::saturating_add);
        batch.samples.push(messages::Sample {
            locations: locations.of(profile, stack).map(|id| id as u64).collect(),
            values: vec![count, weight],
            labels: labels.clone(),
        });
        if index % BATCH == 0 {
            out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
        }
    }

    let mut rest = batch;
    let line = |(function, Position { line, column })| messages::Line {
        function: function as u64,
        number: line,
        column,
    };
    rest.locations.extend((1..).zip(locations.list(profile)).map(|(id, location)| {
        messages::Location {
            id,
            mapping: location.mapping.0 as u64,
            address: location.mapping.1,
            lines: location.lines.into_iter().map(line).collect(),
        }
    }));
    for (id, (_, &function)) in (1..).zip(locations.functions.iter()) {
        let function = &profile.functions[function];
        rest.functions.push(messages::Function {
            id,
            name: string(&aggregate::name(function)),
            file: string(function.file.as_deref().unwrap_or_default()),
            start_line: function.position.map_or(0, |at| at.line),
        });
    }
    for (id, (_, &library)) in (1..).zip(locations.libraries.iter()) {
        let library = &profile.libraries[library];
        let (file, build_id) = (string(&library.path), string(&hex::encode(&library.build_id)));
        rest.mappings.push(messages::Mapping {
            id,
            memory_limit: 1 << 47,
            file,
            build_id,
            has_functions: true,
        });
    }
    let cpu = Event(Event::CPU.into());
    let (name, unit) =
        aggregate::value_type(samples.first().map_or(&cpu, |first| &profile.events[first.event]));
    let [count, weight] = [("samples", "count"), (&name, unit)]
        .map(|(name, unit)| messages::ValueType { name: string(name), unit: string(unit) });
    (rest.sample_types, rest.period_type) = (vec![count, weight], Some(weight));
    if let Some((first, last)) = samples.first().zip(samples.last()) {
        (rest.time_nanos, rest.duration_nanos) =
            (profile.wall_time(first.time), last.time.saturating_sub(first.time));
        rest.period = first.weight / profile.count(first).max(1);
    }
    rest.strings.extend(strings.iter().map(|(_, text)| text.clone()));
    out.write_all(&rest.encode_to_vec())?;
    out.finish().map(drop)
}

/// All that is known of a thread.
pub(super) fn every_label(thread: &Thread) -> Vec<(&'static str, String)> {
    let own = [
        ("thread", thread.name.clone()),
        ("pid", thread.pid.to_string()),
        ("tid", thread.tid.to_string()),
    ];
    let of_process = thread.labels.iter().flat_map(|labels| labels.pairs());
    own.into_iter().chain(of_process.map(|(name, value)| (name, value.into()))).collect()
}
