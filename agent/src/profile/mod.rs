//! Interned functions, code, frames and stacks, the samples over them, and views of those. No I/O.

mod call_tree;
mod counterparts;
mod deopts;
mod lines;
mod model;
mod reshape;
mod table;
mod text;
mod views;

pub use call_tree::{CallTree, Focus, Label};
pub use deopts::DeoptRow;
pub use lines::LineRow;
pub use model::{
    Anchor, Blob, Code, Counters, Deopt, Event, Frame, Function, Generated, Kind, Library,
    Position, Sample, SourceText, Stack, Thread, Tier, VmState,
};
pub use table::{Id, Table};
pub use text::{JsonFunction, printable};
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
    /// Machine code, each distinct run of bytes once.
    pub blobs: Table<Blob>,
    /// The compiled versions of the functions.
    pub code: Table<Code>,
    /// Lines of source, each distinct one once.
    pub texts: Table<SourceText>,
    /// Places in that code.
    pub frames: Table<Frame>,
    /// Stacks. A stack's caller always has a lower id.
    pub stacks: Table<Stack>,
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
    /// The whole text of scripts, by name, where that was asked of a log. No recording has these.
    pub scripts: foldhash::HashMap<String, String>,
    /// The tier of each function that [`Self::split_tiers`] has made.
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
        self.stacks.len() * 32 + small * 192 + self.blobs.len() * 2048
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
