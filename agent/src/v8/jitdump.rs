//! `jit-PID.dump`, which V8 writes under `--perf-prof`: timed records of machine code with its
//! lines. It lists no bytecode. The format is perf's (`jitdump-specification.txt`).

mod lines;

use std::fs::File;

use foldhash::HashMap;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::growing_file::GrowingFile;
use super::unflushed::Unflushed;
use super::{CodeEvent, CodeSource, Description, Record, fingerprint, names};
use crate::code_map::Born;
use crate::process::now;
use crate::profile::Tier;

const MAGIC: u32 = 0x4a69_5444;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const LAST_KIND: u32 = 4;
const MAX_RECORD_BYTES: u32 = 64 << 20;
/// V8 cuts names at 4,096 bytes.
const MAX_NAME_BYTES: usize = 4097;
/// The most functions whose own lines are remembered.
const MAX_BASELINES: usize = 1 << 19;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct FileHeader {
    magic: u32,
    version: u32,
    size: u32,
    rest: [u32; 7],
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Prefix {
    kind: u32,
    size: u32,
    time: u64,
}

/// A load. A move has the same size here, with its old address in `address` and its new in `code_size`.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Load {
    prefix: Prefix,
    pid: u32,
    tid: u32,
    mapped_at: u64,
    address: u64,
    code_size: u64,
    index: u64,
}

impl Load {
    /// The load at the start of `bytes`, and the length of its name, if its sizes add up.
    fn parse(bytes: &[u8]) -> Option<(Self, usize)> {
        let (load, _) = Self::read_from_prefix(bytes).ok()?;
        let Prefix { kind, size, .. } = load.prefix;
        let name = (size as usize)
            .checked_sub(size_of::<Self>() + 1)?
            .checked_sub(load.code_size as usize)?;
        let plausible = kind == LOAD && size <= MAX_RECORD_BYTES && name < MAX_NAME_BYTES;
        (plausible
            && load.address == load.mapped_at
            && load.address.checked_add(load.code_size).is_some_and(|_| load.address != 0))
        .then_some((load, name))
    }
}

/// What a record came to.
enum Parsed {
    Event(CodeEvent),
    Other,
}

pub(super) struct Jitdump {
    file: GrowingFile,
    unflushed: Option<Unflushed>,
    horizon: u64,
    observed_at: u64,
    position: u64,
    /// Whether `position` is at no record, after damage.
    adrift: bool,
    /// The offset of the debug record that the next load may own.
    debug_info: Option<u64>,
    /// For each function, the offset of its Sparkplug code's debug record.
    baselines: HashMap<u64, u64>,
}

impl Jitdump {
    pub fn new(file: File, unflushed: Option<Unflushed>) -> Self {
        let file = GrowingFile::new(file);
        let baselines = HashMap::default();
        Self {
            file,
            unflushed,
            horizon: 0,
            observed_at: 0,
            position: 0,
            adrift: false,
            debug_info: None,
            baselines,
        }
    }

    fn read_header(&mut self) -> Option<Parsed> {
        let (header, _) =
            FileHeader::read_from_prefix(self.file.next_bytes(0, size_of::<FileHeader>())).ok()?;
        if header.magic == MAGIC
            && (size_of::<FileHeader>()..4096).contains(&(header.size as usize))
        {
            self.position = header.size.into();
            return Some(Parsed::Other);
        }
        Some(self.damage())
    }

    fn damage(&mut self) -> Parsed {
        (self.position, self.adrift, self.debug_info) = (self.position + 1, true, None);
        Parsed::Event(CodeEvent::Damage)
    }

    /// Moves on to the next load, whose fields vouch for one another.
    fn find_load(&mut self) -> Option<()> {
        while self.adrift {
            let bytes = self.file.next_bytes(self.position, 4096);
            let starts = bytes.len().checked_sub(size_of::<Load>())? + 1;
            let found = (0..starts).find(|&at| Load::parse(&bytes[at..]).is_some());
            self.position += found.unwrap_or(starts) as u64;
            self.adrift = found.is_none();
        }
        Some(())
    }

    /// Reads one record. `None` if it is not whole yet or is after `time`.
    fn read_record(&mut self, time: u64) -> Option<Parsed> {
        let (offset, length) = (self.position, self.file.len());
        let bytes = self.file.next_bytes(offset, size_of::<Load>() + MAX_NAME_BYTES);
        let (prefix, _) = Prefix::read_from_prefix(bytes).ok()?;
        let load = Load::parse(bytes);
        let sized =
            (size_of::<Prefix>()..=MAX_RECORD_BYTES as usize).contains(&(prefix.size as usize));
        let bad_load = prefix.kind == LOAD && load.is_none() && bytes.len() >= size_of::<Load>();
        if !sized || prefix.kind > LAST_KIND || bad_load {
            return Some(self.damage());
        }
        // A target in another time namespace may be ahead of the agent's clock.
        let born = Born::at(prefix.time.min(self.observed_at));
        if offset + u64::from(prefix.size) > length || born.earliest > time {
            return None;
        }
        self.position += u64::from(prefix.size);
        Some(match (prefix.kind, load) {
            (LOAD, Some((load, name_length))) => {
                let debug_info = self.debug_info.take();
                let name = bytes.get(size_of::<Load>()..)?.get(..name_length)?;
                if let Some(debug_info) = debug_info
                    && let Some((Tier::Sparkplug, function)) =
                        str::from_utf8(name).ok().and_then(names::split_tier)
                {
                    if self.baselines.len() == MAX_BASELINES {
                        self.baselines.clear();
                    }
                    self.baselines.insert(fingerprint(function.as_bytes()), debug_info);
                }
                let record =
                    Record { offset: debug_info.unwrap_or(offset), fingerprint: load.index };
                Parsed::Event(CodeEvent::Load {
                    range: load.address..load.address + load.code_size,
                    record,
                    born,
                })
            }
            (MOVE, _) => Load::read_from_prefix(bytes).map_or(Parsed::Other, |(moved, _)| {
                Parsed::Event(CodeEvent::Move { from: moved.address, to: moved.code_size, born })
            }),
            (DEBUG_INFO, _) => {
                self.debug_info = Some(offset);
                Parsed::Other
            }
            _ => Parsed::Other,
        })
    }

    /// The whole record at `offset`.
    fn record_at(&self, offset: u64) -> Option<(Prefix, Vec<u8>)> {
        let prefix = Prefix::read_from_bytes(&self.file.bytes(offset, size_of::<Prefix>())).ok()?;
        let bytes = self.file.bytes(offset, prefix.size.min(MAX_RECORD_BYTES) as usize);
        (bytes.len() == prefix.size as usize).then_some((prefix, bytes))
    }
}

impl CodeSource for Jitdump {
    fn observe(&mut self) -> bool {
        let (before, length) = (now(), self.file.len());
        if self.file.measure() {
            (self.position, self.adrift, self.debug_info) = (0, false, None);
            self.baselines.clear();
        }
        if self
            .unflushed
            .as_ref()
            .and_then(Unflushed::read)
            .is_some_and(|tail| self.file.set_tail(tail))
        {
            self.horizon = before;
        }
        self.observed_at = now();
        self.file.len() != length
    }

    fn bytes(&self) -> u64 {
        self.file.len()
    }

    fn horizon(&self) -> u64 {
        self.horizon
    }

    fn next_event(&mut self, time: u64) -> Option<CodeEvent> {
        loop {
            self.find_load()?;
            let event =
                if self.position == 0 { self.read_header()? } else { self.read_record(time)? };
            if let Parsed::Event(event) = event {
                return Some(event);
            }
        }
    }

    fn describe(&mut self, record: Record) -> Option<Description> {
        // A load comes after its debug record and its unwinding record, if it has them.
        let (mut offset, mut debug_info) = (record.offset, None);
        let bytes = (0..3).find_map(|_| {
            let (prefix, bytes) = self.record_at(offset)?;
            offset += u64::from(prefix.size);
            match prefix.kind {
                LOAD => return Some(bytes),
                DEBUG_INFO => debug_info = Some(bytes),
                _ => {}
            }
            None
        })?;
        let (load, name_length) =
            Load::parse(&bytes).filter(|(load, _)| load.index == record.fingerprint)?;
        let (name, code) = bytes[size_of::<Load>()..].split_at(name_length);
        let name = String::from_utf8_lossy(name);
        let mut description = names::parse(&name);
        description.machine_code = Some(code[1..].to_vec());
        if let (Some((Tier::Maglev | Tier::Turbofan, function)), Some(debug_info)) =
            (names::split_tier(&name), debug_info)
            && let Some((_, baseline)) = self
                .baselines
                .get(&fingerprint(function.as_bytes()))
                .and_then(|&at| self.record_at(at))
        {
            description.positions = lines::own_positions(&debug_info, load.address, &baseline);
        }
        Some(description)
    }
}

#[cfg(test)]
mod tests;
