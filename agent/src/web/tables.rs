//! The rows of the flat, top-down and bottom-up tables.

use serde::Serialize;

use super::explorer::{Counted, Named, Selected};
use crate::profile::{Label, Table as Interned, TreeRow};

const MAX_FLAT_ROWS: usize = 1000;
/// A tree has no row for less than this part of the whole.
const TREE_PARTS: u64 = 1000;

#[derive(Serialize)]
pub(super) struct Table {
    unit: &'static str,
    whole: u64,
    functions: Vec<Named>,
    /// Depth, total and own counts, the index of the function, and whether the search finds it.
    rows: Vec<(usize, u64, u64, usize, bool)>,
}

impl Table {
    pub fn new(selected: &Selected, view: &str, Counted { tree, unit }: &Counted) -> Self {
        let (whole, matches, mut labels) = (tree.samples(), selected.search(), Interned::default());
        let is_found = |label| matches.as_ref().is_some_and(|found| found.has(label));
        let mut row = |depth, total, own, label| {
            (depth, total, own, labels.intern(label).index(), is_found(label))
        };
        let of_tree = |it: TreeRow| row(it.depth, it.total, it.self_samples, it.label);
        let rows = match view {
            "top-down" => tree.top_down(whole / TREE_PARTS).into_iter().map(of_tree).collect(),
            "bottom-up" => tree.bottom_up(whole / TREE_PARTS).into_iter().map(of_tree).collect(),
            _ => (tree.flat().into_iter())
                .filter(|it| matches.is_none() || is_found(Label::Function(it.function)))
                .take(MAX_FLAT_ROWS)
                .map(|it| row(0, it.total, it.self_samples, Label::Function(it.function)))
                .collect(),
        };
        let functions =
            labels.iter().map(|(_, &label)| Named::new(selected.profile, label)).collect();
        Self { unit, whole, functions, rows }
    }
}
