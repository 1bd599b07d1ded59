//! Repeated measurements, how they stand against their targets, and the tables that show them.

use std::fmt;

/// One quantity, measured once in each round.
pub struct Figure {
    ascending: Vec<f64>,
}

impl Figure {
    pub fn of<T>(rounds: &[T], value: impl Fn(&T) -> f64) -> Self {
        rounds.iter().map(value).collect()
    }

    pub fn median(&self) -> f64 {
        let values = &self.ascending;
        f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
    }

    pub fn root_mean_square(&self) -> f64 {
        let squares: f64 = self.ascending.iter().map(|value| value * value).sum();
        (squares / self.ascending.len() as f64).sqrt()
    }

    fn lowest(&self) -> f64 {
        self.ascending[0]
    }

    fn highest(&self) -> f64 {
        self.ascending[self.ascending.len() - 1]
    }

    /// Enough decimals for three significant digits.
    fn decimals(&self) -> usize {
        (2.0 - self.median().abs().log10().floor()).clamp(0.0, 4.0) as usize
    }

    fn median_text(&self) -> String {
        format!("{:.*}", self.decimals(), self.median())
    }
}

impl FromIterator<f64> for Figure {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut ascending = Vec::from_iter(values);
        ascending.sort_by(f64::total_cmp);
        Self { ascending }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = f.precision().unwrap_or(self.decimals());
        let (median, lowest, highest) = (self.median(), self.lowest(), self.highest());
        write!(f, "{median:.decimals$} ({lowest:.decimals$} to {highest:.decimals$})")
    }
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Met,
    Missed,
    NotResolved,
}

impl Verdict {
    /// For a `value` that is known only to within `spread`.
    pub fn at_most(value: f64, limit: f64, spread: f64) -> Self {
        Self::range_at_most(value - spread, value + spread, limit)
    }

    fn range_at_most(lowest: f64, highest: f64, limit: f64) -> Self {
        if highest <= limit {
            Self::Met
        } else if lowest > limit {
            Self::Missed
        } else {
            Self::NotResolved
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "MISSED",
            Self::NotResolved => "not resolved",
        }
    }
}

/// A result beside its target. The constructors give a verdict only if every round agrees.
pub struct Goal {
    pub measure: String,
    pub result: String,
    pub target: String,
    pub verdict: Verdict,
}

impl Goal {
    /// `ours` should be at most `limit` times `theirs`, which is the figure of `peer`.
    pub fn ratio(measure: String, ours: &Figure, theirs: &Figure, peer: &str, limit: f64) -> Self {
        let ratio = ours.median() / theirs.median();
        let (best, worst) = (ours.lowest() / theirs.highest(), ours.highest() / theirs.lowest());
        Self {
            measure,
            result: format!(
                "{} / {} ({peer}): {ratio:.2}",
                ours.median_text(),
                theirs.median_text()
            ),
            target: format!("at most {limit}"),
            verdict: Verdict::range_at_most(best, worst, limit),
        }
    }

    pub fn at_most(measure: String, ours: &Figure, limit: f64) -> Self {
        Self {
            measure,
            result: ours.median_text(),
            target: format!("at most {limit}"),
            verdict: Verdict::range_at_most(ours.lowest(), ours.highest(), limit),
        }
    }

    pub fn at_least(measure: String, ours: &Figure, limit: f64) -> Self {
        Self {
            measure,
            result: format!("{:.2}", ours.median()),
            target: format!("at least {limit}"),
            verdict: Verdict::range_at_most(-ours.highest(), -ours.lowest(), -limit),
        }
    }
}

/// The goals of a whole run, printed together at its end.
#[derive(Default)]
pub struct Scoreboard(Vec<Goal>);

impl Scoreboard {
    pub fn add(&mut self, goal: Goal) {
        self.0.push(goal);
    }

    pub fn print(self) {
        let row = |goal: Goal| [goal.measure, goal.result, goal.target, goal.verdict.text().into()];
        print_table(
            ["Measure", "v8tap / peer: ratio", "Target", "Verdict"],
            self.0.into_iter().map(row),
        );
    }
}

/// Prints an aligned Markdown table.
pub fn print_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));

    println!();
    for line in lines {
        for (cell, width) in line.iter().zip(widths) {
            print!("| {cell:width$} ");
        }
        println!("|");
    }
}
