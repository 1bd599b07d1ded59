//! What grew and what shrank between two profiles.

use std::io::{self, Write};

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;

use crate::export::flame;
use crate::input::Input;
use crate::profile::{CallTree, Function, Id, JsonFunction, Label, Profile};
use crate::report::{percent, write_json};

/// Text leaves out changes of less than this share, in percent.
const LEAST_CHANGE: f64 = 0.1;

/// How to compare.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Options {
    /// Compare CPU time rather than shares, for two runs of the same work
    #[arg(long)]
    absolute: bool,
    /// Write JSON
    #[arg(long)]
    json: bool,
}

/// Two profiles, with their functions paired.
pub struct Diff<'a> {
    options: Options,
    profiles: [&'a Profile; 2],
    trees: [CallTree; 2],
    counterparts: Vec<Option<Id<Function>>>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    before: Counts,
    after: Counts,
    /// Of its own time: in points of share or, under `--absolute`, in percent of all time before.
    change: f64,
    #[serde(skip)]
    title: String,
}

#[derive(Clone, Copy, Serialize)]
struct Whole {
    samples: u64,
    cpu_ns: u64,
}

#[derive(Serialize)]
struct Table<'a> {
    before: Whole,
    after: Whole,
    rows: Vec<Row<'a>>,
}

impl Whole {
    fn of(profile: &Profile) -> Self {
        let cpu_ns =
            profile.samples.iter().fold(0, |sum: u64, sample| sum.saturating_add(sample.weight));
        Self { samples: profile.total(), cpu_ns }
    }

    fn milliseconds(self, samples: u64) -> f64 {
        samples as f64 * self.cpu_ns as f64 / self.samples.max(1) as f64 / 1e6
    }
}

impl<'a> Diff<'a> {
    /// Pairs the functions of `before` with those of `after`.
    pub fn new(options: Options, before: &'a Input, after: &'a Input) -> Self {
        Self {
            options,
            profiles: [&before.profile, &after.profile],
            trees: [before, after].map(|input| CallTree::of_callees(&input.profile, &input.focus)),
            counterparts: before.profile.counterparts_in(&after.profile),
        }
    }

    /// The side and the label that stand for one of `side`: the later one's, if it has any.
    fn shared(&self, side: usize, label: Label) -> (usize, Label) {
        match label {
            Label::Function(function) if side == 0 => self.counterparts[function.index()]
                .map_or((0, label), |later| (1, Label::Function(later))),
            _ => (1, label),
        }
    }

    /// How many samples after are worth one before.
    fn scale(&self) -> f64 {
        let [before, after] = self.profiles.map(Whole::of);
        if self.options.absolute {
            before.milliseconds(1) / after.milliseconds(1)
        } else {
            after.samples as f64 / before.samples as f64
        }
    }

    fn table(&self) -> Table<'a> {
        let mut counts = IndexMap::<_, [Counts; 2]>::new();
        for (side, tree) in self.trees.iter().enumerate() {
            for row in tree.flat() {
                let counts = &mut counts
                    .entry(self.shared(side, Label::Function(row.function)))
                    .or_default()[side];
                (counts.own, counts.total) =
                    (counts.own + row.self_samples, counts.total + row.total);
            }
        }
        let ([before, after], scale) = (self.profiles.map(Whole::of), self.scale());
        let row = |((side, label), [old, new]): ((usize, Label), [Counts; 2])| Row {
            function: label.json(self.profiles[side]),
            before: old,
            after: new,
            change: (new.own as f64 / scale - old.own as f64) * 100.0 / before.samples as f64,
            title: label.title(self.profiles[side]),
        };
        let mut rows: Vec<_> = counts.into_iter().map(row).collect();
        rows.sort_by(|a, b| b.change.abs().total_cmp(&a.change.abs()));
        Table { before, after, rows }
    }

    /// Writes the table of changes.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let table = self.table();
        if self.options.json {
            return write_json(&table, out);
        }
        let Table { before, after, rows } = table;
        for (title, whole) in [("Before", before), ("After", after)] {
            writeln!(
                out,
                "{title}: {} samples, {:.2} s of CPU time",
                whole.samples,
                whole.cpu_ns as f64 / 1e9
            )?;
        }
        let unit = if self.options.absolute {
            "percent of all the time before"
        } else {
            "points of its share"
        };
        writeln!(out, "The change is in a function's own time, in {unit}, from {LEAST_CHANGE}.")?;
        for (title, sign) in [("Grew", 1.0), ("Shrank", -1.0)] {
            writeln!(out, "\n{title}\n  change             before              after  function")?;
            for row in rows.iter().filter(|row| row.change * sign >= LEAST_CHANGE) {
                let [old, new] =
                    [(before, row.before.own), (after, row.after.own)].map(|(whole, own)| {
                        format!(
                            "{:7.0} ms {}",
                            whole.milliseconds(own),
                            percent(own, whole.samples)
                        )
                    });
                writeln!(out, "  {:+6.1}  {old}  {new}  {}", row.change, row.title)?;
            }
        }
        Ok(())
    }

    /// Draws the later profile, coloured by the change in each frame's own time.
    pub fn write_svg(&self, out: &mut impl Write) -> io::Result<()> {
        let mut stacks: HashMap<String, [u64; 2]> = HashMap::default();
        for (side, tree) in self.trees.iter().enumerate() {
            let mut titles = flame::Titles::new(|label| {
                let (side, label) = self.shared(side, label);
                label.title(self.profiles[side])
            });
            titles.fold(&flame::visible(tree), |stack, samples| {
                stacks.entry(stack.into()).or_default()[side] += samples;
                Ok(())
            })?;
        }
        let scale = self.scale();
        let line = |(stack, [old, new]): (String, [u64; 2])| {
            format!("{stack} {:.0} {new}", old as f64 * scale)
        };
        let legend = "widths: after; red: more time of its own than before, blue: less";
        flame::draw(&stacks.into_iter().map(line).collect::<Vec<_>>(), legend, None, out)
    }
}
