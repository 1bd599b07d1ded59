//! The state of a libuv loop, from the metrics that libuv keeps for node since 1.45.

use std::ops::Range;

use zerocopy::IntoBytes;

use crate::process::Memory;

/// The words of `uv_loop_t` that point to its metrics, and to the loop itself. A mutex before that
/// is a word longer in glibc on arm64.
const METRICS_WORD: usize = 5;
const SELF_WORDS: Range<usize> = 23..25;
/// In the metrics: the flag that node sets on a loop that runs JS, and the words of a [`Reading`].
const COUNTS_IDLE_TIME: u64 = 1;
const TURN_WORD: usize = 1;
const IDLE_SINCE_WORD: usize = 17;
const IDLE_WORD: usize = 18;
const MAX_SEARCHED_BYTES: u64 = 8 << 20;
/// The edge of a turn that fell between two readings is put no further than this from the one in it.
const MAX_GUESS_NANOSECONDS: u64 = 25_000_000;

/// A loop in a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    address: u64,
    metrics: u64,
}

/// A loop's metrics at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// How many turns it has begun; 0 during start-up.
    turn: u64,
    /// Since when it has been waiting for work; 0 if it is not.
    idle_since: u64,
    /// For how long it has waited before that.
    idle: u64,
}

impl Loop {
    /// The loop that runs JS and lies in `range`, if there is one.
    pub fn find(memory: &Memory, range: Range<u64>) -> Option<Self> {
        let start = range.start.checked_next_multiple_of(8)?;
        let mut words =
            vec![0_u64; range.end.saturating_sub(start).min(MAX_SEARCHED_BYTES) as usize / 8];
        memory.read_some(start, words.as_mut_bytes());
        (start..).step_by(8).zip(words.windows(SELF_WORDS.end)).find_map(|(address, words)| {
            let found = Self { address, metrics: words[METRICS_WORD] };
            (words[SELF_WORDS].contains(&address) && found.read(memory).is_some()).then_some(found)
        })
    }

    /// Its metrics. They may be left over from a loop that has closed.
    pub fn read(self, memory: &Memory) -> Option<Reading> {
        let words: [u64; IDLE_WORD + 1] = memory.value(self.metrics)?;
        (words[0] == COUNTS_IDLE_TIME).then_some(Reading {
            turn: words[TURN_WORD],
            idle_since: words[IDLE_SINCE_WORD],
            idle: words[IDLE_WORD],
        })
    }

    /// Whether it has not been closed.
    pub fn is_open(self, memory: &Memory) -> bool {
        memory.value(self.address + METRICS_WORD as u64 * 8) == Some(self.metrics)
    }
}

impl Reading {
    fn is_busy(self) -> bool {
        self.idle_since == 0 && self.turn > 0
    }

    fn idle_by(self, time: u64) -> u64 {
        self.idle.wrapping_add(if self.idle_since == 0 {
            0
        } else {
            time.wrapping_sub(self.idle_since)
        })
    }
}

/// The turns of one loop, as far as its readings show them.
#[derive(Debug)]
pub struct Turns {
    last: Reading,
    /// When it was last read.
    pub seen_at: u64,
    /// The start of the turn that was then under way.
    pub start: Option<u64>,
}

/// What happened between two readings, in nanoseconds.
#[derive(Debug, Default)]
pub struct Interval {
    /// Its length, unless the loop had not begun to run.
    pub length: u64,
    /// How much of that the loop was waiting for work.
    pub idle: u64,
    /// When the turn that was under way ended, if it did.
    pub end: Option<u64>,
}

impl Turns {
    /// Begins with the `first` reading, at `time`.
    pub fn new(first: Reading, time: u64) -> Self {
        Self { last: first, seen_at: time, start: first.is_busy().then_some(time) }
    }

    /// Takes in the reading at `time`.
    pub fn see(&mut self, reading: Reading, time: u64) -> Interval {
        let (last, before) = (self.last, self.seen_at);
        (self.last, self.seen_at) = (reading, time);
        let length = time - before;
        let idle = reading.idle_by(time).wrapping_sub(last.idle_by(before));
        let idle = idle.cast_signed().clamp(0, length.cast_signed()).cast_unsigned();
        let mut interval =
            if last.turn == 0 { Interval::default() } else { Interval { length, idle, end: None } };
        if reading != last {
            let (busy, turns) = (length - idle, reading.turn.wrapping_sub(last.turn));
            // Unless other turns came between, all the busy time is this one's.
            let share =
                |alone: bool| if alone { busy } else { (busy / 2).min(MAX_GUESS_NANOSECONDS) };
            let went_to_sleep = turns == 1 && reading.idle == last.idle && reading.idle_since != 0;
            interval.end = self.start.map(|_| before + share(went_to_sleep));
            self.start =
                reading.is_busy().then(|| time - share(turns == 0 && last.idle_since != 0));
        }
        interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn reading(turn: u64, idle_since: u64, idle: u64) -> Reading {
        Reading { turn, idle_since: idle_since * MS, idle: idle * MS }
    }

    #[test]
    fn turn_between_two_waits_has_exact_edges() {
        let mut turns = Turns::new(reading(4, 90, 0), 100 * MS);
        turns.see(reading(4, 0, 23), 150 * MS);
        assert_eq!(turns.see(reading(4, 0, 23), 200 * MS).end, None);
        assert_eq!(turns.start, Some(113 * MS));
        let interval = turns.see(reading(5, 207, 23), 250 * MS);
        assert_eq!((interval.end, interval.idle, turns.start), (Some(207 * MS), 43 * MS, None));
    }

    #[test]
    fn neither_start_up_nor_a_gap_in_the_readings_makes_a_long_turn() {
        let mut turns = Turns::new(reading(0, 0, 0), 0);
        turns.see(reading(0, 0, 0), 900 * MS);
        assert_eq!(turns.start, None);
        turns.see(reading(5000, 0, 0), 3000 * MS);
        assert_eq!(turns.start, Some(2975 * MS));
        assert_eq!(turns.see(reading(9000, 0, 0), 6000 * MS).end, Some(3025 * MS));
    }
}
