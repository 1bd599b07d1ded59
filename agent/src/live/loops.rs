//! Watches a target's event loops: slowly, and faster only while a turn is suspiciously long.

use std::sync::Arc;

use syscalls::Sysno;

use super::shared::Shared;
use super::target::Target;
use crate::event_loop::{Loop, Turns};
use crate::native;
use crate::process::now;
use crate::profile::{Counters, Labels, Wait};
use crate::resolver::{RawStack, RawStall};
use crate::sampler::Sampler;

/// The first V8 whose node has a libuv that counts its turns.
const FIRST_V8: (i32, i32) = (11, 3);
/// A worker's loop is among its first frames.
const WORKER_STACK_BYTES: u64 = 32 << 10;
/// A new thread is searched for a loop after this, and after twice as long, and so on.
const FIRST_SEARCH_NANOSECONDS: u64 = 5_000_000;
const WORKER_SEARCHES: u32 = 7;
const MAIN_SEARCHES: u32 = 12;
/// A stalled thread is looked at after this part of the stall's age, within these bounds.
const LOOKS_IN_A_STALL: u64 = 20;
const LOOK_NANOSECONDS: (u64, u64) = (5_000_000, 1_000_000_000);

/// What a target's loops have done.
#[derive(Debug, Default)]
pub struct LoopActivity {
    /// The target's.
    pub labels: Option<Arc<Labels>>,
    /// For how many nanoseconds its main loop was watched.
    pub watched: u64,
    /// For how many of those it waited for work.
    pub idle: u64,
    /// The nanoseconds of each stall that has ended.
    pub stalls: Vec<u64>,
    /// Those of the longest stall, which may go on.
    pub longest: u64,
}

#[derive(Default)]
pub(super) struct Loops {
    activity: LoopActivity,
    /// Whether its main loop cannot be read, and the user has not been told.
    pub unreadable: bool,
    /// Each thread that may have a loop, with when to search it and how often that has been done.
    candidates: Vec<(u32, u64, u32)>,
    watched: Vec<Watched>,
}

struct Watched {
    tid: u32,
    event_loop: Loop,
    turns: Turns,
    first_seen: u64,
    suspect: Option<Suspect>,
}

/// A turn that is, or may become, a stall.
struct Suspect {
    start: u64,
    /// Up to when the profile has it, and up to when `waits` cover it.
    reported: u64,
    accounted: u64,
    next_look: u64,
    /// Where the thread was blocked at the last look.
    blocked: Option<(Wait, Option<RawStack>)>,
    waits: Vec<(Wait, Option<RawStack>)>,
}

/// What one poll of a target's loops needs and gives.
pub(super) struct Poll<'a> {
    pub threshold: u64,
    /// Whether there will be no other.
    pub last: bool,
    pub shared: &'a mut Shared,
    pub sampler: &'a mut Sampler,
    pub counters: &'a mut Counters,
    pub stalls: Vec<RawStall>,
    /// When another is due, at the latest.
    pub due: u64,
}

impl Loops {
    /// Has a thread searched for a loop: once, or if it is `new`, until it would have made one.
    pub fn consider(&mut self, tid: u32, new: bool) {
        self.candidates.push((tid, 0, if new { 0 } else { MAIN_SEARCHES }));
    }
}

impl Suspect {
    fn account(&mut self, until: u64) {
        let nanoseconds = until.saturating_sub(std::mem::replace(&mut self.accounted, until));
        self.waits.extend(
            self.blocked.clone().map(|(wait, stack)| (Wait { nanoseconds, ..wait }, stack)),
        );
    }
}

impl Target {
    pub fn take_loop_activity(&mut self) -> LoopActivity {
        LoopActivity { labels: self.labels.clone(), ..std::mem::take(&mut self.loops.activity) }
    }

    /// Reads each loop, and looks at the threads of those that stand still.
    pub fn poll_loops(&mut self, poll: &mut Poll) {
        self.search_threads(poll);
        let mut watched = std::mem::take(&mut self.loops.watched);
        watched.retain_mut(|watched| {
            let is_there = self.poll_loop(watched, poll).is_some();
            if poll.last || !is_there {
                self.report(watched, watched.turns.seen_at, false, poll);
            }
            is_there
        });
        self.loops.watched = watched;
    }

    fn search_threads(&mut self, poll: &mut Poll) {
        if self.loops.candidates.is_empty() {
            return;
        }
        let (mut candidates, time) = (std::mem::take(&mut self.loops.candidates), now());
        let is_node = self
            .runtime()
            .is_some_and(|runtime| runtime.is_node() && runtime.version >= Some(FIRST_V8));
        candidates.retain_mut(|(tid, due, searches)| {
            let is_main = *tid == self.pid;
            if *due <= time {
                if is_node && self.watch(*tid, poll.sampler).is_some() {
                    return false;
                }
                (*due, *searches) = (time + (FIRST_SEARCH_NANOSECONDS << *searches), *searches + 1);
            }
            let goes_on =
                is_node && *searches < if is_main { MAIN_SEARCHES } else { WORKER_SEARCHES };
            self.loops.unreadable |= is_main && !goes_on;
            goes_on
        });
        self.loops.candidates = candidates;
    }

    fn watch(&mut self, tid: u32, sampler: &Sampler) -> Option<()> {
        let (memory, runtime) = (self.memory.as_ref()?, self.runtime()?);
        let event_loop = if tid == self.pid {
            let mut files = self.libraries.files().filter(|(_, backing)| {
                backing.file == runtime.file || backing.file.file_name().starts_with("libuv.")
            });
            files.find_map(|(range, backing)| {
                let (image, bias) = native::loaded(&range, backing)?;
                Loop::find(
                    memory,
                    image.zeroed.start.wrapping_add(bias)..image.zeroed.end.wrapping_add(bias),
                )
            })?
        } else {
            let top = sampler.thread_state(self.pid, tid)?.stack_top;
            Loop::find(memory, top.saturating_sub(WORKER_STACK_BYTES)..top)?
        };
        let (reading, first_seen) = (event_loop.read(memory)?, now());
        // A new thread may be given the stack of one that has just gone.
        self.loops.watched.retain(|watched| watched.tid != tid && watched.event_loop != event_loop);
        let turns = Turns::new(reading, first_seen);
        self.loops.watched.push(Watched { tid, event_loop, turns, first_seen, suspect: None });
        Some(())
    }

    /// `None` once the loop has gone.
    fn poll_loop(&mut self, watched: &mut Watched, poll: &mut Poll) -> Option<()> {
        let memory = self.memory.clone()?;
        let (turn, reading, time) = (watched.turns.start, watched.event_loop.read(&memory)?, now());
        let interval = watched.turns.see(reading, time);
        if watched.tid == self.pid {
            *poll.counters += Counters {
                loop_ns: interval.length,
                loop_idle_ns: interval.idle,
                ..Counters::default()
            };
            self.loops.activity.watched += interval.length;
            self.loops.activity.idle += interval.idle;
        }
        let suspect = |start| Suspect {
            start,
            reported: start,
            accounted: start,
            next_look: 0,
            blocked: None,
            waits: Vec::new(),
        };
        if let Some((start, end)) = turn.zip(interval.end) {
            // The agent may have been kept from looking while it lasted.
            watched.suspect.get_or_insert_with(|| suspect(start));
            self.report(watched, end, true, poll);
            watched.suspect = None;
        }
        let Some(start) = watched.turns.start.filter(|start| time - start >= poll.threshold / 3)
        else {
            return Some(());
        };
        watched.event_loop.is_open(&memory).then_some(())?;
        let suspect = watched.suspect.get_or_insert_with(|| suspect(start));
        let is_due = time >= suspect.next_look;
        if is_due {
            suspect.blocked = self.process()?.blocked(watched.tid).ok()?.map(|blocked| {
                let name = |call| {
                    Sysno::new(call).map_or_else(|| call.to_string(), |call| call.name().into())
                };
                let wait = Wait { stack: None, call: blocked.call.map(name), nanoseconds: 0 };
                (wait, self.blocked_stack(watched.tid, poll.shared, poll.sampler))
            });
            // The turn may have ended just before the look.
            if watched.event_loop.read(&memory) != Some(reading) {
                suspect.blocked = None;
                poll.due = time;
                return Some(());
            }
            suspect.account(time);
            suspect.next_look = time
                + ((time - start) / LOOKS_IN_A_STALL).clamp(LOOK_NANOSECONDS.0, LOOK_NANOSECONDS.1);
        }
        poll.due = poll.due.min(suspect.next_look);
        if is_due {
            self.report(watched, time, false, poll);
        }
        Some(())
    }

    /// Adds the turn up to `end` to the profile, if it is long enough.
    fn report(&mut self, watched: &mut Watched, end: u64, ended: bool, poll: &mut Poll) {
        let Some(suspect) = watched
            .suspect
            .as_mut()
            .filter(|suspect| end.saturating_sub(suspect.start) >= poll.threshold)
        else {
            return;
        };
        suspect.account(end);
        let (activity, duration) = (&mut self.loops.activity, end - suspect.start);
        activity.stalls.extend(ended.then_some(duration));
        activity.longest = activity.longest.max(duration);
        let name =
            self.process().map(|process| process.thread_name(watched.tid)).unwrap_or_default();
        poll.stalls.push(RawStall {
            began_earlier: suspect.reported > suspect.start || suspect.start == watched.first_seen,
            times: std::mem::replace(&mut suspect.reported, end)..end,
            thread: self.thread(watched.tid, name),
            ended,
            waits: std::mem::take(&mut suspect.waits),
        });
    }
}
