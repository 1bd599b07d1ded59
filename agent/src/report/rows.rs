//! The views that are rows of functions.

use std::io::{self, Write};

use serde::Serialize;

use super::{View, percent, samples_of};
use crate::profile::{FlatRow, JsonFunction, Label, Profile, TreeRow, printable};

/// Deeper rows are numbered rather than indented further, which keeps a deep tree's text linear.
const MAX_INDENT: usize = 40;

#[derive(Serialize)]
pub(super) struct Row<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(flatten)]
    function: JsonFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(rename = "self")]
    self_samples: u64,
    total: u64,
    #[serde(skip)]
    source: (&'a Profile, Label),
}

#[derive(Serialize)]
pub(super) struct Table<'a> {
    pub samples: u64,
    pub lost: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<&'a str>,
    pub rows: Vec<Row<'a>>,
}

impl<'a> Row<'a> {
    fn new(
        profile: &'a Profile,
        label: Label,
        depth: Option<usize>,
        self_samples: u64,
        total: u64,
    ) -> Self {
        Self {
            depth,
            function: label.json(profile),
            line: None,
            text: None,
            self_samples,
            total,
            source: (profile, label),
        }
    }

    fn title(&self) -> String {
        self.source.1.title(self.source.0)
    }
}

pub(super) fn flat(
    profile: &Profile,
    rows: impl IntoIterator<Item = FlatRow>,
    least: u64,
) -> Vec<Row<'_>> {
    let rows = rows.into_iter().filter(|row| row.total >= least);
    rows.map(|row| {
        Row::new(profile, Label::Function(row.function), None, row.self_samples, row.total)
    })
    .collect()
}

pub(super) fn lines(profile: &Profile, least: u64) -> Vec<Row<'_>> {
    let rows = profile.lines(&profile.samples).into_iter().filter(|row| row.self_samples >= least);
    rows.map(|row| Row {
        line: row.line,
        text: row.text.map(|text| profile.texts[text].0.as_str()),
        ..Row::new(profile, Label::Function(row.function), None, row.self_samples, row.total)
    })
    .collect()
}

pub(super) fn tree(profile: &Profile, rows: Vec<TreeRow>) -> Vec<Row<'_>> {
    rows.into_iter()
        .map(|row| Row::new(profile, row.label, Some(row.depth), row.self_samples, row.total))
        .collect()
}

pub(super) fn write_flat(rows: &[Row], samples: u64, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "    self   total  samples  function")?;
    rows.iter().try_for_each(|row| {
        let (own, total) = (percent(row.self_samples, samples), percent(row.total, samples));
        writeln!(out, "  {own}  {total}  {:7}  {}", row.self_samples, row.title())
    })
}

impl Table<'_> {
    pub fn write_text(&self, view: View, min_percent: f64, out: &mut impl Write) -> io::Result<()> {
        write!(out, "{} {}, {} lost.", self.samples, samples_of(self.event), self.lost)?;
        if min_percent > 0.0 {
            write!(out, " Rows under {min_percent}% are left out (--min-percent).")?;
        }
        writeln!(out, "\n")?;
        self.write_rows(view, out)
    }

    pub fn write_rows(&self, view: View, out: &mut impl Write) -> io::Result<()> {
        match view {
            View::Flat => write_flat(&self.rows, self.samples, out),
            View::Lines => self.write_lines(out),
            View::BottomUp => self.write_tree("function, then its callers", false, out),
            View::TopDown => self.write_tree("function, then its callees", true, out),
            _ => self.write_tree("native function called from JS", true, out),
        }
    }

    fn write_lines(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "    self   total  samples  line")?;
        for row in &self.rows {
            let (own, total) =
                (percent(row.self_samples, self.samples), percent(row.total, self.samples));
            let line = row.line.map_or_else(|| "?".into(), |line| line.to_string());
            let place = format!(
                "{}:{line} in {}",
                row.function.file.unwrap_or_default(),
                row.function.name
            );
            writeln!(out, "  {own}  {total}  {:7}  {}", row.self_samples, printable(&place))?;
            if let Some(text) = row.text {
                writeln!(out, "{:29}{}", "", printable(text))?;
            }
        }
        Ok(())
    }

    fn write_tree(&self, heading: &str, show_own: bool, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "   total {}  samples  {heading}", if show_own { "   self" } else { "" })?;
        for row in &self.rows {
            let own = if show_own {
                format!(" {}", percent(row.self_samples, self.samples))
            } else {
                String::new()
            };
            let depth = row.depth.unwrap_or(0);
            let number = if depth > MAX_INDENT { format!("{depth}: ") } else { String::new() };
            let indent = depth.min(MAX_INDENT) * 2;
            writeln!(
                out,
                "  {} {own}  {:7}  {:indent$}{number}{}",
                percent(row.total, self.samples),
                row.total,
                "",
                row.title()
            )?;
        }
        Ok(())
    }
}
