//! The boxes of the flame graph that are wide enough to be seen.

use serde::Serialize;

use super::explorer::{Counted, Named, Selected};
use crate::profile::{Id, Node, Table, Tier};

/// A box is about a pixel wide at this part of the whole.
const PIXELS: u64 = 1600;

/// Its node, its depth, where it starts, its total and own counts, the index of its function, its
/// tier, and whether the search finds it.
type Cell = (usize, usize, u64, u64, u64, usize, Option<Tier>, bool);

#[derive(Serialize)]
pub(super) struct Flame {
    unit: &'static str,
    /// The count of the whole selection, and of what the boxes span.
    whole: u64,
    width: u64,
    /// How much of the whole is in or under a function that the search finds.
    found: Option<u64>,
    functions: Vec<Named>,
    /// In preorder. The root and its callers span the whole width.
    cells: Vec<Cell>,
}

impl Flame {
    pub fn new(selected: &Selected, Counted { tree, unit }: &Counted) -> Self {
        let (totals, whole, matches) = (tree.totals(), tree.samples(), selected.search());
        let root = selected
            .selection
            .root
            .filter(|&root| totals.get(root) > Some(&0))
            .map(Id::<Node>::new);
        let is_found = |label| matches.as_ref().is_some_and(|found| found.has(label));
        let (mut labels, mut cells) = (Table::default(), Vec::new());
        let mut add = |id: Id<Node>, depth, start| {
            let Node { label, tier, .. } = tree.nodes[id];
            let function = labels.intern(label).index();
            cells.push((
                id.index(),
                depth,
                start,
                totals[id.index()],
                tree.own(id),
                function,
                tier,
                is_found(label),
            ));
        };
        let path: Vec<_> = std::iter::successors(root, |&node| tree.nodes[node].parent).collect();
        path.iter().rev().enumerate().for_each(|(depth, &node)| add(node, depth, 0));

        let width = root.map_or(whole, |root| totals[root.index()]);
        // For each depth, where its next box starts.
        let mut starts = vec![0];
        for row in tree.below(root, &totals, width / PIXELS) {
            let start = starts[row.depth];
            starts.truncate(row.depth);
            starts.extend([start + row.total, start]);
            add(row.node, path.len() + row.depth, start);
        }

        let found = matches.is_some().then(|| {
            let (mut under, mut found) = (Vec::with_capacity(totals.len()), 0);
            for (id, node) in tree.nodes.iter() {
                under.push(
                    is_found(node.label) || node.parent.is_some_and(|parent| under[parent.index()]),
                );
                found += if under[id.index()] { tree.own(id) } else { 0 };
            }
            found
        });
        let functions =
            labels.iter().map(|(_, &label)| Named::new(selected.profile, label)).collect();
        Self { unit, whole, width, found, functions, cells }
    }
}
