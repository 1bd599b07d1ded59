//! Writes the views of a profile, as text or as JSON.

pub(crate) mod deopts;
mod rows;
mod sections;
pub(crate) mod stalls;
mod summary;
mod summary_text;

use std::io::{self, Write};

use crate::profile::{CallTree, Event, Focus, Profile, printable};

/// A way of looking at a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// Time by kind of code, thread and tier, and the hottest functions
    #[default]
    Summary,
    /// Each function's own and total samples
    Flat,
    /// From the roots to what they call
    TopDown,
    /// From the hottest functions to their callers
    BottomUp,
    /// The native functions that JS calls
    CEntries,
    /// The hottest lines of JS, with their source
    Lines,
    /// Deopts, by the CPU time that they cost
    Deopts,
    /// The times when an event loop stood still, and their causes
    Stalls,
    /// The sections of `node --prof-process`
    Prof,
}

/// What to report.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Report {
    /// The view to show
    #[arg(long, value_enum, default_value_t)]
    pub view: View,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    /// Leave out rows below this share of the samples [default: 0.5; with --json 0, or 0.01 in a tree]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub min_percent: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or("expected a number from 0 to 100")
}

impl Report {
    /// Writes the report on `profile`.
    pub fn write(self, profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
        let percent = self.min_percent.unwrap_or(match (self.json, self.view) {
            (_, View::Prof) => 0.0,
            (false, _) => 0.5,
            // A whole tree can have a hundred rows for each sample.
            (true, View::TopDown | View::BottomUp) => 0.01,
            (true, _) => 0.0,
        });
        let least = (profile.total() as f64 * percent / 100.0).ceil() as u64;
        let rows = match self.view {
            View::Summary => {
                let summary = summary::Summary::new(profile, focus);
                return if self.json {
                    write_json(&summary, out)
                } else {
                    summary_text::write(&summary, out)
                };
            }
            View::Deopts => {
                let deopts = deopts::Deopts::new(profile);
                return if self.json { write_json(&deopts, out) } else { deopts.write_text(out) };
            }
            View::Stalls => {
                let stalls = stalls::Stalls::new(profile);
                return if self.json { write_json(&stalls, out) } else { stalls.write_text(out) };
            }
            View::Prof => {
                let sections = sections::Sections::new(profile, focus, least);
                return if self.json {
                    write_json(&sections, out)
                } else {
                    sections.write_text(out)
                };
            }
            View::Flat => rows::flat(profile, CallTree::of_callees(profile, focus).flat(), least),
            View::CEntries => rows::flat(profile, profile.c_entries(), least),
            View::Lines => rows::lines(profile, least),
            View::TopDown => {
                rows::tree(profile, CallTree::of_callees(profile, focus).top_down(least))
            }
            View::BottomUp => {
                rows::tree(profile, CallTree::of_callers(profile, focus).bottom_up(least))
            }
        };
        let table = rows::Table {
            samples: profile.total(),
            lost: profile.counters.lost,
            event: event_of(profile),
            rows,
        };
        if self.json { write_json(&table, out) } else { table.write_text(self.view, percent, out) }
    }
}

pub(crate) fn write_json(value: &impl serde::Serialize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// The event of the samples, unless that is CPU time.
fn event_of(profile: &Profile) -> Option<&str> {
    Some(profile.events[profile.samples.first()?.event].0.as_str())
        .filter(|&event| event != Event::CPU)
}

/// What the number of samples is followed by.
fn samples_of(event: Option<&str>) -> String {
    match event {
        None => "samples".into(),
        Some(Event::OFF_CPU) => "samples, each a millisecond off the CPU".into(),
        Some(event) => format!("samples of {}", printable(event)),
    }
}

/// `part` of `whole`, six characters wide.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{:5.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}
