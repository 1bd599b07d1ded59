//! Dynamic code, which is added, moved and deleted while the target runs.

use std::ops::{Range, RangeInclusive};

use super::range_map::RangeMap;

/// When code came to its address: after `earliest`, and by `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Born {
    /// It was not there at this time.
    pub earliest: u64,
    /// It was there at this time.
    pub latest: u64,
}

impl Born {
    /// A time that is known exactly.
    pub fn at(time: u64) -> Self {
        Self { earliest: time, latest: time }
    }
}

/// An entry that a look-up found.
#[derive(Debug, PartialEq, Eq)]
pub struct Found<'a, C> {
    /// Where the code is.
    pub range: Range<u64>,
    /// What was added there.
    pub code: &'a C,
}

#[derive(Debug)]
struct Entry<C> {
    code: C,
    /// The first time at which a sample here is certain to be in this code.
    certain_from: u64,
}

/// When no sample can be in some code any more.
#[derive(Clone, Copy, Debug)]
enum Gone {
    By(u64),
    OnceReplaced,
}

/// The dynamic code of one process, from one source. Changes are applied in time order.
#[derive(Debug)]
pub struct CodeMap<C> {
    live: RangeMap<Entry<C>>,
    /// What is left of code that went at an uncertain time.
    vacated: RangeMap<Gone>,
    deleted: Option<Vec<(Range<u64>, C)>>,
    removals: u64,
}

impl<C> Default for CodeMap<C> {
    /// A map that forgets deleted code, so that its size follows the target's live code.
    fn default() -> Self {
        Self { live: RangeMap::default(), vacated: RangeMap::default(), deleted: None, removals: 0 }
    }
}

impl<C: PartialEq> CodeMap<C> {
    /// A map whose [`Self::entries`] include deleted code.
    pub fn keeping_deleted() -> Self {
        Self { deleted: Some(Vec::new()), ..Self::default() }
    }

    /// Adds code, and deletes what it overlaps. Until `born.latest`, a sample in its place could be
    /// in either, and finds neither.
    pub fn add(&mut self, range: Range<u64>, code: C, born: Born) {
        // Every new isolate lists the builtins again.
        if self
            .live
            .containing(range.start)
            .is_some_and(|(old, entry)| old == range && entry.code == code)
        {
            return;
        }
        let mut certain_from = born.earliest;
        while let Some(gone) = self.vacated.carve(&range) {
            certain_from = certain_from.max(match gone {
                Gone::By(time) => time.min(born.latest),
                Gone::OnceReplaced => born.latest,
            });
        }
        while let Some((old, entry)) = self.live.remove_overlapping(&range) {
            certain_from = born.latest;
            if born.earliest != born.latest {
                self.vacated.insert(old.start..range.start, Gone::By(born.latest));
                self.vacated.insert(range.end..old.end, Gone::By(born.latest));
            }
            self.retire(old, entry.code);
        }
        self.live.insert(range, Entry { code, certain_from });
    }

    /// Moves the code that starts at `from`. Returns whether there was any.
    pub fn move_code(&mut self, from: u64, to: u64, born: Born) -> bool {
        // Stacks keep the old address until the collection ends, and only new code there shows that it has.
        let Some((old, code)) = self.take(from, born, Gone::OnceReplaced) else {
            return false;
        };
        self.removals += 1;
        self.add(to..to.saturating_add(old.end - old.start), code, born);
        true
    }

    /// Deletes the code that starts at `start`. Returns whether there was any.
    pub fn delete(&mut self, start: u64, gone: Born) -> bool {
        let taken = self.take(start, gone, Gone::By(gone.latest));
        taken.map(|(range, code)| self.retire(range, code)).is_some()
    }

    fn take(&mut self, start: u64, when: Born, gone: Gone) -> Option<(Range<u64>, C)> {
        let (range, entry) = self.live.remove(start)?;
        if when.earliest != when.latest {
            self.vacated.insert(range.clone(), gone);
        }
        Some((range, entry.code))
    }

    /// How many ranges it remembers.
    pub fn size(&self) -> usize {
        self.live.len() + self.vacated.len()
    }

    fn retire(&mut self, range: Range<u64>, code: C) {
        self.removals += 1;
        if let Some(deleted) = &mut self.deleted {
            deleted.push((range, code));
        }
    }

    /// The code that certainly held `address` at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<Found<'_, C>> {
        self.live.containing(address).and_then(|(range, entry)| entry.found(range, time))
    }

    /// The code that certainly started at one of `starts` at `time`.
    pub fn starting_in(
        &self,
        starts: RangeInclusive<u64>,
        time: u64,
    ) -> impl Iterator<Item = Found<'_, C>> {
        self.live.starting_in(starts).filter_map(move |(range, entry)| entry.found(range, time))
    }

    /// Live code by address, then deleted code if that is kept.
    pub fn entries(&self) -> impl Iterator<Item = Found<'_, C>> {
        let live =
            self.live.starting_in(..).map(|(range, entry)| Found { range, code: &entry.code });
        live.chain(
            self.deleted.iter().flatten().map(|(range, code)| Found { range: range.clone(), code }),
        )
    }

    /// How often code has left an address. While this stands still, what was found stays true.
    pub fn removals(&self) -> u64 {
        self.removals
    }
}

impl<C> Entry<C> {
    fn found(&self, range: Range<u64>, time: u64) -> Option<Found<'_, C>> {
        (time >= self.certain_from).then_some(Found { range, code: &self.code })
    }
}
