//! Finds the unwind rule at an address: its region, then its block, then its row.

use v8tap_common::rule::Rule;
use v8tap_common::tables::{
    AddressSpace, BLOCK_BITS, BlockKey, JIT_RULE, MAX_REGIONS, MAX_ROWS, MAX_RULES, NO_FILE,
    NO_RULE, UnwindTable,
};

use crate::kernel::{hash, reload};
use crate::maps::BLOCKS;

const CACHE_BITS: u32 = 10;

/// Rules found before. Return addresses recur from sample to sample, and a search touches a dozen
/// cache lines that the target has since evicted.
#[repr(C)]
pub struct RuleCache {
    search: Search,
    entries: [Entry; 1 << CACHE_BITS],
}

#[repr(C)]
struct Entry {
    address: u64,
    version: u32,
    rule: u16,
}

/// The range that a binary search has left.
#[repr(C)]
struct Search {
    first: u64,
    length: u64,
}

impl RuleCache {
    #[inline(always)]
    pub fn find(
        &mut self,
        space: &AddressSpace,
        table: &UnwindTable,
        address: u64,
    ) -> Option<Rule> {
        let entry = &mut self.entries[hash(address, CACHE_BITS)];
        if entry.address != address || entry.version != space.version {
            let rule = self.search.rule(space, table, address);
            *entry =
                Entry { address, version: if rule == NO_RULE { 0 } else { space.version }, rule };
        }
        let rule = reload(&entry.rule);
        (rule != NO_RULE).then(|| table.rules[usize::from(rule) % MAX_RULES])
    }
}

impl Search {
    #[inline(never)]
    fn rule(&mut self, space: &AddressSpace, table: &UnwindTable, address: u64) -> u16 {
        let region = |index: usize| &space.regions[index % MAX_REGIONS];
        *self = Self { first: 0, length: space.length.into() };
        let region = region(self.last(MAX_REGIONS.ilog2(), |index| region(index).start <= address));
        if address < region.start || address >= region.end {
            return NO_RULE;
        }
        if region.file == NO_FILE {
            return JIT_RULE;
        }
        let offset = address - region.start + u64::from(region.file_offset);
        let key = BlockKey { file: region.file, block: (offset >> BLOCK_BITS) as u32 };
        // SAFETY: the entry is copied at once, and any bits are valid `BlockRows`.
        let Some(&rows) = (unsafe { BLOCKS.get(key) }) else {
            return NO_RULE;
        };
        let row = |index: usize| table.rows[index % MAX_ROWS];
        *self = Self { first: rows.first.into(), length: rows.length.into() };
        row(self.last(BLOCK_BITS, |index| row(index).offset <= offset as u16)).rule
    }

    /// The last index in the range for which `holds` does, or else the first.
    #[inline(always)]
    fn last(&mut self, steps: u32, holds: impl Fn(usize) -> bool) -> usize {
        for _ in 0..steps {
            let length = reload(&self.length);
            if length <= 1 {
                break;
            }
            let middle = reload(&self.first) + length / 2;
            if holds(middle as usize) {
                self.first = middle;
            }
            self.length = length - length / 2;
        }
        reload(&self.first) as usize
    }
}
