//! One sample a line, in time order, leaf frame first.

use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{Frame, Generated, JsonFunction, Label, Profile};

#[derive(Serialize)]
struct JsonFrame<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated: Option<JsonPlace<'a>>,
}

#[derive(Serialize)]
struct JsonPlace<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    line: u32,
    column: u32,
}

impl<'a> JsonFrame<'a> {
    fn new(profile: &'a Profile, frame: &Frame) -> Self {
        let mut function = Label::Function(frame.function).json(profile);
        function.tier = profile.tier_of(frame);
        Self {
            function,
            line: frame.position.map(|position| position.line),
            column: frame.position.map(|position| position.column).filter(|&column| column != 0),
            inlined: frame.inlined,
            generated: frame.generated.map(|Generated { file, position }| JsonPlace {
                file: file.map(|file| profile.texts[file].0.as_str()),
                line: position.line,
                column: position.column,
            }),
        }
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    // Each is written thousands of times, and escaped once.
    let frames = to_json(profile.frames.iter().map(|(_, frame)| JsonFrame::new(profile, frame)))?;
    let threads = to_json(profile.threads.iter().map(|(_, thread)| &thread.name))?;
    let events = to_json(profile.events.iter().map(|(_, event)| &event.0))?;
    for sample in &profile.samples {
        let (time, thread) = (profile.wall_time(sample.time), &profile.threads[sample.thread]);
        write!(out, r#"{{"time_ns":{time},"pid":{},"tid":{},"#, thread.pid, thread.tid)?;
        write!(
            out,
            r#""thread":{},"event":{},"#,
            threads[sample.thread.index()],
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
