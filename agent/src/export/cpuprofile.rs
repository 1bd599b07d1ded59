//! Chrome's `.cpuprofile`. It has one thread and no gaps, so its clock is CPU time, and threads come
//! one after the other, each under a root of its own.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use serde::Serialize;
use url::Url;

use crate::profile::{Function, Kind, Profile, Table, Track};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CpuProfile<'a> {
    nodes: Vec<Node<'a>>,
    start_time: u64,
    end_time: u64,
    samples: Vec<usize>,
    time_deltas: Vec<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    id: usize,
    call_frame: &'a CallFrame,
    hit_count: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "position_ticks")]
    position_ticks: BTreeMap<u32, u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    script_id: String,
    url: String,
    line_number: i64,
    column_number: i64,
}

fn position_ticks<S: serde::Serializer>(
    lines: &BTreeMap<u32, u64>,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_seq(
        lines.iter().map(|(line, ticks)| serde_json::json!({"line": line, "ticks": ticks})),
    )
}

impl CallFrame {
    fn named(function_name: String) -> Self {
        Self {
            function_name,
            script_id: "0".into(),
            url: String::new(),
            line_number: -1,
            column_number: -1,
        }
    }

    fn of<'a>(function: &'a Function, scripts: &mut Table<&'a str>) -> Self {
        let Some(file) = function.file.as_deref().filter(|_| function.kind == Kind::Js) else {
            return Self::named(function.name.clone());
        };
        let name = if function.name == Function::ANONYMOUS { "" } else { &function.name };
        Self {
            function_name: name.into(),
            script_id: (scripts.intern(file).index() + 1).to_string(),
            url: Url::from_file_path(file).map_or_else(|()| file.into(), Into::into),
            line_number: function.position.map_or(0, |at| i64::from(at.line)) - 1,
            column_number: function.position.map_or(0, |at| i64::from(at.column)) - 1,
        }
    }
}

/// Adds a node, and returns its id, which counts from 1.
fn add_node<'a>(
    nodes: &mut Vec<Node<'a>>,
    parent: Option<usize>,
    call_frame: &'a CallFrame,
) -> usize {
    let id = nodes.len() + 1;
    nodes.push(Node {
        id,
        call_frame,
        hit_count: 0,
        children: Vec::new(),
        position_ticks: BTreeMap::new(),
    });
    if let Some(parent) = parent {
        nodes[parent - 1].children.push(id);
    }
    id
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (tracks, mut scripts) = (Track::all(profile), Table::default());
    let functions: Vec<_> = profile
        .functions
        .iter()
        .map(|(_, function)| CallFrame::of(function, &mut scripts))
        .collect();
    let threads: Vec<_> =
        tracks.iter().map(|track| CallFrame::named(track.thread.title())).collect();
    let (top, mut nodes, mut children) =
        (CallFrame::named("(root)".into()), Vec::new(), HashMap::default());
    let top = add_node(&mut nodes, None, &top);

    let (mut samples, mut time_deltas) = (Vec::new(), Vec::new());
    let (mut nanoseconds, mut last_start) = (0_u64, 0);
    for (track, thread) in tracks.iter().zip(&threads) {
        let root = if tracks.len() > 1 { add_node(&mut nodes, Some(top), thread) } else { top };
        let leaves = track.fold(profile, root, |parent, frame| {
            let function = profile.frames[frame].function;
            *(children.entry((parent, function)))
                .or_insert_with(|| add_node(&mut nodes, Some(parent), &functions[function.index()]))
        });
        for (sample, &leaf) in track.samples.iter().zip(&leaves) {
            nodes[leaf - 1].hit_count += 1;
            if let Some(position) = profile.frames[profile.stacks[sample.stack].frame].position {
                *nodes[leaf - 1].position_ticks.entry(position.line).or_default() += 1;
            }
            // A sample lasts until the next one.
            time_deltas
                .push(nanoseconds / 1000 - std::mem::replace(&mut last_start, nanoseconds / 1000));
            nanoseconds = nanoseconds.saturating_add(sample.weight);
        }
        samples.extend(leaves);
    }
    let whole =
        CpuProfile { nodes, start_time: 0, end_time: nanoseconds / 1000, samples, time_deltas };
    Ok(serde_json::to_writer(out, &whole)?)
}
