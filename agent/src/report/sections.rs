//! The sections that `node --prof-process` prints.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::Serialize;

use super::rows::{self, Row, Table};
use super::{View, percent};
use crate::profile::{CallTree, FlatRow, Focus, Kind, Profile, VmState, printable};

#[derive(Serialize)]
pub(super) struct Sections<'a> {
    samples: u64,
    summary: Totals,
    shared_libraries: Vec<LibraryRow<'a>>,
    javascript: Vec<Row<'a>>,
    cpp: Vec<Row<'a>>,
    cpp_entry_points: Vec<Row<'a>>,
    bottom_up: Vec<Row<'a>>,
}

/// Samples. Those of `gc` are also in one of the others.
#[derive(Default, Serialize)]
struct Totals {
    javascript: u64,
    cpp: u64,
    gc: u64,
    shared_libraries: u64,
    unaccounted: u64,
}

#[derive(Serialize)]
struct LibraryRow<'a> {
    file: &'a str,
    #[serde(rename = "self")]
    samples: u64,
}

impl<'a> Sections<'a> {
    pub fn new(profile: &'a Profile, focus: &Focus, least: u64) -> Self {
        let gc = profile.samples.iter().filter(|sample| sample.state == VmState::Gc).count() as u64;
        let mut summary = Totals { gc, ..Totals::default() };
        let (mut libraries, mut javascript, mut cpp) = (IndexMap::new(), Vec::new(), Vec::new());
        let tree = CallTree::of_callers(profile, focus);
        for row in tree.flat().into_iter().filter(|row| row.self_samples > 0) {
            let function = &profile.functions[row.function];
            let total = match (function.unnamed_library(), function.kind) {
                (Some(path), _) => {
                    *libraries.entry(path).or_default() += row.self_samples;
                    &mut summary.shared_libraries
                }
                (None, Kind::Unknown) => &mut summary.unaccounted,
                (None, Kind::Native | Kind::Kernel) => {
                    cpp.push(row);
                    &mut summary.cpp
                }
                (None, _) => {
                    javascript.push(row);
                    &mut summary.javascript
                }
            };
            *total += row.self_samples;
        }
        libraries.sort_by(|_, a: &u64, _, b| b.cmp(a));
        let own = |rows: Vec<FlatRow>| {
            rows::flat(profile, rows.into_iter().filter(|row| row.self_samples >= least), 0)
        };
        Self {
            samples: profile.total(),
            summary,
            shared_libraries: libraries
                .into_iter()
                .map(|(file, samples)| LibraryRow { file, samples })
                .collect(),
            javascript: own(javascript),
            cpp: own(cpp),
            cpp_entry_points: rows::flat(profile, profile.c_entries(), least),
            bottom_up: rows::tree(profile, tree.bottom_up(least.max(profile.total() / 100))),
        }
    }

    pub fn write_text(self, out: &mut impl Write) -> io::Result<()> {
        let samples = self.samples;
        let line = |out: &mut dyn Write, name: &str, count| {
            writeln!(out, "  {}  {count:7}  {}", percent(count, samples), printable(name))
        };
        writeln!(out, "{samples} samples\n\nShared libraries")?;
        self.shared_libraries.iter().try_for_each(|row| line(out, row.file, row.samples))?;
        for (title, rows) in [("JavaScript", &self.javascript), ("C++", &self.cpp)] {
            writeln!(out, "\n{title}")?;
            rows::write_flat(rows, samples, out)?;
        }
        writeln!(out, "\nSummary")?;
        let Totals { javascript, cpp, gc, shared_libraries, unaccounted } = self.summary;
        line(out, "JavaScript", javascript)?;
        line(out, "C++", cpp)?;
        line(out, "GC (also counted in the others)", gc)?;
        line(out, "Shared libraries", shared_libraries)?;
        line(out, "Unaccounted", unaccounted)?;
        writeln!(out, "\nC++ entry points")?;
        Table { samples, lost: 0, event: None, rows: self.cpp_entry_points }
            .write_rows(View::CEntries, out)?;
        writeln!(out, "\nBottom up, from 1%")?;
        Table { samples, lost: 0, event: None, rows: self.bottom_up }
            .write_rows(View::BottomUp, out)
    }
}
