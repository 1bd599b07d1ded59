//! Reads recordings into one profile, merging their segments.

use std::hash::Hash;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use zerocopy::FromBytes;

use super::{
    ChunkHeader, HEADER, MAGIC_BYTES, MAX_CHUNK_BYTES, SEGMENT_MARK, SampleColumns, StackColumns,
    tag,
};
use crate::profile::{
    Anchor, Code, Deopt, Event, Frame, Function, Id, Library, Listing, Profile, Sample, SourceText,
    Stack, Stall, Table, Thread,
};

/// More samples or stacks than this would take over 3 GB.
const MAX_ROWS: usize = 100_000_000;
/// No recording unpacks to a tenth of so many times its size, beyond one chunk's worth.
const MAX_EXPANSION: usize = 200;

/// What a recording holds.
#[derive(Debug)]
pub struct Recording {
    /// All that could be read.
    pub profile: Profile,
    /// Bytes that were cut short or damaged, or that depend on such bytes.
    pub unread_bytes: usize,
}

/// Whether a file that begins with `bytes` is a recording.
pub fn is_recording(bytes: &[u8]) -> bool {
    bytes.starts_with(&HEADER[..MAGIC_BYTES])
}

/// Reads a whole recording.
pub fn read(bytes: &[u8]) -> Result<Recording> {
    let mut reader = Reader::default();
    let unread_bytes = reader.add_file(bytes)?;
    Ok(Recording { profile: reader.finish(), unread_bytes })
}

/// For each id in the current segment, the id in the merged profile.
struct Renumbering<T>(Vec<Id<T>>);

impl<T> Default for Renumbering<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Renumbering<T> {
    fn get(&self, id: Id<T>) -> Option<Id<T>> {
        self.0.get(id.index()).copied()
    }

    /// Renumbers `id` in place, if there is one.
    fn update(&self, id: &mut Option<Id<T>>) -> Option<()> {
        id.iter_mut().try_for_each(|id| self.get(*id).map(|new| *id = new))
    }

    fn read(
        &mut self,
        body: &[u8],
        table: &mut Table<T>,
        renumber: impl Fn(&mut T) -> Option<()>,
    ) -> Option<()>
    where
        T: DeserializeOwned + Hash + Eq,
    {
        decode::<Vec<T>>(body)?.into_iter().try_for_each(|mut row| {
            renumber(&mut row)?;
            self.0.push(table.intern(row));
            Some(())
        })
    }
}

#[derive(Default)]
struct Segment {
    libraries: Renumbering<Library>,
    functions: Renumbering<Function>,
    code: Renumbering<Code>,
    texts: Renumbering<SourceText>,
    frames: Renumbering<Frame>,
    stacks: Renumbering<Stack>,
    threads: Renumbering<Thread>,
    events: Renumbering<Event>,
}

/// Merges chunks into one profile.
pub struct Reader {
    /// What has been read. [`Self::settle`] makes it ready for views.
    pub profile: Profile,
    segment: Segment,
    unpacker: zstd::bulk::Decompressor<'static>,
    /// How much the current file has unpacked to.
    unpacked_bytes: usize,
    /// The wall-clock times to keep.
    times: Range<i64>,
    /// Whether times become wall-clock ones, as files from two boots share no other clock.
    by_wall_clock: bool,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(i64::MIN..i64::MAX, false)
    }
}

impl Reader {
    /// A reader that keeps what happened in a range of wall-clock `times`, in one file or in `several`.
    pub fn new(times: Range<i64>, several: bool) -> Self {
        Self {
            profile: Profile::default(),
            segment: Segment::default(),
            unpacker: zstd::bulk::Decompressor::default(),
            unpacked_bytes: 0,
            times,
            by_wall_clock: several,
        }
    }

    /// Reads a file, and returns how many bytes were skipped: after damage, those up to the next segment.
    pub fn add_file(&mut self, bytes: &[u8]) -> Result<usize> {
        let (header, mut rest) = bytes.split_first_chunk().context("it ends inside its header")?;
        let version = |header: &[u8; 12]| u32::from_le_bytes(header.as_chunks().0[2]);
        ensure!(is_recording(header), "it is not a recording");
        ensure!(
            header == HEADER,
            "it has format version {}, and this v8tap reads {}: upgrade v8tap",
            version(header),
            version(HEADER)
        );
        let mut unread_bytes = 0;
        (self.segment, self.unpacked_bytes) = Default::default();
        while !rest.is_empty() {
            let length = self.add_chunk(rest).unwrap_or_else(|| {
                let skipped =
                    memchr::memmem::find(&rest[1..], &SEGMENT_MARK).map_or(rest.len(), |at| at + 1);
                unread_bytes += skipped;
                skipped
            });
            rest = &rest[length..];
            ensure!(
                self.unpacked_bytes <= MAX_CHUNK_BYTES + MAX_EXPANSION * bytes.len(),
                "it unpacks to over {MAX_EXPANSION} times its size, which no recording does"
            );
            ensure!(
                self.profile.samples.len().max(self.profile.stacks.len()) <= MAX_ROWS,
                "there are over 100 million samples or stacks: choose fewer with --since and --until"
            );
        }
        Ok(unread_bytes)
    }

    /// Reads the chunk at the start of `bytes`, if it is whole, and returns its length.
    pub fn add_chunk(&mut self, bytes: &[u8]) -> Option<usize> {
        let (header, rest) = ChunkHeader::read_from_prefix(bytes).ok()?;
        let packed = rest.get(..header.packed_bytes.get() as usize)?;
        let unpacked_bytes = header.unpacked_bytes.get() as usize;
        if unpacked_bytes > MAX_CHUNK_BYTES || header.checksum != header.checksum_with(packed) {
            return None;
        }
        if header.mark == SEGMENT_MARK {
            self.segment = Segment::default();
        }
        let times = (header.first_time.get(), header.last_time.get());
        let in_range = times == (0, 0) || times.0 < self.times.end && times.1 >= self.times.start;
        self.unpacked_bytes += unpacked_bytes;
        let records = self.unpacker.decompress(packed, unpacked_bytes).ok()?;
        let mut rest = &records[..];
        while !rest.is_empty() {
            let (tag, body);
            ((tag, body), rest) = postcard::take_from_bytes(rest).ok()?;
            if in_range || !matches!(tag, tag::SAMPLES | tag::COUNTERS) {
                self.record(tag, body)?;
            }
        }
        Some(size_of::<ChunkHeader>() + packed.len())
    }

    /// Puts the samples in time order, and gives the stalls theirs.
    pub fn settle(&mut self) {
        self.profile.samples.sort_by_key(|sample| sample.time);
        self.profile.explain_stalls();
    }

    /// The profile, settled.
    pub fn finish(mut self) -> Profile {
        self.settle();
        if self.by_wall_clock {
            self.profile.anchors.clear();
        }
        self.profile
    }

    fn record(&mut self, tag: u32, body: &[u8]) -> Option<()> {
        let (profile, ids) = (&mut self.profile, &mut self.segment);
        match tag {
            tag::ARCHITECTURE => {
                profile.architecture = decode(body)?;
                if self.by_wall_clock {
                    profile.anchors.clear();
                }
            }
            tag::ANCHORS => profile.anchors.extend(decode::<Vec<Anchor>>(body)?),
            tag::COUNTERS => profile.counters += decode(body)?,
            tag::LIBRARIES => ids.libraries.read(body, &mut profile.libraries, |_| Some(()))?,
            tag::FUNCTIONS => ids.functions.read(body, &mut profile.functions, |_| Some(()))?,
            tag::TEXTS => ids.texts.read(body, &mut profile.texts, |_| Some(()))?,
            tag::THREADS => ids.threads.read(body, &mut profile.threads, |_| Some(()))?,
            tag::EVENTS => ids.events.read(body, &mut profile.events, |_| Some(()))?,
            tag::CODE => ids.code.read(body, &mut profile.code, |code| {
                code.function = ids.functions.get(code.function)?;
                ids.libraries.update(&mut code.library)
            })?,
            tag::FRAMES => ids.frames.read(body, &mut profile.frames, |frame| {
                frame.function = ids.functions.get(frame.function)?;
                ids.texts.update(&mut frame.text)?;
                frame.generated.iter_mut().try_for_each(|at| ids.texts.update(&mut at.file))?;
                ids.code.update(&mut frame.code)
            })?,
            tag::LISTINGS => self.listing(body)?,
            tag::DEOPTS => {
                for deopt in decode::<Vec<Deopt>>(body)? {
                    let (time, code) =
                        (self.on_clock(deopt.time), self.segment.code.get(deopt.code)?);
                    self.profile.deopts.push(Deopt { time, code, ..deopt });
                }
            }
            tag::STALLS => {
                decode::<Vec<Stall>>(body)?.into_iter().try_for_each(|stall| self.stall(stall))?;
            }
            tag::STACKS => self.stacks(&decode(body)?)?,
            tag::SAMPLES => self.samples(&decode(body)?)?,
            _ => {}
        }
        Some(())
    }

    /// A time of the current segment, on the clock of the profile.
    fn on_clock(&self, time: u64) -> u64 {
        if self.by_wall_clock { self.profile.wall_time(time).cast_unsigned() } else { time }
    }

    fn listing(&mut self, body: &[u8]) -> Option<()> {
        let code = self.segment.code.get(decode(body)?)?;
        if !self.profile.listings.contains_key(&code) {
            let (_, mut listing): (Id<Code>, Listing) = decode(body)?;
            let places =
                listing.places.iter_mut().flat_map(|(_, calls)| calls).map(|call| &mut call.0);
            let targets = listing.targets.iter_mut().map(|target| &mut target.1);
            for function in
                places.chain(targets).chain(listing.source.iter_mut().map(|line| &mut line.0))
            {
                *function = self.segment.functions.get(*function)?;
            }
            self.profile.listings.insert(code, listing);
        }
        Some(())
    }

    fn stall(&mut self, mut stall: Stall) -> Option<()> {
        stall.thread = self.segment.threads.get(stall.thread)?;
        stall.waits.iter_mut().try_for_each(|wait| self.segment.stacks.update(&mut wait.stack))?;
        let early =
            self.times.start.saturating_sub(self.profile.wall_time(stall.time)).max(0) as u64;
        let late = self.profile.wall_time(stall.end).saturating_sub(self.times.end).max(0) as u64;
        if early.saturating_add(late) <= stall.duration() {
            self.profile.add_stall(Stall {
                time: self.on_clock(stall.time.saturating_add(early)),
                end: self.on_clock(stall.end - late),
                began_earlier: stall.began_earlier || early > 0,
                ended: stall.ended && late == 0,
                ..stall
            });
        }
        Some(())
    }

    fn stacks(&mut self, columns: &StackColumns) -> Option<()> {
        let Segment { stacks, frames, .. } = &mut self.segment;
        for (&back, &frame) in columns.callers.iter().zip(&columns.frames) {
            let caller = stacks.0.get(stacks.0.len().checked_sub(back as usize)?).copied();
            stacks.0.push(self.profile.stacks.intern(Stack { caller, frame: frames.get(frame)? }));
        }
        Some(())
    }

    fn samples(&mut self, columns: &SampleColumns) -> Option<()> {
        let mut time = 0_u64;
        for (row, &step) in columns.time_steps.iter().enumerate() {
            time = time.wrapping_add_signed(step);
            let &(state, complete) = columns.states.get(row)?;
            if !self.times.contains(&self.profile.wall_time(time)) {
                continue;
            }
            self.profile.samples.push(Sample {
                time: self.on_clock(time),
                weight: *columns.weights.get(row)?,
                thread: self.segment.threads.get(*columns.threads.get(row)?)?,
                event: self.segment.events.get(*columns.events.get(row)?)?,
                stack: self.segment.stacks.get(*columns.stacks.get(row)?)?,
                state,
                complete,
            });
        }
        Some(())
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    postcard::from_bytes(body).ok()
}
