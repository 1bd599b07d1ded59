//! The samples of each thread, in time order.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{Frame, Id, Profile, Sample, Stack, Thread};

/// One thread, under the last of its names.
pub struct Track<'a> {
    /// The thread.
    pub thread: &'a Thread,
    /// Its samples.
    pub samples: Vec<&'a Sample>,
}

impl Track<'_> {
    /// The threads, the busiest first.
    pub fn all(profile: &Profile) -> Vec<Track<'_>> {
        let mut tracks = IndexMap::<_, _, foldhash::fast::RandomState>::default();
        let track_of: Vec<usize> = (profile.threads.iter())
            .map(|(_, thread)| {
                let track = Track { thread, samples: Vec::new() };
                tracks.insert_full((thread.pid, thread.process_start, thread.tid), track).0
            })
            .collect();
        for sample in &profile.samples {
            let track = &mut tracks[track_of[sample.thread.index()]];
            track.thread = &profile.threads[sample.thread];
            track.samples.push(sample);
        }
        let mut tracks: Vec<_> =
            tracks.into_values().filter(|track| !track.samples.is_empty()).collect();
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
