//! Reads a recording into one profile, merging its segments.

use std::hash::Hash;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use zerocopy::FromBytes;

use super::{
    ChunkHeader, MAGIC, MAX_CHUNK_BYTES, SEGMENT_MARK, SampleColumns, StackColumns, VERSION, tag,
};
use crate::profile::{
    Anchor, Blob, Code, Deopt, Event, Frame, Function, Id, Library, Profile, Sample, SourceText,
    Stack, Table, Thread,
};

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
    bytes.starts_with(MAGIC)
}

/// Reads a recording. After damage it goes on at the next segment.
pub fn read(bytes: &[u8]) -> Result<Recording> {
    let (version, mut rest) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .context("it ends inside its header")?;
    let version = u32::from_le_bytes(*version);
    ensure!(
        version == VERSION,
        "it has format version {version}, and this v8tap reads {VERSION}: upgrade v8tap"
    );

    let (mut reader, mut unread_bytes) = (Reader::default(), 0);
    let mut unpacker = zstd::bulk::Decompressor::new()?;
    while !rest.is_empty() {
        let length = reader.chunk(rest, &mut unpacker).unwrap_or_else(|| {
            let skipped =
                memchr::memmem::find(&rest[1..], &SEGMENT_MARK).map_or(rest.len(), |at| at + 1);
            unread_bytes += skipped;
            skipped
        });
        rest = &rest[length..];
    }
    let mut profile = reader.profile;
    profile.samples.sort_by_key(|sample| sample.time);
    Ok(Recording { profile, unread_bytes })
}

/// For each id in the current segment, the id in the merged profile.
struct Renumbering<T>(Vec<Id<T>>);

impl<T> Default for Renumbering<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Hash + Eq> Renumbering<T> {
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
        T: DeserializeOwned,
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
    blobs: Renumbering<Blob>,
    code: Renumbering<Code>,
    texts: Renumbering<SourceText>,
    frames: Renumbering<Frame>,
    stacks: Renumbering<Stack>,
    threads: Renumbering<Thread>,
    events: Renumbering<Event>,
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    segment: Segment,
}

impl Reader {
    /// Reads the chunk at the start of `bytes`, and returns its length.
    fn chunk(&mut self, bytes: &[u8], unpacker: &mut zstd::bulk::Decompressor) -> Option<usize> {
        let (header, rest) = ChunkHeader::read_from_prefix(bytes).ok()?;
        let packed = rest.get(..header.packed_bytes.get() as usize)?;
        let unpacked_bytes = header.unpacked_bytes.get() as usize;
        if unpacked_bytes > MAX_CHUNK_BYTES || header.checksum != header.checksum_with(packed) {
            return None;
        }
        if header.mark == SEGMENT_MARK {
            self.segment = Segment::default();
        }
        let records = unpacker.decompress(packed, unpacked_bytes).ok()?;
        let mut rest = &records[..];
        while !rest.is_empty() {
            let (tag, body);
            ((tag, body), rest) = postcard::take_from_bytes(rest).ok()?;
            self.record(tag, body)?;
        }
        Some(size_of::<ChunkHeader>() + packed.len())
    }

    fn record(&mut self, tag: u32, body: &[u8]) -> Option<()> {
        let (profile, ids) = (&mut self.profile, &mut self.segment);
        match tag {
            tag::ARCHITECTURE => profile.architecture = decode(body)?,
            tag::ANCHORS => profile.anchors.extend(decode::<Vec<Anchor>>(body)?),
            tag::COUNTERS => profile.counters += decode(body)?,
            tag::LIBRARIES => ids.libraries.read(body, &mut profile.libraries, |_| Some(()))?,
            tag::FUNCTIONS => ids.functions.read(body, &mut profile.functions, |_| Some(()))?,
            tag::BLOBS => ids.blobs.read(body, &mut profile.blobs, |_| Some(()))?,
            tag::TEXTS => ids.texts.read(body, &mut profile.texts, |_| Some(()))?,
            tag::THREADS => ids.threads.read(body, &mut profile.threads, |_| Some(()))?,
            tag::EVENTS => ids.events.read(body, &mut profile.events, |_| Some(()))?,
            tag::CODE => ids.code.read(body, &mut profile.code, |code| {
                code.function = ids.functions.get(code.function)?;
                ids.libraries.update(&mut code.library)?;
                ids.blobs.update(&mut code.machine_code)
            })?,
            tag::FRAMES => ids.frames.read(body, &mut profile.frames, |frame| {
                frame.function = ids.functions.get(frame.function)?;
                ids.texts.update(&mut frame.text)?;
                frame.generated.iter_mut().try_for_each(|at| ids.texts.update(&mut at.file))?;
                ids.code.update(&mut frame.code)
            })?,
            tag::DEOPTS => {
                for deopt in decode::<Vec<Deopt>>(body)? {
                    profile.deopts.push(Deopt { code: ids.code.get(deopt.code)?, ..deopt });
                }
            }
            tag::STACKS => self.stacks(&decode(body)?)?,
            tag::SAMPLES => self.samples(&decode(body)?)?,
            _ => {}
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
            self.profile.samples.push(Sample {
                time,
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
