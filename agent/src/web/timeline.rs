//! What the profile is, and how busy each thread was over its time.

use std::cmp::Reverse;

use serde::Serialize;

use super::explorer::Selected;
use crate::profile::{Thread, Track, printable};
use crate::report::stalls::Row;

/// A bucket has about this many samples of the busiest thread, so that its height is not noise.
const SAMPLES_IN_A_BUCKET: usize = 8;
const MAX_BUCKETS: usize = 600;
const MAX_THREADS: usize = 64;
const MAX_STALLS: usize = 500;

#[derive(Serialize)]
pub(super) struct Timeline<'a> {
    title: String,
    live: bool,
    events: Vec<&'a str>,
    event: Option<&'a str>,
    /// Milliseconds since the Unix epoch.
    start: f64,
    duration: f64,
    threads: Vec<Lane>,
    /// The worst first.
    stalls: Vec<Mark>,
}

#[derive(Serialize)]
struct Lane {
    tid: u32,
    name: String,
    title: String,
    samples: u64,
    /// From 0 to 100.
    heights: Vec<u64>,
}

#[derive(Serialize)]
struct Mark {
    index: usize,
    tid: u32,
    from: f64,
    to: f64,
    headline: String,
    parts: [f64; 4],
}

impl<'a> Timeline<'a> {
    pub fn new(selected: &Selected<'a>, title: &str, live: bool) -> Self {
        let (profile, (start, end)) = (selected.profile, selected.span);
        let milliseconds = |time: u64| time.saturating_sub(start) as f64 / 1e6;
        let mut worst: Vec<_> = (0..profile.stalls.len()).collect();
        worst.sort_by_key(|&index| Reverse(profile.stalls[index].duration()));
        worst.truncate(MAX_STALLS);

        let tracks = Track::all(profile);
        let buckets = tracks
            .first()
            .map_or(1, |track| (track.samples.len() / SAMPLES_IN_A_BUCKET).clamp(1, MAX_BUCKETS));
        let width = ((end - start) / buckets as u64).saturating_add(1);
        let lane = |thread: &Thread, heights: Vec<u64>| {
            let name = thread.labels.as_ref().map_or_else(
                || thread.name.clone(),
                |labels| format!("{} {}", labels.service, thread.name),
            );
            Lane {
                tid: thread.tid,
                name: printable(&name).into(),
                title: thread.title(),
                samples: heights.iter().sum(),
                heights,
            }
        };
        let mut threads = Vec::new();
        for track in tracks.iter().take(MAX_THREADS) {
            let mut heights = vec![0; buckets];
            track.samples.iter().for_each(|sample| {
                heights[((sample.time - start) / width) as usize] += selected.count(sample);
            });
            threads.push(lane(track.thread, heights));
        }
        threads.retain(|lane| lane.samples > 0);
        for thread in worst.iter().map(|&index| &profile.threads[profile.stalls[index].thread]) {
            if threads.iter().all(|lane| lane.tid != thread.tid) {
                threads.push(lane(thread, Vec::new()));
            }
        }
        let highest =
            threads.iter().flat_map(|lane| &lane.heights).copied().max().unwrap_or(0).max(1);
        threads
            .iter_mut()
            .flat_map(|lane| &mut lane.heights)
            .for_each(|height| *height = (*height * 100).div_ceil(highest));

        let mark = |index: usize| {
            let (stall, row) = (&profile.stalls[index], Row::new(profile, index));
            let (from, to) = (milliseconds(stall.time), milliseconds(stall.end));
            Mark {
                index,
                tid: profile.threads[stall.thread].tid,
                from,
                to,
                headline: row.headline(),
                parts: row.parts(),
            }
        };
        Self {
            title: printable(title).into(),
            live,
            events: profile.events.iter().map(|(_, event)| event.0.as_str()).collect(),
            event: selected.event.map(|event| profile.events[event].0.as_str()),
            start: profile.wall_time(start) as f64 / 1e6,
            duration: milliseconds(end),
            threads,
            stalls: worst.into_iter().map(mark).collect(),
        }
    }
}
