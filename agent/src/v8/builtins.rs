//! Names the builtins of a stripped V8 from two of its own tables: one of their names, and one of
//! their places in the blob of code that holds them all.

use std::ops::Range;

use zerocopy::IntoBytes;

use crate::code_map::Symbol;
use crate::native::{ElfFile, Image};
use crate::process::Memory;

/// Both tables begin with these, in every known version.
const FIRST_BUILTIN: &[u8] = b"DeoptimizationEntry_Eager\0";
const SECOND_BUILTIN: &str = "DeoptimizationEntry_";
const MAX_BUILTINS: usize = 8192;
/// A builtin starts at a multiple of this, and at least one such byte follows it.
const ALIGNMENT: u32 = 32;
const PADDING: u8 = 0xcc;
/// How many builtins must fit, for a table and a blob to be the right ones.
const WITNESSES: usize = 64;
/// The blob starts within this many bytes of the gap that it leaves in the unwind information: in
/// newer versions, a few builtins at its start have some.
const MAX_LEAD: u64 = 64 << 10;

/// The builtins, by file offset.
pub(super) fn read(file: &ElfFile) -> Option<Vec<Symbol<String>>> {
    let image = file.image.as_ref()?;
    let names = names(image)?;
    let near = near_blob(file)?;
    let is_padded = |blob: u64, &(offset, length): &(u32, u32)| {
        let mut byte = [0];
        image.read_some(blob + u64::from(offset) + u64::from(length), &mut byte) == 1
            && byte == [PADDING]
    };
    let (blob, places) = place_tables(image).find_map(|places| {
        let mut starts = near.clone().step_by(ALIGNMENT as usize);
        let blob =
            starts.find(|&blob| places[..WITNESSES].iter().all(|place| is_padded(blob, place)))?;
        Some((blob, places))
    })?;
    let symbol = |((offset, size), name)| Symbol { start: blob + u64::from(offset), size, name };
    Some(
        places
            .into_iter()
            .take_while(|place| is_padded(blob, place))
            .zip(names)
            .map(symbol)
            .collect(),
    )
}

/// The file offset of the blob, if the anonymous `range` is a copy of it. V8 makes one, to have its
/// builtins near its JIT code, wherever it cannot map the file again: if that was deleted, say.
pub(super) fn copied_from(file: &ElfFile, memory: &Memory, range: &Range<u64>) -> Option<u64> {
    let start = memory
        .bytes(range.start, 4096)
        .filter(|start| start.iter().any(|&byte| byte != start[0]))?;
    let near = near_blob(file)?;
    let mut bytes = vec![0; (near.end - near.start) as usize + start.len()];
    file.image.as_ref()?.read_some(near.start, &mut bytes);
    memchr::memmem::find(&bytes, &start).map(|at| near.start + at as u64)
}

/// The file offsets at which the blob may start.
fn near_blob(file: &ElfFile) -> Option<Range<u64>> {
    let gap = file
        .image
        .as_ref()?
        .offset_of(file.largest_unwind_gap()?.start)?
        .next_multiple_of(ALIGNMENT.into());
    Some(gap.saturating_sub(MAX_LEAD)..gap + MAX_LEAD)
}

/// Each entry of the table of names is two or three words, of which the first points to the name.
fn names(image: &Image) -> Option<Vec<String>> {
    let name_at = |address: &u64| {
        let name = image.c_string(image.offset_of(*address)?, 128);
        (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
            .then_some(name)
    };
    let first_names = image
        .find(".rodata", FIRST_BUILTIN)
        .filter_map(|offset| image.address_in(".rodata", offset));
    first_names.flat_map(|name| image.data_from_pointer_to(name, MAX_BUILTINS * 3)).find_map(
        |words| {
            let is_second = |&stride: &usize| {
                words
                    .get(stride)
                    .and_then(name_at)
                    .is_some_and(|name| name.starts_with(SECOND_BUILTIN))
            };
            let stride = [2, 3].into_iter().find(is_second)?;
            Some(words.iter().step_by(stride).map_while(name_at).collect())
        },
    )
}

/// What may be the table of places. An entry is an offset, a length, and up to six numbers about
/// metadata, of which the first builtin has none.
fn place_tables(image: &Image) -> impl Iterator<Item = Vec<(u32, u32)>> {
    let follows = |length: u32, next: u32| {
        [ALIGNMENT, 2 * ALIGNMENT].iter().any(|&unit| (length + 1).next_multiple_of(unit) == next)
    };
    let starts = image.pieces(".rodata").flat_map(move |(offset, bytes)| {
        let numbers: Vec<u32> =
            bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect();
        let stride = |entry: &[u32]| match *entry {
            [0, length @ 256..4096, 0, ..] => {
                (3..=8).find(|&stride| follows(length, entry[stride]))
            }
            _ => None,
        };
        let found = numbers
            .windows(9)
            .enumerate()
            .filter_map(|(index, entry)| Some((offset + index as u64 * 4, stride(entry)?)));
        found.collect::<Vec<_>>()
    });
    starts.filter_map(|(offset, stride)| {
        let mut numbers = vec![0_u32; MAX_BUILTINS * stride];
        image.read_some(offset, numbers.as_mut_bytes());
        let places = numbers.chunks(stride).map(|entry| (entry[0], entry[1]));
        let places: Vec<_> = places
            .take_while(|&(offset, length)| {
                offset % ALIGNMENT == 0 && (1..1 << 20).contains(&length)
            })
            .collect();
        (places.len() >= WITNESSES).then_some(places)
    })
}
