//! The view of the times when an event loop stood still.

use std::cmp::Reverse;
use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;

use crate::profile::{Frame, JsonFrame, JsonFunction, Label, Profile, Stall, printable};

/// Text shows so many stalls, each with so many frames, and so many causes.
const STALLS_SHOWN: usize = 10;
const FRAMES_SHOWN: usize = 8;
const CAUSES_SHOWN: usize = 15;

#[derive(Serialize)]
pub(super) struct Stalls<'a> {
    /// The worst first.
    #[serde(rename = "stalls")]
    rows: Vec<Row<'a>>,
    causes: Vec<Cause<'a>>,
    #[serde(skip)]
    watched: bool,
}

#[derive(Serialize)]
pub(crate) struct Row<'a> {
    time_ns: i64,
    duration_ms: f64,
    pid: u32,
    tid: u32,
    thread: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<&'a str>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    syscall: Option<&'a str>,
    js_ms: f64,
    gc_ms: f64,
    blocked_ms: f64,
    runnable_ms: f64,
    began_earlier: bool,
    ended: bool,
    frames: Vec<JsonFrame<'a>>,
    /// Its place among the profile's.
    #[serde(skip)]
    index: usize,
    /// What it did and where, on one printable line.
    #[serde(skip)]
    pub cause: String,
    #[serde(skip)]
    source: (&'a Profile, Option<Label>, Vec<&'a Frame>),
}

#[derive(Serialize)]
struct Cause<'a> {
    #[serde(flatten)]
    function: Option<JsonFunction<'a>>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    syscall: Option<&'a str>,
    count: u64,
    total_ms: f64,
    worst_ms: f64,
}

fn milliseconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e3
}

impl<'a> Row<'a> {
    pub fn new(profile: &'a Profile, index: usize) -> Self {
        let stall: &Stall = &profile.stalls[index];
        let (parts, thread) = (profile.break_down(stall), &profile.threads[stall.thread]);
        let frames = parts.stack.into_iter().flat_map(|stack| profile.frames_of(stack));
        let frames: Vec<_> = frames.map(|frame| &profile.frames[frame]).collect();
        let (state, label) = (
            if parts.is_blocked() { "blocked" } else { "running" },
            parts.cause.map(Label::Function),
        );
        let doing = match parts.call {
            Some(call) => format!("blocked in {}", printable(call)),
            None if parts.is_blocked() => "stopped or paging".into(),
            None if parts.runnable > parts.js + parts.gc => "waiting for a CPU".into(),
            None if parts.gc > parts.js => "collecting garbage".into(),
            None => state.into(),
        };
        Self {
            time_ns: profile.wall_time(stall.time),
            duration_ms: milliseconds(stall.duration()),
            pid: thread.pid,
            tid: thread.tid,
            thread: &thread.name,
            service: thread.labels.as_ref().map(|labels| labels.service.as_str()),
            state,
            syscall: parts.call,
            js_ms: milliseconds(parts.js),
            gc_ms: milliseconds(parts.gc),
            blocked_ms: milliseconds(parts.blocked),
            runnable_ms: milliseconds(parts.runnable),
            began_earlier: stall.began_earlier,
            ended: stall.ended,
            frames: frames.iter().map(|frame| JsonFrame::new(profile, frame)).collect(),
            index,
            cause: label.map_or_else(
                || doing.clone(),
                |label| format!("{doing}: {}", label.title(profile)),
            ),
            source: (profile, label, frames),
        }
    }

    /// Its milliseconds in JS, in the collector, blocked, and waiting for a CPU.
    pub fn parts(&self) -> [f64; 4] {
        [self.js_ms, self.gc_ms, self.blocked_ms, self.runnable_ms]
    }

    /// How long it was, and its cause.
    pub fn headline(&self) -> String {
        let bound = if self.began_earlier || !self.ended { "at least " } else { "" };
        format!("{bound}{:.0} ms, {}", self.duration_ms, self.cause)
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let (profile, _, frames) = &self.source;
        let time =
            jiff::Timestamp::from_nanosecond(self.time_ns.into()).map_err(io::Error::other)?;
        let time = time.to_zoned_datetime(jiff::tz::TimeZone::system());
        let service =
            self.service.map(|service| format!("{}, ", printable(service))).unwrap_or_default();
        let thread = profile.threads[profile.stalls[self.index].thread].title();
        let earlier = if self.began_earlier { "; already under way" } else { "" };
        let unended = if self.ended { "" } else { "; it had not ended" };
        writeln!(out, "\n{}", self.headline())?;
        writeln!(out, "  {}  {service}{thread}{earlier}{unended}", time.strftime("%F %T%.3f"))?;
        let [js_ms, gc_ms, blocked_ms, runnable_ms] = self.parts();
        writeln!(
            out,
            "  JS {js_ms:.0} ms, GC {gc_ms:.0} ms, blocked {blocked_ms:.0} ms, waiting for a CPU {runnable_ms:.0} ms"
        )?;
        let is_js = |frame: &Frame| profile.functions[frame.function].kind.is_the_programs();
        let has_js = frames.iter().any(|frame| is_js(frame));
        let shown = frames
            .iter()
            .enumerate()
            .filter(|&(depth, frame)| depth == 0 || !has_js || is_js(frame));
        for (_, frame) in shown.take(FRAMES_SHOWN) {
            let mut function = profile.functions[frame.function].clone();
            function.position = frame.position.or(function.position);
            writeln!(out, "    {}", function.title())?;
        }
        Ok(())
    }
}

impl<'a> Stalls<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut stalls: Vec<_> =
            (0..profile.stalls.len()).map(|index| Row::new(profile, index)).collect();
        stalls.sort_by_key(|row| Reverse(profile.stalls[row.index].duration()));
        let causes = Self::grouped(&stalls).into_iter().map(|(_, cause)| cause).collect();
        Self { rows: stalls, causes, watched: profile.counters.loop_ns > 0 }
    }

    fn grouped<'r>(stalls: &'r [Row<'a>]) -> Vec<(&'r str, Cause<'a>)> {
        let mut causes = IndexMap::<&str, Cause>::new();
        for row in stalls {
            let cause = causes.entry(&row.cause).or_insert_with(|| Cause {
                function: row.source.1.map(|label| label.json(row.source.0)),
                state: row.state,
                syscall: row.syscall,
                count: 0,
                total_ms: 0.0,
                worst_ms: row.duration_ms,
            });
            (cause.count, cause.total_ms) = (cause.count + 1, cause.total_ms + row.duration_ms);
        }
        causes.sort_by(|_, a, _, b| b.total_ms.total_cmp(&a.total_ms));
        causes.into_iter().collect()
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        if self.rows.is_empty() {
            let unwatched = "No event loop was watched. That takes a recording of node 20 or later, once its loop runs.";
            return writeln!(
                out,
                "{}",
                if self.watched { "No event loop stalled." } else { unwatched }
            );
        }
        writeln!(out, "   count      total      worst  cause")?;
        for (title, Cause { count, total_ms, worst_ms, .. }) in
            Self::grouped(&self.rows).iter().take(CAUSES_SHOWN)
        {
            writeln!(out, "  {count:6}  {total_ms:6.0} ms  {worst_ms:6.0} ms  {title}")?;
        }
        self.rows.iter().take(STALLS_SHOWN).try_for_each(|row| row.write_text(out))?;
        if let left_out @ 1.. = self.rows.len().saturating_sub(STALLS_SHOWN) {
            writeln!(out, "\n{left_out} shorter stalls are left out; --json has them.")?;
        }
        Ok(())
    }
}
