//! The view by source line.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Frame, Function, Id, Kind, Profile, Sample, SourceText, Table};

/// One line of one function, with its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineRow {
    /// The function.
    pub function: Id<Function>,
    /// The line; `None` for the function's samples whose line is not known.
    pub line: Option<u32>,
    /// Its source. A very long line has a row for each excerpt.
    pub text: Option<Id<SourceText>>,
    /// Samples in which it is the innermost line, so in it or in the builtins and native code that it calls.
    pub self_samples: u64,
    /// Samples in which it appears, however often.
    pub total: u64,
}

impl Profile {
    /// The lines of JS in `samples`, by self samples.
    pub fn lines(&self, samples: &[Sample]) -> Vec<LineRow> {
        let line = |frame: &Frame| (frame.function, frame.position.map(|at| at.line));
        // A target's last samples can come too late for their text.
        let texts: HashMap<_, _> =
            self.frames.iter().filter_map(|(_, frame)| Some((line(frame), frame.text?))).collect();
        let text = |frame: &Frame| frame.text.or_else(|| texts.get(&line(frame)).copied());
        let mut lines = Table::default();
        let line_of: Vec<_> = (self.frames.iter())
            .map(|(_, frame)| {
                let is_js = matches!(self.functions[frame.function].kind, Kind::Js | Kind::Unknown);
                is_js.then(|| lines.intern((line(frame), text(frame))).index())
            })
            .collect();
        let mut rows: Vec<_> = (lines.iter())
            .map(|(_, &((function, line), text))| LineRow {
                function,
                line,
                text,
                self_samples: 0,
                total: 0,
            })
            .collect();
        let mut stacks: HashMap<_, u64> = HashMap::default();
        for sample in samples {
            *stacks.entry(sample.stack).or_default() += self.count(sample);
        }
        let mut last_counted = vec![None; rows.len()];
        for (stack, samples) in stacks {
            for (depth, line) in
                self.frames_of(stack).filter_map(|frame| line_of[frame.index()]).enumerate()
            {
                rows[line].self_samples += if depth == 0 { samples } else { 0 };
                rows[line].total +=
                    if last_counted[line].replace(stack) == Some(stack) { 0 } else { samples };
            }
        }
        rows.retain(|row| row.total > 0);
        rows.sort_by_key(|row| Reverse((row.self_samples, row.total)));
        rows
    }
}
