//! The arguments that say how to sample.

use clap::builder::RangedI64ValueParser;

use crate::live::{Appetite, Sampling, Threshold};
use crate::resolver;
use crate::sampler::{TimerPlacement, Trigger};

const FREQUENCY: u32 = 997;
/// Code that is sampled less has nothing to show in its instructions.
const HOT_SAMPLES: u32 = 3;

pub(super) fn pid() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(i32::MAX))
}

pub(super) fn frequency() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(Sampling::MAX_FREQUENCY))
}

#[derive(clap::Args)]
pub(super) struct Sample {
    /// A running process to sample; may be repeated, or a list such as 12,34
    #[arg(short = 'p', long = "pid", id = "process", value_name = "PID", value_delimiter = ',', value_parser = pid())]
    pids: Vec<u32>,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = FREQUENCY, value_parser = frequency())]
    frequency: u32,
    /// A longer turn of an event loop is a stall; `off` leaves loops unwatched
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = Sampling::parse_threshold)]
    stall_threshold: Threshold,
    /// Keep no source text; lines and columns stay
    #[arg(long)]
    no_source: bool,
    /// Keep generated names and positions, rather than those of source maps
    #[arg(long)]
    no_source_maps: bool,
    /// Do not read V8's heap; name JS from a log, a perf map or a jitdump only
    #[arg(long)]
    no_heap: bool,
    /// Where the sampling timers go
    #[arg(long, value_enum, default_value_t)]
    timers: TimerPlacement,
}

impl Sample {
    /// Those of a command that has no options for sampling but the processes.
    pub fn of(pids: Vec<u32>, no_source_maps: bool) -> Self {
        let (stall_threshold, timers) = Default::default();
        Self {
            pids,
            frequency: FREQUENCY,
            stall_threshold,
            no_source: false,
            no_source_maps,
            no_heap: false,
            timers,
        }
    }

    /// The processes, each once, and how to sample them at `triggers`.
    pub fn at(mut self, triggers: Vec<Trigger>) -> (Vec<u32>, Sampling) {
        self.pids.sort_unstable();
        self.pids.dedup();
        let sampling = Sampling {
            frequency: self.frequency,
            timers: self.timers,
            no_heap: self.no_heap,
            naming: resolver::Options {
                keep_source: !self.no_source,
                source_maps: !self.no_source_maps,
                whole_scripts: false,
                hot_samples: HOT_SAMPLES,
            },
            // The time of a stall is divided by the samples of CPU time in it.
            stall_threshold: self.stall_threshold.0.filter(|_| triggers.contains(&Trigger::CPU)),
            triggers,
            appetite: Appetite::RECORDING,
        };
        (self.pids, sampling)
    }
}
