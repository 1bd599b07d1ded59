//! The cost of a timer interrupt that does nothing, below which no sampling profiler can go.
//!
//! A thread that only reads the clock sees each interrupt as a gap between two readings. The cost
//! is how much more time goes in gaps with a timer than without.

use std::io;
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_SOFTWARE, perf_event_attr};

use super::RATE;
use super::figures::Figure;

const SLICE: Duration = Duration::from_millis(40);
const SLICE_PAIRS: usize = 25;
/// Anything shorter is the loop itself, and anything longer is another task or guest.
const INTERRUPT: Range<Duration> = Duration::from_nanos(300)..Duration::from_micros(200);

/// Microseconds that one tick of a `cpu-clock` timer takes from the thread that it interrupts.
pub fn micros_a_sample() -> Result<f64> {
    let pair = |_| {
        let without = share_in_interrupts();
        let _timer = open_timer()?;
        Ok((share_in_interrupts() - without) * 1e6 / f64::from(RATE))
    };
    Ok((0..SLICE_PAIRS).map(pair).collect::<Result<Figure>>()?.median())
}

/// Spins for a slice, and returns the part of this thread's time on the CPU that interrupts took.
fn share_in_interrupts() -> f64 {
    let (mut on_cpu, mut interrupted) = (Duration::ZERO, Duration::ZERO);
    let mut previous = Instant::now();
    while on_cpu < SLICE {
        let now = Instant::now();
        let gap = now - previous;
        previous = now;
        if gap < INTERRUPT.end {
            on_cpu += gap;
        }
        if INTERRUPT.contains(&gap) {
            interrupted += gap;
        }
    }
    interrupted.div_duration_f64(on_cpu)
}

/// A timer on this thread, with no buffer to write to and no program to run.
fn open_timer() -> Result<OwnedFd> {
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..Default::default()
    };
    attr.sample_period = 1_000_000_000 / u64::from(RATE);
    let (this_thread, any_cpu, no_group) = (0, -1, -1);
    // SAFETY: `attr` is initialised and states its own size.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&raw mut attr, this_thread, any_cpu, no_group, 0)
    };
    ensure!(fd >= 0, "could not open a timer: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
