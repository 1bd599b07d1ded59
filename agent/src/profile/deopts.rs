//! Deopts, ranked by the time that their functions then spent below their top tier.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{Code, Deopt, Event, Function, Id, Kind, Position, Profile, Sample, Tier};

/// A function that is deoptimized in so many compiled versions for one reason is in a loop.
const LOOP_VERSIONS: usize = 3;

/// The deopts of one function, at one place, for one reason.
#[derive(Debug)]
pub struct DeoptRow {
    /// The first of them.
    pub first: Deopt,
    /// How many there were.
    pub count: u64,
    /// The CPU time that the function spent below its top tier after these, and before others.
    pub cost: u64,
    /// Whether the function is optimized and deoptimized again and again.
    pub is_loop: bool,
}

type Key<'a> = (Id<Function>, &'a str, &'a str, &'a Option<(String, Position)>);

/// What became of one function in one process.
#[derive(Default)]
struct History {
    top_tier: Option<Tier>,
    /// The time and the row of each deopt, in time order.
    deopts: Vec<(u64, usize)>,
}

impl Deopt {
    /// The kind of a deopt that no log lists: the samples show a function back in a lower tier.
    pub const SAMPLED: &str = "sampled";

    /// V8 also logs the moves of a loop into and out of a higher tier, which lose no code.
    fn loses_code(&self) -> bool {
        !self.reason.contains("OSR")
    }
}

impl Profile {
    /// The deopts, the costliest first. Without a log, those that the samples show.
    pub fn ranked_deopts(&self) -> Vec<DeoptRow> {
        // A builtin's time counts for the JS code that called it.
        let running = self.fold_stacks(None, |caller, stack| {
            let frame = &self.frames[self.stacks[stack].frame];
            match self.functions[frame.function].kind {
                Kind::Js | Kind::Unknown => frame.code,
                _ => caller,
            }
        });
        let in_js = || {
            let on_cpu =
                self.samples.iter().filter(|sample| self.events[sample.event].0 == Event::CPU);
            on_cpu.filter_map(|sample| Some((sample, running[sample.stack.index()]?)))
        };
        let mut deopts =
            if self.deopts.is_empty() { self.sampled_deopts(in_js()) } else { self.deopts.clone() };
        deopts.sort_by_key(|deopt| deopt.time);

        let mut rows: IndexMap<Key, (DeoptRow, HashMap<u32, usize>)> = IndexMap::new();
        let mut histories: HashMap<(u32, Id<Function>), History> = HashMap::default();
        let mut lost = HashSet::default();
        for deopt in &deopts {
            let Code { function, tier, .. } = self.code[deopt.code];
            let entry = rows.entry((function, &deopt.kind, &deopt.reason, &deopt.place));
            let history = histories.entry((deopt.pid, function)).or_default();
            history.top_tier = history.top_tier.max(tier);
            history.deopts.push((deopt.time, entry.index()));
            let (row, versions) = entry.or_insert_with(|| {
                let row = DeoptRow { first: deopt.clone(), count: 0, cost: 0, is_loop: false };
                (row, HashMap::default())
            });
            // Each call that is under way in some code leaves it by a lazy deopt of its own.
            let is_new = deopt.kind != "lazy" || lost.insert((deopt.pid, deopt.code));
            let versions = versions.entry(deopt.pid).or_default();
            *versions += usize::from(is_new && deopt.loses_code());
            row.count += 1;
            row.is_loop |= *versions >= LOOP_VERSIONS;
        }

        let key =
            |sample: &Sample, code| (self.threads[sample.thread].pid, self.code[code].function);
        for (sample, code) in in_js() {
            if let Some(history) = histories.get_mut(&key(sample, code)) {
                history.top_tier = history.top_tier.max(self.code[code].tier);
            }
        }
        for (sample, code) in in_js() {
            if let Some(History { top_tier, deopts }) = histories.get(&key(sample, code))
                && self.code[code].tier < *top_tier
                && let Some(&(_, row)) =
                    deopts[..deopts.partition_point(|&(time, _)| time <= sample.time)].last()
            {
                rows[row].0.cost = rows[row].0.cost.saturating_add(sample.weight);
            }
        }
        let mut rows: Vec<_> = rows.into_values().map(|(row, _)| row).collect();
        rows.sort_by_key(|row| Reverse((row.cost, row.count)));
        rows
    }

    /// Each piece of optimized code after whose last sample its function ran unoptimized.
    fn sampled_deopts<'a>(
        &self,
        samples: impl Iterator<Item = (&'a Sample, Id<Code>)>,
    ) -> Vec<Deopt> {
        let (mut optimized, mut falls) = (HashMap::default(), IndexMap::new());
        for (sample, code) in samples {
            let Code { function, tier, .. } = self.code[code];
            if matches!(tier, Some(Tier::Maglev | Tier::Turbofan)) {
                optimized.insert((sample.thread, function), code);
                falls.swap_remove(&(sample.thread, code));
            } else if let Some(left) = optimized.remove(&(sample.thread, function)) {
                falls.insert((sample.thread, left), sample.time);
            }
        }
        let deopt = |((thread, code), time)| Deopt {
            time,
            pid: self.threads[thread].pid,
            code,
            place: None,
            kind: Deopt::SAMPLED.into(),
            reason: String::new(),
        };
        falls.into_iter().map(deopt).collect()
    }
}
