//! What the formats share that keep each thread's samples in time order.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::profile::{Frame, Id, Profile, Sample, Stack, Thread};

/// One thread, under the last of its names.
pub(super) struct Track<'a> {
    pub thread: &'a Thread,
    pub samples: Vec<&'a Sample>,
}

impl Track<'_> {
    /// The threads, the busiest first.
    pub fn all(profile: &Profile) -> Vec<Track<'_>> {
        let mut tracks = IndexMap::<_, _, foldhash::fast::RandomState>::default();
        for sample in &profile.samples {
            let thread = &profile.threads[sample.thread];
            let track = (tracks.entry((thread.pid, thread.process_start, thread.tid)))
                .or_insert(Track { thread, samples: Vec::new() });
            track.thread = thread;
            track.samples.push(sample);
        }
        let mut tracks: Vec<_> = tracks.into_values().collect();
        tracks.sort_by_key(|track| Reverse(track.samples.len()));
        tracks
    }

    /// For each sample, `fold` over its frames from the root. Each stack is folded once.
    pub fn fold<T: Copy>(
        &self,
        profile: &Profile,
        root: T,
        mut fold: impl FnMut(T, Id<Frame>) -> T,
    ) -> Vec<T> {
        let (mut folded, mut new) = (HashMap::<Id<Stack>, T>::default(), Vec::new());
        let of_sample = |sample: &&Sample| {
            let mut next = Some(sample.stack);
            while let Some(stack) = next.filter(|stack| !folded.contains_key(stack)) {
                new.push(stack);
                next = profile.stacks[stack].caller;
            }
            let mut value = next.map_or(root, |stack| folded[&stack]);
            while let Some(stack) = new.pop() {
                value = fold(value, profile.stacks[stack].frame);
                folded.insert(stack, value);
            }
            value
        };
        self.samples.iter().map(of_sample).collect()
    }
}
