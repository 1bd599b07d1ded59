//! A process's executable memory, and the files behind it.

use std::ops::Range;

use super::range_map::RangeMap;

/// The file behind a range of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Backing<F> {
    /// The file.
    pub file: F,
    bias: u64,
}

impl<F> Backing<F> {
    /// `file`, mapped so that `offset` is at `address`.
    pub fn new(file: F, address: u64, offset: u64) -> Self {
        Self { file, bias: address.wrapping_sub(offset) }
    }

    /// The file offset of `address`.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    /// The address of the file offset `offset`.
    pub fn address_of(&self, offset: u64) -> u64 {
        offset.wrapping_add(self.bias)
    }
}

/// Executable ranges, each backed by a file or anonymous. Ranges are exact, not whole libraries, so
/// that JIT code between two parts of a file is never taken for it.
#[derive(Clone, Debug)]
pub struct Mappings<F>(RangeMap<Option<Backing<F>>>);

impl<F> Default for Mappings<F> {
    fn default() -> Self {
        Self(RangeMap::default())
    }
}

impl<F: Clone + PartialEq> Mappings<F> {
    /// Maps `range` over whatever was there, as `mmap` does. Returns whether an address that was
    /// mapped now means something else.
    pub fn map(&mut self, range: Range<u64>, backing: Option<Backing<F>>) -> bool {
        let mut replaced = false;
        while let Some(old) = self.0.carve(&range) {
            replaced |= old != backing;
        }
        self.0.insert(range, backing);
        replaced
    }

    /// Removes the range that starts at `start`.
    pub fn unmap(&mut self, start: u64) {
        self.0.remove(start);
    }

    /// Whether all of `range` is already part of one mapping with this backing.
    pub fn covers(&self, range: &Range<u64>, backing: Option<&Backing<F>>) -> bool {
        self.0
            .containing(range.start)
            .is_some_and(|(old, was)| range.end <= old.end && was.as_ref() == backing)
    }

    /// Whether `address` is executable.
    pub fn contains(&self, address: u64) -> bool {
        self.0.containing(address).is_some()
    }

    /// The file behind `address`.
    pub fn backing(&self, address: u64) -> Option<&Backing<F>> {
        self.0.containing(address)?.1.as_ref()
    }

    /// Every range, by address.
    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, Option<&Backing<F>>)> {
        self.0.starting_in(..).map(|(range, backing)| (range, backing.as_ref()))
    }

    /// Each file's ranges, by address.
    pub fn files(&self) -> impl Iterator<Item = (Range<u64>, &Backing<F>)> {
        self.iter().filter_map(|(range, backing)| Some((range, backing?)))
    }

    /// Every address at which `offset` of `file` is mapped. V8 maps its builtins twice.
    pub fn addresses_of<'a>(&'a self, file: &'a F, offset: u64) -> impl Iterator<Item = u64> + 'a {
        self.files().filter_map(move |(range, backing)| {
            Some(backing.address_of(offset))
                .filter(|address| backing.file == *file && range.contains(address))
        })
    }
}
