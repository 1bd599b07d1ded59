//! Values under address ranges that never overlap.

use std::collections::BTreeMap;
use std::ops::{Range, RangeBounds};

/// Values by address.
#[derive(Clone, Debug)]
pub struct RangeMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> RangeMap<T> {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The entry that holds `address`.
    pub fn containing(&self, address: u64) -> Option<(Range<u64>, &T)> {
        self.starting_in(..=address).next_back().filter(|(range, _)| address < range.end)
    }

    pub(super) fn starting_in(
        &self,
        starts: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = (Range<u64>, &T)> {
        self.0.range(starts).map(|(&start, (end, value))| (start..*end, value))
    }

    /// Adds an entry, which must overlap no other.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.0.insert(range.start, (range.end, value));
        }
    }

    pub(super) fn remove(&mut self, start: u64) -> Option<(Range<u64>, T)> {
        self.0.remove(&start).map(|(end, value)| (start..end, value))
    }

    /// Takes `range` out of one of the entries that overlap it, and returns that entry's value.
    pub(super) fn carve(&mut self, range: &Range<u64>) -> Option<T>
    where
        T: Clone,
    {
        let (old, value) = self.remove_overlapping(range)?;
        self.insert(old.start..range.start, value.clone());
        self.insert(range.end..old.end, value.clone());
        Some(value)
    }

    /// Removes one of the entries that overlap `range`.
    pub(super) fn remove_overlapping(&mut self, range: &Range<u64>) -> Option<(Range<u64>, T)> {
        let (last, _) = self.starting_in(..range.end).next_back()?;
        if last.end > range.start && !range.is_empty() { self.remove(last.start) } else { None }
    }
}
