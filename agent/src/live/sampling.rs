//! How a session samples.

use std::time::Duration;

use crate::resolver;
use crate::sampler::{TimerPlacement, Trigger};

/// How to sample.
#[derive(Clone, Debug)]
pub struct Sampling {
    /// Samples for each second of CPU time.
    pub frequency: u32,
    /// What takes samples.
    pub triggers: Vec<Trigger>,
    /// Where the timers go.
    pub timers: TimerPlacement,
    /// Whether V8's heap is left unread.
    pub no_heap: bool,
    /// What goes into the profile.
    pub naming: resolver::Options,
    /// A longer turn of an event loop is a stall. Without it, loops are not watched.
    pub stall_threshold: Option<Duration>,
    /// How much it may take.
    pub appetite: Appetite,
}

/// What keeps the agent's memory and time in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    /// A segment ends after this long.
    pub(super) segment_duration: Duration,
    /// Or when its tables take about this much.
    pub(super) segment_bytes: usize,
    /// What has been read from all heaps takes about this much.
    pub(super) heap_bytes: usize,
    /// Whether a target's files are followed even if its heap can be read.
    pub(super) all_sources: bool,
    /// A target's files are given up if they grow by more than this at once, or by an eighth of it in
    /// each second, or to eight times as much, or if they list a piece of code for each 128 bytes of it.
    pub(super) source_bytes: u64,
}

impl Appetite {
    /// For someone who is looking at a few processes.
    pub const RECORDING: Self = Self {
        segment_duration: Duration::from_mins(10),
        segment_bytes: 24 << 20,
        heap_bytes: 32 << 20,
        all_sources: true,
        source_bytes: 2 << 30,
    };
    /// For a whole host, for weeks.
    pub const DAEMON: Self = Self {
        segment_duration: Duration::from_mins(5),
        segment_bytes: 6 << 20,
        heap_bytes: 16 << 20,
        all_sources: false,
        source_bytes: 64 << 20,
    };
}

/// A longer turn of an event loop is a stall. Without one, loops are not watched.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Threshold(pub Option<Duration>);

impl Default for Threshold {
    fn default() -> Self {
        Self(Some(Duration::from_millis(100)))
    }
}

impl TryFrom<String> for Threshold {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Sampling::parse_threshold(&text)
    }
}

impl Sampling {
    /// The highest frequency.
    pub const MAX_FREQUENCY: u32 = 20_000;

    /// A threshold as it is typed, or `off`.
    pub fn parse_threshold(text: &str) -> Result<Threshold, &'static str> {
        if text == "off" {
            return Ok(Threshold(None));
        }
        let threshold = Some(crate::duration::parse_with_unit(text)?)
            .filter(|threshold| threshold.as_millis() >= 10);
        threshold.map(|threshold| Threshold(Some(threshold))).ok_or("expected 10ms or more, or off")
    }
}
