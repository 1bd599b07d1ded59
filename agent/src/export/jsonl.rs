//! One sample a line, in time order, leaf frame first.

use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{JsonFrame, Profile};

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // Each is written thousands of times, and escaped once.
    let frames = to_json(profile.frames.iter().map(|(_, frame)| JsonFrame::new(profile, frame)))?;
    let threads = to_json(profile.threads.iter().map(|(_, thread)| &thread.name))?;
    let events = to_json(profile.events.iter().map(|(_, event)| &event.0))?;
    let labels: Vec<String> = (profile.threads.iter())
        .map(|(_, thread)| thread.labels.iter().flat_map(|labels| labels.pairs()))
        .map(|pairs| {
            pairs.map(|(name, value)| format!(r#""{name}":{},"#, serde_json::Value::from(value)))
        })
        .map(Iterator::collect)
        .collect();
    for sample in &profile.samples {
        let (time, thread) = (profile.wall_time(sample.time), &profile.threads[sample.thread]);
        write!(out, r#"{{"time_ns":{time},"pid":{},"tid":{},"#, thread.pid, thread.tid)?;
        write!(
            out,
            r#""thread":{},{}"event":{},"#,
            threads[sample.thread.index()],
            labels[sample.thread.index()],
            events[sample.event.index()]
        )?;
        write!(out, r#""weight":{},"complete":{},"frames":"#, sample.weight, sample.complete)?;
        for (depth, frame) in profile.frames_of(sample.stack).enumerate() {
            out.write_all(if depth == 0 { b"[" } else { b"," })?;
            out.write_all(frames[frame.index()].as_bytes())?;
        }
        out.write_all(b"]}\n")?;
    }
    Ok(())
}

fn to_json(values: impl Iterator<Item = impl Serialize>) -> serde_json::Result<Vec<String>> {
    values.map(|value| serde_json::to_string(&value)).collect()
}
