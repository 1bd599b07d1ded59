//! The source positions in a jitdump's debug records.
//!
//! Two things make them wrong as they stand. For Sparkplug, V8 writes bytecode offsets where
//! addresses belong. For optimized code, it writes the position of the innermost inlined function,
//! without saying which that is. But the first is a list of the function's own positions, and that
//! tells which of the second are true of the function.

use foldhash::HashSet;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::Prefix;
use crate::profile::Position;

/// V8 adds the size of the ELF header that `perf inject` puts before the code.
const ADDRESS_BIAS: u64 = 0x40;
const MAX_OFFSET: u64 = 1 << 24;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    prefix: Prefix,
    address: u64,
    entries: u64,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Entry {
    address: u64,
    line: u32,
    column: u32,
}

/// The positions of the optimized code at `address`, leaving out those of inlined functions.
pub(super) fn own_positions(
    optimized: &[u8],
    address: u64,
    baseline: &[u8],
) -> Vec<(u32, Option<Position>)> {
    let (Some((_, own)), Some((start, all))) = (parse(baseline), parse(optimized)) else {
        return Vec::new();
    };
    let own: HashSet<Position> = own.into_iter().map(|(_, position)| position).collect();
    let all = all.into_iter().filter(|_| start == address);
    all.map(|(offset, position)| (offset, own.contains(&position).then_some(position))).collect()
}

/// The address of a record's code, and its entries.
fn parse(record: &[u8]) -> Option<(u64, Vec<(u32, Position)>)> {
    let (header, mut rest) = Header::read_from_prefix(record).ok()?;
    let mut entries: Vec<(u32, Position)> = Vec::new();
    // A file name follows each entry, but node 20 to 24 write garbage there, NULs included. So the
    // next entry is found by its address.
    while let Ok((entry, after)) = Entry::read_from_prefix(rest)
        && (entries.len() as u64) < header.entries
    {
        let offset = entry.address.wrapping_sub(header.address).wrapping_sub(ADDRESS_BIAS);
        // A function's entry has the offset -1.
        let offset = if offset == u64::MAX { 0 } else { offset };
        if (entries.last().map_or(0, |last| last.0.into())..MAX_OFFSET).contains(&offset) {
            entries.push((offset as u32, Position { line: entry.line, column: entry.column }));
            rest = after;
        } else {
            rest = &rest[1..];
        }
    }
    (entries.len() as u64 == header.entries).then_some((header.address, entries))
}
