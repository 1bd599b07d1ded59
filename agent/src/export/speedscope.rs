//! speedscope's own format, with one sampled profile for each thread.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::profile::{Profile, Track};

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    exporter: &'a str,
    shared: Shared<'a>,
    profiles: Vec<Sampled<'a>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    col: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled<'a> {
    r#type: &'a str,
    name: String,
    unit: &'a str,
    start_value: u64,
    end_value: u128,
    weights: Vec<u64>,
    samples: Stacks<'a>,
}

/// Each stack is spelled out only as it is written.
struct Stacks<'a>(&'a Profile, Track<'a>);

impl Serialize for Stacks<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(profile, track) = self;
        out.collect_seq(track.samples.iter().map(|sample| {
            let mut functions: Vec<_> = profile
                .frames_of(sample.stack)
                .map(|frame| profile.frames[frame].function)
                .collect();
            functions.reverse();
            functions
        }))
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let frames = profile.functions.iter().map(|(_, function)| Frame {
        name: &function.name,
        file: function.file.as_deref(),
        line: function.position.map(|at| at.line),
        col: function.position.map(|at| at.column),
    });
    let profiles = Track::all(profile).into_iter().map(|track| Sampled {
        r#type: "sampled",
        name: track.thread.title(),
        unit: if profile.events[track.samples[0].event].is_time() { "nanoseconds" } else { "none" },
        start_value: 0,
        end_value: track.samples.iter().map(|sample| u128::from(sample.weight)).sum(),
        weights: track.samples.iter().map(|sample| sample.weight).collect(),
        samples: Stacks(profile, track),
    });
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("v8tap@", env!("CARGO_PKG_VERSION")),
        shared: Shared { frames: frames.collect() },
        profiles: profiles.collect(),
    };
    Ok(serde_json::to_writer(out, &file)?)
}
