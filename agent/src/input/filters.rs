//! The filters that every command with an INPUT takes.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, bail};
use regex::Regex;

use super::moment::Moment;
use crate::profile::{Event, Focus, Function, Kind, Labels, Profile, Thread, VmState, printable};

/// Which samples and frames to keep.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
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
    /// Only this service, unit or container of a daemon's; may be repeated
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
    /// Only samples of this event, such as off-cpu or page-faults [default: cpu]
    #[arg(long)]
    pub event: Option<String>,
    /// Keep the time off the CPU in which an event loop or a pool's thread waited for work
    #[arg(long)]
    idle: bool,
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

/// Which events a command shows unless one is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Events {
    /// CPU time or, without that, the first.
    Main,
    /// All, as it keeps them apart.
    All,
}

impl Filters {
    /// The wall-clock times outside which nothing need be read.
    pub(super) fn times(&self) -> Range<i64> {
        let since = self
            .since
            .and_then(Moment::fixed)
            .filter(|_| self.until.is_none_or(|until| until.fixed().is_some()));
        since.unwrap_or(i64::MIN)..self.until.and_then(Moment::fixed).unwrap_or(i64::MAX)
    }

    fn wanted_events(&self, profile: &Profile, events: Events) -> Result<Vec<bool>> {
        let names: Vec<&str> = profile.events.iter().map(|(_, event)| event.0.as_str()).collect();
        let main =
            profile.main_event().filter(|_| events == Events::Main).map(|main| names[main.index()]);
        let wanted = self.event.as_deref().or(main);
        if let Some(wanted) = wanted.filter(|wanted| !names.is_empty() && !names.contains(wanted)) {
            bail!("there is no sample of `{wanted}`, only of {}", printable(&names.join(", ")));
        }
        Ok(names.iter().map(|&name| wanted.is_none_or(|wanted| wanted == name)).collect())
    }

    fn check_services(&self, profile: &Profile) -> Result<()> {
        let labels = profile.threads.iter().filter_map(|(_, thread)| thread.labels.as_deref());
        let services: BTreeSet<&str> =
            labels.clone().map(|labels| labels.service.as_str()).collect();
        match self
            .service
            .iter()
            .find(|name| !labels.clone().any(|labels| is_service(labels, name)))
        {
            Some(name) if services.is_empty() => {
                bail!("there is no service `{name}`, nor any other")
            }
            Some(name) => bail!(
                "there is no service `{name}`, only {}",
                printable(&Vec::from_iter(services).join(", "))
            ),
            None => Ok(()),
        }
    }

    /// Narrows `profile`, and returns the functions at which its views are rooted.
    pub fn apply(&self, profile: &mut Profile, events: Events) -> Result<Focus> {
        self.check_services(profile)?;
        if self.no_inlined || self.by_tier {
            profile.regroup(!self.no_inlined, self.by_tier);
        }
        let first = profile.samples.first().map_or(0, |sample| profile.wall_time(sample.time));
        let bound = |moment: Option<Moment>, default| {
            moment.map_or(default, |moment| moment.wall_time(first))
        };
        let times = bound(self.since, i64::MIN)..bound(self.until, i64::MAX);
        let threads: Vec<bool> =
            profile.threads.iter().map(|(_, thread)| self.wants_thread(thread)).collect();
        let events = self.wanted_events(profile, events)?;
        let shows_idle = self.idle || self.state.contains(&VmState::Idle);
        let focus = self
            .focus
            .as_deref()
            .map(|name| profile.functions_called(name, |_| true))
            .transpose()
            .map_err(anyhow::Error::msg)?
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
                && (sample.state != VmState::Idle
                    || shows_idle
                    || profile.events[sample.event].0 != Event::OFF_CPU)
                && in_focus.as_ref().is_none_or(|in_focus| in_focus[sample.stack.index()])
                && (self.state.is_empty() || self.state.contains(&sample.state))
                && !(self.ignore_unknown
                    && is_unknown(&profile.functions[profile.leaf_function(sample.stack)]))
                && times.contains(&profile.wall_time(sample.time))
        });
        profile.samples = samples;
        let mut stalls = std::mem::take(&mut profile.stalls);
        stalls.retain(|stall| {
            threads[stall.thread.index()]
                && profile.wall_time(stall.time) < times.end
                && profile.wall_time(stall.end) >= times.start
                && in_focus
                    .as_ref()
                    .is_none_or(|in_focus| stall.stacks().any(|(stack, _)| in_focus[stack.index()]))
        });
        profile.stalls = stalls;
        let of_service = |pid| {
            let mut threads = profile.threads.iter().filter(|(id, _)| threads[id.index()]);
            self.service.is_empty() || threads.any(|(_, thread)| thread.pid == pid)
        };
        let mut deopts = std::mem::take(&mut profile.deopts);
        deopts.retain(|deopt| {
            (self.pid.is_empty() || self.pid.contains(&deopt.pid))
                && of_service(deopt.pid)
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
                skipped && !self.focus.as_deref().is_some_and(|name| function.is_called(name))
            });
        }
        Ok(focus)
    }

    fn wants_thread(&self, thread: &Thread) -> bool {
        let is_its_service =
            |name: &String| thread.labels.as_ref().is_some_and(|labels| is_service(labels, name));
        (self.pid.is_empty() || self.pid.contains(&thread.pid))
            && (self.service.is_empty() || self.service.iter().any(is_its_service))
            && (self.thread.is_empty()
                || self
                    .thread
                    .iter()
                    .any(|wanted| *wanted == thread.name || wanted.parse() == Ok(thread.tid)))
    }
}

fn is_service(labels: &Labels, name: &str) -> bool {
    labels.service == name
        || [&labels.unit, &labels.container].iter().any(|label| label.as_deref() == Some(name))
}
