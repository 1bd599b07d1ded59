//! Appends a growing profile to a recording.

use std::hash::Hash;
use std::io;

use serde::Serialize;
use zerocopy::IntoBytes;

use super::{CHUNK_MARK, ChunkHeader, HEADER, SEGMENT_MARK, SampleColumns, StackColumns, tag};
use crate::profile::{Counters, Profile, Sample, Table};

/// A chunk is closed after the record that takes it past this.
const CHUNK_BYTES: usize = 4 << 20;
const ROWS_IN_A_RECORD: usize = 4096;
const COMPRESSION_LEVEL: i32 = 3;

/// Makes the chunks of one recording. After those of each [`Writer::append`], it opens.
pub struct Writer {
    output: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    /// For each tag, how many rows of its table the segment holds.
    written: [usize; 14],
    starts_segment: bool,
    records: Vec<u8>,
}

impl Writer {
    /// A writer whose first chunk starts a segment.
    pub fn new() -> io::Result<Self> {
        let compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        Ok(Self {
            output: Vec::new(),
            compressor,
            written: [0; _],
            starts_segment: true,
            records: Vec::new(),
        })
    }

    /// The whole file that holds `profile`.
    pub fn whole(profile: &Profile) -> io::Result<Vec<u8>> {
        let mut writer = Self { output: HEADER.into(), ..Self::new()? };
        writer.write(profile)?;
        Ok(writer.output)
    }

    /// The next profile to be appended has tables of its own.
    pub fn start_segment(&mut self) {
        (self.written, self.starts_segment) = ([0; _], true);
    }

    /// The chunks that hold what is new in the tables of `profile`, and all else, which is taken out.
    pub fn append(&mut self, profile: &mut Profile) -> io::Result<Vec<u8>> {
        self.write(profile)?;
        profile.samples.clear();
        (profile.listings, profile.deopts, profile.stalls, profile.counters) = Default::default();
        self.records.shrink_to(0);
        Ok(std::mem::take(&mut self.output))
    }

    fn write(&mut self, profile: &Profile) -> io::Result<()> {
        if self.starts_segment {
            self.record(tag::ARCHITECTURE, &profile.architecture)?;
        }
        let anchors = &profile.anchors[self.advance(tag::ANCHORS, profile.anchors.len())..];
        if !anchors.is_empty() {
            self.record(tag::ANCHORS, &anchors)?;
        }
        self.table(tag::LIBRARIES, &profile.libraries, ROWS_IN_A_RECORD)?;
        self.table(tag::FUNCTIONS, &profile.functions, ROWS_IN_A_RECORD)?;
        self.table(tag::CODE, &profile.code, ROWS_IN_A_RECORD)?;
        profile.listings.iter().try_for_each(|listing| self.record(tag::LISTINGS, &listing))?;
        self.table(tag::TEXTS, &profile.texts, ROWS_IN_A_RECORD / 4)?;
        self.table(tag::FRAMES, &profile.frames, ROWS_IN_A_RECORD)?;
        self.stacks(profile)?;
        self.table(tag::THREADS, &profile.threads, ROWS_IN_A_RECORD)?;
        self.table(tag::EVENTS, &profile.events, ROWS_IN_A_RECORD)?;
        let batch = ROWS_IN_A_RECORD / 4;
        profile.deopts.chunks(batch).try_for_each(|rows| self.record(tag::DEOPTS, &rows))?;
        profile.stalls.chunks(batch).try_for_each(|rows| self.record(tag::STALLS, &rows))?;
        if profile.counters != Counters::default() {
            self.record(tag::COUNTERS, &profile.counters)?;
        }
        for samples in profile.samples.chunks(ROWS_IN_A_RECORD * 16) {
            self.encode(tag::SAMPLES, &sample_columns(samples))?;
            let times = samples.iter().map(|sample| profile.wall_time(sample.time));
            self.close_chunk(times.clone().min().zip(times.max()))?;
        }
        self.close_chunk(None)
    }

    /// Notes that `length` rows are written, and returns how many were before.
    fn advance(&mut self, tag: u32, length: usize) -> usize {
        std::mem::replace(&mut self.written[tag as usize], length)
    }

    fn table<T: Serialize + Hash + Eq>(
        &mut self,
        tag: u32,
        table: &Table<T>,
        batch: usize,
    ) -> io::Result<()> {
        let rows: Vec<&T> =
            table.iter_from(self.advance(tag, table.len())).map(|(_, row)| row).collect();
        rows.chunks(batch).try_for_each(|rows| self.record(tag, &rows))
    }

    fn stacks(&mut self, profile: &Profile) -> io::Result<()> {
        let rows: Vec<_> =
            profile.stacks.iter_from(self.advance(tag::STACKS, profile.stacks.len())).collect();
        rows.chunks(ROWS_IN_A_RECORD * 16).try_for_each(|rows| {
            let (callers, frames) = (rows.iter())
                .map(|(id, stack)| {
                    (
                        stack.caller.map_or(0, |caller| (id.index() - caller.index()) as u32),
                        stack.frame,
                    )
                })
                .unzip();
            self.record(tag::STACKS, &StackColumns { callers, frames })
        })
    }

    fn record(&mut self, tag: u32, body: &impl Serialize) -> io::Result<()> {
        self.encode(tag, body)?;
        if self.records.len() > CHUNK_BYTES { self.close_chunk(None) } else { Ok(()) }
    }

    fn encode(&mut self, tag: u32, body: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(body).map_err(io::Error::other)?;
        postcard::to_io(&(tag, body.len()), &mut self.records).map_err(io::Error::other)?;
        self.records.extend(body);
        Ok(())
    }

    fn close_chunk(&mut self, times: Option<(i64, i64)>) -> io::Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let packed = self.compressor.compress(&self.records)?;
        let (first_time, last_time) = times.unwrap_or_default();
        let mut header = ChunkHeader {
            mark: if std::mem::take(&mut self.starts_segment) { SEGMENT_MARK } else { CHUNK_MARK },
            checksum: 0.into(),
            packed_bytes: (packed.len() as u32).into(),
            unpacked_bytes: (self.records.len() as u32).into(),
            first_time: first_time.into(),
            last_time: last_time.into(),
        };
        header.checksum = header.checksum_with(&packed).into();
        self.records.clear();
        self.output.extend(header.as_bytes());
        self.output.extend(packed);
        Ok(())
    }
}

fn sample_columns(samples: &[Sample]) -> SampleColumns {
    let (mut columns, mut time) = (SampleColumns::default(), 0);
    for sample in samples {
        columns.time_steps.push(
            sample.time.wrapping_sub(std::mem::replace(&mut time, sample.time)).cast_signed(),
        );
        columns.weights.push(sample.weight);
        columns.threads.push(sample.thread);
        columns.events.push(sample.event);
        columns.stacks.push(sample.stack);
        columns.states.push((sample.state, sample.complete));
    }
    columns
}
