//! Interned functions, code, frames and stacks, the samples over them, and views of those. No I/O.

mod call_tree;
mod counterparts;
mod deopts;
mod lines;
mod model;
mod paths;
mod reshape;
mod stalls;
mod table;
mod text;
mod tracks;
mod views;

pub use call_tree::{CallTree, Focus, Label, Node, Placement, Shape};
pub use deopts::DeoptRow;
pub use lines::LineRow;
pub use model::{
    Anchor, Code, Counters, Deopt, Event, Frame, Function, Generated, Kind, Labels, Library,
    Listing, Place, Position, Sample, SourceText, Stack, Thread, Tier, VmState,
};
pub use paths::Paths;
pub use stalls::{Breakdown, Run, Stall, Wait};
pub use table::{Id, Table};
pub use text::{JsonFrame, JsonFunction, printable};
pub use tracks::Track;
pub use views::{FlatRow, TreeRow};

/// Samples, and everything that they refer to.
#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    /// What the machine code runs on: `x86_64` or `aarch64`. Empty for a log, which does not say.
    pub architecture: String,
    /// The files that native code came from.
    pub libraries: Table<Library>,
    /// Functions, each once across its tiers.
    pub functions: Table<Function>,
    /// The compiled versions of the functions.
    pub code: Table<Code>,
    /// What the hot ones are made of.
    pub listings: indexmap::IndexMap<Id<Code>, Listing>,
    /// Lines of source, each distinct one once.
    pub texts: Table<SourceText>,
    /// Places in that code.
    pub frames: Table<Frame>,
    /// Stacks. A stack's caller always has a lower id.
    pub stacks: Paths<Stack>,
    /// Threads.
    pub threads: Table<Thread>,
    /// What was sampled.
    pub events: Table<Event>,
    /// The samples, in time order.
    pub samples: Vec<Sample>,
    /// Readings of the wall clock, in time order.
    pub anchors: Vec<Anchor>,
    /// What went missing.
    pub counters: Counters,
    /// The deopts that a log has listed.
    pub deopts: Vec<Deopt>,
    /// The times when an event loop stood still.
    pub stalls: Vec<Stall>,
    /// The whole text of scripts, by name, where that was asked of a log. No recording has these.
    pub scripts: foldhash::HashMap<String, String>,
    /// The tier of each function that [`Self::regroup`] has made.
    pub function_tiers: foldhash::HashMap<Id<Function>, Tier>,
}

impl Profile {
    /// The frames of `stack`, leaf first.
    pub fn frames_of(&self, stack: Id<Stack>) -> impl Iterator<Item = Id<Frame>> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].caller)
            .map(|stack| self.stacks[stack].frame)
    }

    /// The function of a stack's leaf.
    pub fn leaf_function(&self, stack: Id<Stack>) -> Id<Function> {
        self.frames[self.stacks[stack].frame].function
    }

    /// The compiler of the code that `frame` ran.
    pub fn tier_of(&self, frame: &Frame) -> Option<Tier> {
        self.code[frame.code?].tier
    }

    /// For each stack, by index, `fold` of its caller's value and itself.
    pub fn fold_stacks<T: Copy>(&self, root: T, mut fold: impl FnMut(T, Id<Stack>) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.stacks.len());
        for (id, stack) in self.stacks.iter() {
            values.push(fold(stack.caller.map_or(root, |caller| values[caller.index()]), id));
        }
        values
    }

    /// About how many bytes its tables take, with the caches that fill them.
    pub fn weight(&self) -> usize {
        let small = self.functions.len() + self.code.len() + self.frames.len() + self.texts.len();
        self.stacks.len() * 24 + small * 192
    }

    /// How many samples `sample` counts as in a view.
    pub fn count(&self, sample: &Sample) -> u64 {
        let off_cpu = self.events[sample.event].0 == Event::OFF_CPU;
        if off_cpu { (sample.weight / Event::OFF_CPU_UNIT).min(u32::MAX.into()) } else { 1 }
    }

    /// How many all of them count as.
    pub fn total(&self) -> u64 {
        self.samples.iter().map(|sample| self.count(sample)).sum()
    }

    /// The event of a view unless another is chosen: CPU time, or else the first that was sampled.
    pub fn main_event(&self) -> Option<Id<Event>> {
        let cpu = self.events.iter().find(|(_, event)| event.0 == Event::CPU);
        cpu.or_else(|| self.events.iter().next()).map(|(id, _)| id)
    }

    /// The samples of a range of time.
    pub fn samples_in(&self, times: &std::ops::Range<u64>) -> std::ops::Range<usize> {
        let index = |time| self.samples.partition_point(|sample| sample.time < time);
        index(times.start)..index(times.end.max(times.start))
    }

    /// Nanoseconds since the Unix epoch at the monotonic `time`.
    pub fn wall_time(&self, time: u64) -> i64 {
        let after = self.anchors.partition_point(|anchor| anchor.monotonic <= time);
        let offset = self.anchors.get(after.saturating_sub(1)).map_or(0, Anchor::offset);
        offset.wrapping_add_unsigned(time)
    }
}

#[cfg(test)]
pub(crate) mod tests;
