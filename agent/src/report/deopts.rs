//! The view of deopts.

use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{Deopt, DeoptRow, JsonFunction, Label, Profile, printable};

/// Text shows the costliest rows, and every loop.
const ROWS_SHOWN: usize = 40;

#[derive(Serialize)]
pub(crate) struct Deopts<'a> {
    samples: u64,
    deopts: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    function: JsonFunction<'a>,
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(flatten)]
    place: Option<Place>,
    count: u64,
    time_ns: i64,
    cost_ns: u64,
    #[serde(rename = "loop")]
    is_loop: bool,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    seconds_in: f64,
}

#[derive(Serialize)]
struct Place {
    deopt_file: String,
    line: u32,
    column: u32,
}

impl<'a> Deopts<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let start = profile.samples.first().map_or(0, |sample| sample.time);
        let row = |DeoptRow { first, count, cost, is_loop }| {
            let code = &profile.code[first.code];
            let label = Label::Function(code.function);
            Row {
                function: label.json(profile),
                kind: first.kind,
                reason: first.reason,
                place: first.place.map(|(deopt_file, at)| Place {
                    deopt_file,
                    line: at.line,
                    column: at.column,
                }),
                count,
                time_ns: profile.wall_time(first.time),
                cost_ns: cost,
                is_loop,
                title: label.title(profile),
                seconds_in: first.time.wrapping_sub(start).cast_signed() as f64 / 1e9,
            }
        };
        Self {
            samples: profile.samples.len() as u64,
            deopts: profile.ranked_deopts().into_iter().map(row).collect(),
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        if self.deopts.iter().all(|row| row.kind == Deopt::SAMPLED) {
            writeln!(
                out,
                "No deopt was logged. `v8tap record --deopts -- node app.js` logs them, with their reasons."
            )?;
            if self.deopts.is_empty() {
                return writeln!(
                    out,
                    "No function fell back from optimized code in the samples either."
                );
            }
            writeln!(out, "In the samples, these functions fell back from optimized code.\n")?;
        }
        writeln!(
            out,
            "The cost is the CPU time that the function then spent below its top tier.\n"
        )?;
        writeln!(out, "        cost  count     first  function")?;
        let mut left_out = 0;
        for (index, row) in self.deopts.iter().enumerate() {
            if index >= ROWS_SHOWN && !row.is_loop {
                left_out += 1;
                continue;
            }
            let (cost, mark) =
                (row.cost_ns as f64 / 1e6, if row.is_loop { "  DEOPT LOOP" } else { "" });
            writeln!(
                out,
                "{cost:9.0} ms  {:5}  {:7.2}s  {}{mark}",
                row.count, row.seconds_in, row.title
            )?;
            if row.kind != Deopt::SAMPLED {
                let place = row.place.as_ref().map_or_else(String::new, |place| {
                    format!(", at {}:{}:{}", place.deopt_file, place.line, place.column)
                });
                let cause = format!("{}: {}{place}", row.kind, row.reason);
                writeln!(out, "{:33}{}", "", printable(&cause))?;
            }
        }
        if left_out > 0 {
            writeln!(out, "\n{left_out} cheaper rows are left out; --json has them.")?;
        }
        Ok(())
    }
}
