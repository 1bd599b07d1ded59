//! Interning for the nodes of a tree, of which a profile has millions.

use std::hash::Hash;
use std::ops::Index;

use foldhash::HashMap;

use super::Id;

/// A node that names its parent.
pub trait Step: Copy + Eq + Hash {
    /// `None` for a root.
    fn parent(&self) -> Option<Id<Self>>;
}

/// Distinct nodes, each after its parent. Most have one child, which is found without hashing.
#[derive(Debug)]
pub struct Paths<T> {
    rows: Vec<T>,
    first_children: Vec<Option<Id<T>>>,
    others: HashMap<T, Id<T>>,
}

impl<T> Default for Paths<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), first_children: Vec::new(), others: HashMap::default() }
    }
}

impl<T: PartialEq> PartialEq for Paths<T> {
    fn eq(&self, other: &Self) -> bool {
        self.rows == other.rows
    }
}

impl<T: Step> Paths<T> {
    /// The id of `step`, which is added if it is new.
    pub fn intern(&mut self, step: T) -> Id<T> {
        let new = Id::new(self.rows.len());
        let first = (step.parent())
            .map(|parent| *self.first_children[parent.index()].get_or_insert(new))
            .filter(|&first| first == new || self.rows[first.index()] == step);
        let id = first.unwrap_or_else(|| *self.others.entry(step).or_insert(new));
        if id == new {
            self.rows.push(step);
            self.first_children.push(None);
        }
        id
    }

    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Every node, with its id.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> {
        self.iter_from(0)
    }

    /// The nodes after the first `count`.
    pub fn iter_from(&self, count: usize) -> impl DoubleEndedIterator<Item = (Id<T>, &T)> {
        (count..self.rows.len()).map(|index| (Id::new(index), &self.rows[index]))
    }
}

impl<T> Index<Id<T>> for Paths<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.rows[id.index()]
    }
}
