//! Gives the kernel each process's regions, and the blocks of unwind rules that samples needed.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, bail};
use aya::maps::{HashMap, Map, MapData};
use indexmap::IndexSet;
use memmap2::{MmapMut, MmapOptions};
use v8tap_common::identity::HeapOffsets;
use v8tap_common::rule::Rule;
use v8tap_common::tables::{
    AddressSpace, BlockKey, BlockRows, MAX_BLOCKS, MAX_REGIONS, MAX_ROWS, MAX_RULES, NO_FILE,
    NO_RULE, Region, Row, UnwindTable,
};
use zerocopy::{FromZeros, IntoBytes};

use super::program::{Bytes, Program};
use crate::native::{ElfFile, Libraries};
use crate::v8::Runtime;

/// Older V8s leave a guard page and a header between pages of code, which no library fits into.
const MAX_JIT_GAP: u64 = 16 << 10;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

/// The kernel's unwind tables. They are a cache: a walk that misses is finished in user space.
pub struct UnwindTables {
    spaces: HashMap<MapData, u32, Bytes<AddressSpace>>,
    blocks: HashMap<MapData, Bytes<BlockKey>, Bytes<BlockRows>>,
    table: MmapMut,
    loaded: Set<BlockKey>,
    rules: Set<Rule>,
    rows_used: usize,
    version: u32,
}

impl UnwindTables {
    pub(super) fn new(program: &mut Program) -> Result<Self> {
        let Map::Array(table) = program.take_raw_map("UNWIND_TABLE")? else {
            bail!("the unwind table is no array")
        };
        // SAFETY: the program only reads this memory, and a map cannot shrink.
        let table = unsafe {
            MmapOptions::new()
                .len(size_of::<UnwindTable>())
                .map_mut(table.fd().as_fd().as_raw_fd())?
        };
        let (spaces, blocks) = (program.take_map("ADDRESS_SPACES")?, program.take_map("BLOCKS")?);
        let mut tables = Self {
            spaces,
            blocks,
            table,
            loaded: Set::default(),
            rules: Set::default(),
            rows_used: 0,
            version: 0,
        };
        // These take the indices `NO_RULE` and `JIT_RULE`.
        tables.rule_index(Rule::with_flags(u16::MAX));
        tables.rule_index(Rule::JIT);
        Ok(tables)
    }

    /// Sets the regions of a process and the offsets in its heap, and returns their version.
    pub fn set_regions(
        &mut self,
        pid: u32,
        image: u64,
        libraries: &Libraries,
        heap: HeapOffsets,
    ) -> u32 {
        let regions = Some(regions(libraries, false))
            .filter(|exact| exact.len() <= MAX_REGIONS)
            .unwrap_or_else(|| regions(libraries, true));
        self.version += 1;
        let mut space =
            AddressSpace { image, version: self.version, heap, ..AddressSpace::new_zeroed() };
        for (slot, region) in space.regions.iter_mut().zip(regions) {
            *slot = region;
            space.length += 1;
        }
        // If the map is full, this process's stacks are all walked in user space.
        let _ = self.spaces.insert(pid, Bytes(space), 0);
        self.version
    }

    pub(super) fn forget(&mut self, pid: u32) {
        let _ = self.spaces.remove(&pid);
    }

    pub(super) fn load_block(&mut self, file: &ElfFile, block: u32) {
        let key = BlockKey { file: file.number, block };
        if self.loaded.contains(&key) {
            return;
        }
        let rows: Vec<Row> = file
            .block(block)
            .iter()
            .map(|&(offset, rule)| Row { offset, rule: self.rule_index(rule) })
            .collect();
        if self.rows_used + rows.len() > MAX_ROWS || self.loaded.len() == MAX_BLOCKS as usize {
            // The oldest go first, so no walk is still in their rows when those are overwritten.
            for old in self.loaded.drain(..) {
                let _ = self.blocks.remove(&Bytes(old));
            }
            self.rows_used = 0;
        }
        self.write(
            std::mem::offset_of!(UnwindTable, rows) + self.rows_used * size_of::<Row>(),
            rows.as_bytes(),
        );
        let place = BlockRows { first: self.rows_used as u32, length: rows.len() as u32 };
        if self.blocks.insert(Bytes(key), Bytes(place), 0).is_ok() {
            self.rows_used += rows.len();
            self.loaded.insert(key);
        }
    }

    fn rule_index(&mut self, rule: Rule) -> u16 {
        if let Some(index) = self.rules.get_index_of(&rule) {
            return index as u16;
        }
        if self.rules.len() == MAX_RULES {
            return NO_RULE;
        }
        self.write(
            std::mem::offset_of!(UnwindTable, rules) + self.rules.len() * size_of::<Rule>(),
            rule.as_bytes(),
        );
        self.rules.insert_full(rule).0 as u16
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.table[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}

/// Each worker has its own JIT code and its own copy of V8's builtins. Those all keep frame pointers, so
/// in a `crowded` process, all of them between two libraries are one region.
fn regions(libraries: &Libraries, crowded: bool) -> Vec<Region> {
    let mut whole_files = foldhash::HashMap::<u32, u64>::default();
    for (range, backing) in libraries.files().filter(|_| crowded) {
        let size = whole_files.entry(backing.file.number).or_default();
        *size = (*size).max(range.end - range.start);
    }
    let mut regions: Vec<Region> = Vec::new();
    for (range, backing) in libraries.iter() {
        let is_copy = |file: u32| {
            let size = range.end - range.start;
            Runtime::BUILTINS_BYTES.contains(&size)
                && whole_files.get(&file).is_some_and(|&whole| size < whole / 4)
        };
        let backing = backing.filter(|backing| !is_copy(backing.file.number));
        let (file, offset) = backing
            .map_or((NO_FILE, 0), |backing| (backing.file.number, backing.offset_of(range.start)));
        match regions.last_mut() {
            Some(last)
                if (last.file, file) == (NO_FILE, NO_FILE)
                    && (crowded || range.start - last.end <= MAX_JIT_GAP) =>
            {
                last.end = range.end;
            }
            _ => regions.extend(u32::try_from(offset).map(|file_offset| Region {
                start: range.start,
                end: range.end,
                file_offset,
                file,
            })),
        }
    }
    regions
}
