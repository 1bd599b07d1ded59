//! The times when an event loop stood still, and what took them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Event, Function, Id, Kind, Profile, Stack, Thread, VmState};

/// Two pieces of one stall meet to within this, whatever the wall clock did between them.
const MAX_SEAM_NANOSECONDS: u64 = 50_000_000;

/// One turn of a loop that took too long, or a piece of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// Its start, on the clock of the samples.
    pub time: u64,
    /// How far it was followed.
    pub end: u64,
    /// The loop's thread.
    pub thread: Id<Thread>,
    /// Whether it was under way before `time`.
    pub began_earlier: bool,
    /// Whether the loop went on at `end`.
    pub ended: bool,
    /// Where the thread was blocked.
    pub waits: Vec<Wait>,
    /// Where it ran: its samples, which [`Profile::explain_stalls`] adds.
    #[serde(skip)]
    pub runs: Vec<Run>,
}

/// Time that a stalled thread was blocked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// Where, if that could be read.
    pub stack: Option<Id<Stack>>,
    /// The system call; none if it was stopped, or waiting for a page.
    pub call: Option<String>,
    /// For how long.
    pub nanoseconds: u64,
}

/// Time that a stalled thread ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Where, unless filters have left nothing of it.
    pub stack: Option<Id<Stack>>,
    /// Whether it was collecting garbage.
    pub in_gc: bool,
    /// For how long.
    pub nanoseconds: u64,
}

/// How the time of a stall divides, in nanoseconds.
#[derive(Debug)]
pub struct Breakdown<'a> {
    /// Running JS, and whatever that calls.
    pub js: u64,
    /// Collecting garbage.
    pub gc: u64,
    /// Blocked.
    pub blocked: u64,
    /// The rest, in which the thread had no CPU.
    pub runnable: u64,
    /// The system call that it was blocked in longest, if it was blocked longer than it ran.
    pub call: Option<&'a str>,
    /// The stack that took most of it.
    pub stack: Option<Id<Stack>>,
    /// The innermost JS function in that stack that took most of it: one of the program's own, if any did.
    pub cause: Option<Id<Function>>,
}

impl Stall {
    /// In nanoseconds.
    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.time)
    }

    /// Each stack, with the nanoseconds in it.
    pub fn stacks(&self) -> impl Iterator<Item = (Id<Stack>, u64)> {
        let waits = self.waits.iter().filter_map(|wait| Some((wait.stack?, wait.nanoseconds)));
        waits.chain(self.runs.iter().filter_map(|run| Some((run.stack?, run.nanoseconds))))
    }
}

impl Breakdown<'_> {
    /// Whether the thread was blocked longer than it ran.
    pub fn is_blocked(&self) -> bool {
        self.blocked > self.js + self.gc
    }
}

fn sum(nanoseconds: impl Iterator<Item = u64>) -> u64 {
    nanoseconds.fold(0, u64::saturating_add)
}

/// The key whose values add up to most.
fn heaviest<K: std::hash::Hash + Eq>(parts: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut totals = IndexMap::<K, u64, foldhash::fast::RandomState>::default();
    for (key, nanoseconds) in parts {
        let total = totals.entry(key).or_default();
        *total = total.saturating_add(nanoseconds);
    }
    totals.into_iter().max_by_key(|&(_, total)| total).map(|(key, _)| key)
}

impl Profile {
    fn is_one_thread(&self, a: Id<Thread>, b: Id<Thread>) -> bool {
        let ids = |thread: &Thread| (thread.pid, thread.tid);
        ids(&self.threads[a]) == ids(&self.threads[b])
    }

    /// Adds a stall, or the next piece of one.
    pub fn add_stall(&mut self, piece: Stall) {
        let earlier = (piece.began_earlier).then(|| {
            self.stalls.iter().rposition(|stall| self.is_one_thread(stall.thread, piece.thread))
        });
        let Some(stall) = (earlier.flatten().map(|index| &mut self.stalls[index]))
            .filter(|stall| !stall.ended && stall.end.abs_diff(piece.time) < MAX_SEAM_NANOSECONDS)
        else {
            return self.stalls.push(piece);
        };
        (stall.end, stall.ended) = (piece.end, piece.ended);
        for wait in piece.waits {
            match stall
                .waits
                .last_mut()
                .filter(|last| (last.stack, &last.call) == (wait.stack, &wait.call))
            {
                Some(last) => last.nanoseconds = last.nanoseconds.saturating_add(wait.nanoseconds),
                None => stall.waits.push(wait),
            }
        }
    }

    /// Gives each stall the samples that its thread took meanwhile.
    pub fn explain_stalls(&mut self) {
        for index in 0..self.stalls.len() {
            let stall = &self.stalls[index];
            let runs = (self.samples[self.samples_in(&(stall.time..stall.end))].iter())
                .filter(|sample| self.is_one_thread(sample.thread, stall.thread))
                .filter(|sample| self.events[sample.event].0 == Event::CPU)
                .map(|sample| Run {
                    stack: Some(sample.stack),
                    in_gc: sample.state == VmState::Gc,
                    nanoseconds: sample.weight,
                });
            self.stalls[index].runs = runs.collect();
        }
    }

    /// What took the time of `stall`. Samples are more exact than the looks at a blocked thread, so
    /// those make up what is left.
    pub fn break_down<'a>(&self, stall: &'a Stall) -> Breakdown<'a> {
        let mut left = stall.duration();
        let mut take = |wanted: u64| {
            let taken = wanted.min(left);
            left -= taken;
            taken
        };
        let ran = |in_gc| {
            sum(stall.runs.iter().filter(|run| run.in_gc == in_gc).map(|run| run.nanoseconds))
        };
        let (gc, js) = (take(ran(true)), take(ran(false)));
        let blocked = take(sum(stall.waits.iter().map(|wait| wait.nanoseconds)));

        let js_path = |stack| {
            let functions = self.frames_of(stack).map(|frame| self.frames[frame].function);
            functions
                .filter(|&function| self.functions[function].kind == Kind::Js)
                .collect::<Vec<_>>()
        };
        let is_blocked = blocked > js + gc;
        let waits = stall.waits.iter().filter(|_| is_blocked);
        let runs =
            stall.runs.iter().filter(|_| !is_blocked).map(|run| (run.stack, run.nanoseconds));
        let mut stacks = IndexMap::<Id<Stack>, u64, foldhash::fast::RandomState>::default();
        for (stack, nanoseconds) in
            waits.clone().map(|wait| (wait.stack, wait.nanoseconds)).chain(runs)
        {
            if let Some(total) = stack.map(|stack| stacks.entry(stack).or_default()) {
                *total = total.saturating_add(nanoseconds);
            }
        }
        // Samples differ in their instructions, so the path of JS functions is chosen first, a call
        // at a time. The cause is in the part of it that has most of the time.
        let mut paths: Vec<_> =
            stacks.into_iter().map(|(stack, total)| (js_path(stack), stack, total)).collect();
        let (whole, mut shared) = (sum(paths.iter().map(|path| path.2)), Vec::new());
        for depth in 0.. {
            let callee = |path: &[Id<Function>]| path.iter().rev().nth(depth).copied();
            let next =
                heaviest(paths.iter().map(|(path, _, total)| (callee(path), *total))).flatten();
            paths.retain(|(path, ..)| callee(path) == next);
            let Some(next) = next else { break };
            if sum(paths.iter().map(|path| path.2)) >= whole / 2 || shared.is_empty() {
                shared.push(next);
            }
        }
        let is_own = |&&function: &&Id<Function>| {
            self.functions[function].file.as_deref().is_none_or(|file| !file.starts_with("node:"))
        };
        Breakdown {
            js,
            gc,
            blocked,
            runnable: left,
            call: heaviest(waits.map(|wait| (wait.call.as_deref(), wait.nanoseconds))).flatten(),
            stack: heaviest(paths.into_iter().map(|(_, stack, total)| (stack, total))),
            cause: shared.iter().rfind(is_own).or(shared.last()).copied(),
        }
    }
}
