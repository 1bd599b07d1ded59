//! The filters that every command with an INPUT takes.

use anyhow::{Result, bail};
use regex::Regex;

use super::moment::Moment;
use crate::profile::{Focus, Function, Kind, Profile, Thread, VmState, printable};

/// Which samples and frames to keep.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only samples from this time on: +2s (after the first sample), 10m (ago), 03:10, or a date and time
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only samples before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Only this process; may be repeated
    #[arg(long)]
    pid: Vec<u32>,
    /// Only threads with this id or name; may be repeated
    #[arg(long)]
    thread: Vec<String>,
    /// Only samples of this event, such as cpu
    #[arg(long)]
    event: Option<String>,
    /// Only samples that pass through this function, with views rooted at it
    #[arg(long, value_name = "NAME")]
    focus: Option<String>,
    /// Leave out functions whose name or place matches; their time goes to their callers
    #[arg(long, value_name = "REGEX")]
    skip: Vec<Regex>,
    /// Only samples in this state of V8's; may be repeated
    #[arg(long, value_enum)]
    state: Vec<VmState>,
    /// Leave out samples in unknown code, and unknown callers
    #[arg(long)]
    ignore_unknown: bool,
    /// Keep the tiers of a function apart
    #[arg(long)]
    pub by_tier: bool,
    /// Give the time of an inlined function to the function that it is compiled into
    #[arg(long)]
    pub no_inlined: bool,
}

impl Filters {
    pub(super) fn apply(&self, profile: &mut Profile) -> Result<Focus> {
        if self.no_inlined {
            profile.skip_inlined();
        }
        if self.by_tier {
            profile.split_tiers();
        }
        let first = profile.samples.first().map_or(0, |sample| profile.wall_time(sample.time));
        let bound = |moment: Option<Moment>, default| {
            moment.map_or(default, |moment| moment.wall_time(first))
        };
        let times = bound(self.since, i64::MIN)..bound(self.until, i64::MAX);
        let threads: Vec<bool> =
            profile.threads.iter().map(|(_, thread)| self.wants_thread(thread)).collect();
        let events: Vec<bool> = profile
            .events
            .iter()
            .map(|(_, event)| self.event.as_ref().is_none_or(|name| *name == event.0))
            .collect();
        let focus = self
            .focus
            .as_deref()
            .map(|name| find_focus(profile, name))
            .transpose()?
            .unwrap_or_default();
        let in_focus = (!focus.is_empty()).then(|| {
            profile.fold_stacks(false, |above, stack| {
                above || focus.contains(&profile.leaf_function(stack))
            })
        });
        let is_unknown = |function: &Function| function.kind == Kind::Unknown;

        let mut samples = std::mem::take(&mut profile.samples);
        samples.retain(|sample| {
            threads[sample.thread.index()]
                && events[sample.event.index()]
                && in_focus.as_ref().is_none_or(|in_focus| in_focus[sample.stack.index()])
                && (self.state.is_empty() || self.state.contains(&sample.state))
                && !(self.ignore_unknown
                    && is_unknown(&profile.functions[profile.leaf_function(sample.stack)]))
                && times.contains(&profile.wall_time(sample.time))
        });
        profile.samples = samples;
        let mut deopts = std::mem::take(&mut profile.deopts);
        deopts.retain(|deopt| {
            (self.pid.is_empty() || self.pid.contains(&deopt.pid))
                && (focus.is_empty() || focus.contains(&profile.code[deopt.code].function))
                && times.contains(&profile.wall_time(deopt.time))
        });
        profile.deopts = deopts;
        if self.ignore_unknown {
            profile.skip_functions(is_unknown);
        }
        if !self.skip.is_empty() {
            profile.skip_functions(|function| {
                let title = function.title();
                let skipped = self
                    .skip
                    .iter()
                    .any(|pattern| pattern.is_match(&function.name) || pattern.is_match(&title));
                skipped && !self.focus.as_deref().is_some_and(|name| is_called(function, name))
            });
        }
        Ok(focus)
    }

    fn wants_thread(&self, thread: &Thread) -> bool {
        (self.pid.is_empty() || self.pid.contains(&thread.pid))
            && (self.thread.is_empty()
                || self
                    .thread
                    .iter()
                    .any(|wanted| *wanted == thread.name || wanted.parse() == Ok(thread.tid)))
    }
}

/// A whole title, as reports print it, tells apart functions that share a name.
fn is_called(function: &Function, name: &str) -> bool {
    function.name == name || function.title() == name
}

fn find_focus(profile: &Profile, name: &str) -> Result<Focus> {
    let focus: Focus = profile
        .functions
        .iter()
        .filter(|(_, function)| is_called(function, name))
        .map(|(id, _)| id)
        .collect();
    if !focus.is_empty() {
        return Ok(focus);
    }
    let lower = name.to_lowercase();
    let functions = profile.functions.iter().map(|(_, function)| function);
    let similar: Vec<_> = functions
        .filter(|function| function.name.to_lowercase().contains(&lower))
        .take(5)
        .map(|function| printable(&function.name))
        .collect();
    if similar.is_empty() {
        bail!("no sampled function is called `{name}`; `--view flat` lists them");
    }
    bail!("no sampled function is called `{name}`; these are close: {}", similar.join(", "))
}
