//! Interning: each distinct value once, under a small typed number.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::Index;

use indexmap::IndexSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The number of a `T` in its table. It is kept as one more, so that an `Option` of it is no larger.
pub struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// The id of the value at `index`.
    pub fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32), PhantomData)
    }

    /// Its place in the table, from 0.
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl<T> Serialize for Id<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u32(self.index() as u32)
    }
}

impl<'a, T> Deserialize<'a> for Id<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        u32::deserialize(from).map(|index| Self::new(index as usize))
    }
}

// Deriving these would demand the same traits of `T`.
impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "#{}", self.index())
    }
}

/// Distinct values, in the order in which they were first seen.
#[derive(Debug)]
pub struct Table<T>(IndexSet<T, foldhash::fast::RandomState>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: PartialEq> PartialEq for Table<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_slice() == other.0.as_slice()
    }
}

impl<T: Hash + Eq> Table<T> {
    /// The id of `value`, which is added if it is new.
    pub fn intern(&mut self, value: T) -> Id<T> {
        Id::new(self.0.insert_full(value).0)
    }

    /// How many values there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every value, with its id.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> + Clone {
        self.iter_from(0)
    }

    /// The values after the first `count`.
    pub fn iter_from(&self, count: usize) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> + Clone {
        self.0[count..]
            .iter()
            .enumerate()
            .map(move |(index, value)| (Id::new(count + index), value))
    }
}

impl<T> Index<Id<T>> for Table<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.0[id.index()]
    }
}
