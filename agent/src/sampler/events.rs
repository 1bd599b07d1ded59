//! The perf events other than timers that can take samples.

use std::os::fd::OwnedFd;
use std::str::FromStr;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;

use super::perf_event::{self, Scope};
use crate::profile::Event;

const SOFTWARE: u32 = sys::PERF_TYPE_SOFTWARE;
const HARDWARE: u32 = sys::PERF_TYPE_HARDWARE;

/// What takes samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger {
    /// Its name.
    pub name: &'static str,
    kind: u32,
    config: u32,
    /// So many occurrences make one sample. It is fixed, so that samples can be counted.
    period: u64,
}

impl Trigger {
    /// The timers.
    pub const CPU: Self = Self::new(Event::CPU, SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK, 0);
    /// Each time that a thread leaves its CPU.
    pub const OFF_CPU: Self =
        Self::new(Event::OFF_CPU, SOFTWARE, sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 1);
    const COUNTED: [Self; 7] = [
        Self::new("page-faults", SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS, 31),
        Self::new("major-faults", SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ, 1),
        Self::new("context-switches", SOFTWARE, sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 7),
        Self::new("cycles", HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES, 3_000_017),
        Self::new("instructions", HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS, 3_000_017),
        Self::new("cache-misses", HARDWARE, sys::PERF_COUNT_HW_CACHE_MISSES, 10_007),
        Self::new("branch-misses", HARDWARE, sys::PERF_COUNT_HW_BRANCH_MISSES, 10_007),
    ];

    const fn new(name: &'static str, kind: u32, config: u32, period: u64) -> Self {
        Self { name, kind, config, period }
    }

    /// Runs `program` with `cookie` on every CPU, while the descriptors are open. They are not on
    /// threads, as a new thread would not inherit the cookie.
    pub(super) fn attach(self, program: &OwnedFd, cookie: u64) -> Result<Vec<OwnedFd>> {
        let mut attributes = perf_event::software(self.config);
        (attributes.type_, attributes.__bindgen_anon_1.sample_period) = (self.kind, self.period);
        let attach = |cpu| {
            let event = perf_event::open(attributes, Scope::Everything, Some(cpu)).map_err(|error| {
                let (name, cause) = (self.name, error.root_cause());
                anyhow::anyhow!("this machine cannot sample {name} ({cause}); virtual machines often have no hardware counters")
            })?;
            perf_event::link_program(&event.context("the CPU has gone")?, program, cookie)
                .with_context(|| format!("cannot attach the eBPF program to {}", self.name))
        };
        perf_event::online_cpus()?.into_iter().map(attach).collect()
    }
}

impl FromStr for Trigger {
    type Err = String;

    /// `NAME`, or `NAME/PERIOD`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (name, period) =
            text.split_once('/').map_or((text, None), |(name, period)| (name, Some(period)));
        let counted = Self::COUNTED.into_iter().find(|event| event.name == name);
        match (counted, period.map(str::parse)) {
            (None, None) if name == Event::CPU => Ok(Self::CPU),
            (None, None) if name == Event::OFF_CPU => Ok(Self::OFF_CPU),
            (Some(event), None) => Ok(event),
            (Some(event), Some(Ok(period @ 1..))) => Ok(Self { period, ..event }),
            _ => Err(format!(
                "expected cpu, or NAME or NAME/PERIOD with one of {}",
                Self::COUNTED.map(|event| event.name).join(", ")
            )),
        }
    }
}
