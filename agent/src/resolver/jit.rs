//! Keeps a code map for each of a process's sources, and names frames from them.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use v8tap_common::frame::Bytecode;

use super::{FollowedLogs, HeapFrames, Named, Scripts};
use crate::code_map::{CodeMap, Found};
use crate::profile::{Code, Counters, Frame, Id, Listing, Position, Profile, Tier};
use crate::v8::{CodeEvent, CodeSource, Record, Runtime, SourceKind};

/// The sources of one process, the most trusted first.
#[derive(Default)]
pub struct JitCode {
    /// Its heap, if that can be read.
    pub heap: Option<HeapFrames>,
    /// Its logs.
    pub logs: FollowedLogs,
    /// The source maps of its scripts.
    pub scripts: Scripts,
    sources: Vec<Followed>,
    segment: u64,
}

struct Followed {
    kind: SourceKind,
    source: Box<dyn CodeSource>,
    map: CodeMap<Record>,
    /// The code that has been sampled in this segment, by start and record.
    described: HashMap<(u64, Record), Option<Described>>,
}

/// A compiled version, with its positions.
type Described = (Id<Code>, Rc<[(u32, Option<Position>)]>);

impl JitCode {
    /// Follows one more source.
    pub fn add(&mut self, kind: SourceKind, mut source: Box<dyn CodeSource>) {
        source.observe();
        self.sources.push(Followed {
            kind,
            source,
            map: CodeMap::default(),
            described: HashMap::default(),
        });
        self.sources.sort_by_key(|followed| followed.kind);
    }

    /// The kinds of source that it follows.
    pub fn kinds(&self) -> impl Iterator<Item = SourceKind> {
        self.sources.iter().map(|followed| followed.kind)
    }

    /// Notes how far each source has grown, and returns whether any has.
    pub fn observe(&mut self) -> bool {
        let logs = self.logs.observe();
        self.sources.iter_mut().fold(logs, |grew, followed| followed.source.observe() | grew)
    }

    /// How many bytes its files had when they were last observed.
    pub fn bytes(&self) -> u64 {
        let logs = self.logs.files.iter().map(|(_, file)| file.bytes());
        self.sources
            .iter()
            .map(|followed| followed.source.bytes())
            .chain(logs)
            .fold(0, u64::saturating_add)
    }

    /// How many ranges of code it remembers from them.
    pub fn ranges(&self) -> usize {
        self.sources.iter().map(|followed| followed.map.size()).sum::<usize>()
            + self.logs.log.size()
    }

    /// Stops following its files, and forgets what they listed.
    pub fn drop_files(&mut self) {
        (self.sources, self.logs) = Default::default();
    }

    /// The time before which every source has been observed. The heap will not wait for the others.
    pub fn horizon(&self) -> u64 {
        let logs = self.logs.files.iter().map(|(_, file)| file.horizon());
        let horizons = self.sources.iter().map(|followed| followed.source.horizon()).chain(logs);
        horizons.filter(|_| self.heap.is_none()).min().unwrap_or(u64::MAX)
    }

    /// Applies the events up to `time`.
    pub fn catch_up(&mut self, time: u64, counters: &mut Counters) {
        self.logs.catch_up(time, counters);
        for Followed { source, map, .. } in &mut self.sources {
            while let Some(event) = source.next_event(time) {
                match event {
                    CodeEvent::Load { range, record, born } => map.add(range, record, born),
                    CodeEvent::Move { from, to, born } => {
                        counters.unknown_moves += u64::from(!map.move_code(from, to, born));
                    }
                    CodeEvent::Damage => counters.damaged_records += 1,
                }
            }
        }
    }

    pub(super) fn advance(&mut self, time: u64, segment: u64, counters: &mut Counters) {
        if std::mem::replace(&mut self.segment, segment) != segment {
            self.sources.iter_mut().for_each(|followed| followed.described.clear());
            self.heap.iter_mut().for_each(HeapFrames::forget_frames);
            self.logs.frames.clear();
        }
        self.catch_up(time, counters);
    }

    pub(super) fn removals(&self) -> u64 {
        let removals = self.sources.iter().map(|followed| followed.map.removals());
        removals.sum::<u64>() + self.logs.log.changes()
    }
}

impl Followed {
    fn describe(
        &mut self,
        profile: &mut Profile,
        range: &Range<u64>,
        record: Record,
    ) -> Option<Described> {
        self.described
            .entry((range.start, record))
            .or_insert_with(|| {
                let description = self.source.describe(record)?;
                let function = profile.functions.intern(description.function);
                let code = profile.code.intern(Code::at(range.clone(), function, description.tier));
                Some((code, description.positions.into()))
            })
            .clone()
    }
}

/// A process's dynamic code at one time.
pub(super) struct Lookup<'a> {
    pub jit: &'a mut JitCode,
    pub time: u64,
    pub runtime: Option<&'a Runtime>,
}

impl Lookup<'_> {
    /// The frame at `address` in machine code.
    pub fn code(&mut self, profile: &mut Profile, address: u64) -> Option<Named> {
        self.jit.sources.iter_mut().find_map(|followed| {
            let Found { range, code: &record } = followed.map.find(address, self.time)?;
            let code = followed.describe(profile, &range, record)?;
            Some(frame_in(profile, &code, address - range.start))
        })
    }

    /// The machine code and the positions that a jitdump has of `code`.
    pub fn listing(&mut self, code: &Code) -> Option<Listing> {
        self.jit.sources.iter_mut().find_map(|followed| {
            let found = followed.map.find(code.address, self.time)?;
            let record = (found.range == (code.address..code.address + u64::from(code.size)))
                .then_some(*found.code)?;
            let description = followed.source.describe(record)?;
            let place = |(offset, at): (u32, Option<Position>)| (offset, vec![(code.function, at)]);
            let places = description.positions.into_iter().map(place).collect();
            Some(Listing { bytes: description.machine_code?, places, ..Listing::default() })
        })
    }

    /// The interpreted frame that runs `bytecode`. The collector moves bytecode without a word to
    /// the perf map, so an entry counts only if both its start and its size match.
    pub fn bytecode(&mut self, profile: &mut Profile, bytecode: Bytecode) -> Option<Named> {
        let (starts, running) = self.runtime?.locate(bytecode)?;
        self.jit.sources.iter_mut().find_map(|followed| {
            let (range, record) = {
                // On entry, the offset is -1.
                let mut matches = followed.map.starting_in(starts.clone(), self.time).filter(
                    |Found { range, .. }| {
                        range.end - range.start == u64::from(bytecode.length)
                            && (range.start - 1..range.end).contains(&running)
                    },
                );
                let Found { range, code } = matches.next().filter(|_| matches.next().is_none())?;
                (range, *code)
            };
            let code = followed.describe(profile, &range, record)?;
            (profile.code[code.0].tier == Some(Tier::Ignition))
                .then(|| frame_in(profile, &code, running.saturating_sub(range.start)))
        })
    }
}

fn frame_in(profile: &mut Profile, (code, positions): &Described, offset: u64) -> Named {
    let offset = offset as u32;
    let before = &positions[..positions.partition_point(|&(start, _)| start <= offset)];
    let position = before.last().and_then(|&(_, position)| position);
    let frame =
        Frame { code: Some(*code), offset, position, ..Frame::of(profile.code[*code].function) };
    Named::new(profile, frame)
}
