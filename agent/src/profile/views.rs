//! The flat, top-down, bottom-up and C-entry views.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::call_tree::Node;
use super::{CallTree, Function, Id, Kind, Label, Profile};

/// One function, with its samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlatRow {
    /// The function.
    pub function: Id<Function>,
    /// Samples in which it is the leaf.
    pub self_samples: u64,
    /// Samples in which it appears, however often.
    pub total: u64,
}

/// One node of a tree. Rows come in preorder, the heaviest child first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeRow {
    /// 0 for a root.
    pub depth: usize,
    /// What it stands for.
    pub label: Label,
    /// Samples whose path ends here.
    pub self_samples: u64,
    /// Samples whose path passes through here.
    pub total: u64,
}

impl CallTree {
    /// The tree from the roots down, without nodes of fewer than `least` samples.
    pub fn top_down(&self, least: u64) -> Vec<TreeRow> {
        let totals = self.totals();
        // Each node's children lie together, the heaviest last, as a stack wants them.
        let family = |parent: Option<Id<Node>>| parent.map_or(0, |parent| parent.index() + 1);
        let mut order: Vec<_> = (self.nodes.iter())
            .map(|(id, node)| (family(node.parent), totals[id.index()], Reverse(id.index())))
            .filter(|&(_, total, _)| total >= least.max(1))
            .collect();
        order.sort_unstable();
        let children = |parent| {
            let first = order.partition_point(|child| child.0 < family(parent));
            order[first..]
                .iter()
                .take_while(move |child| child.0 == family(parent))
                .map(|child| Id::new(child.2.0))
        };

        let mut rows = Vec::with_capacity(order.len());
        let mut pending: Vec<_> = children(None).map(|node| (node, 0)).collect();
        while let Some((node, depth)) = pending.pop() {
            let (self_samples, total) = (self.self_samples[node.index()], totals[node.index()]);
            rows.push(TreeRow { depth, label: self.nodes[node].label, self_samples, total });
            pending.extend(children(Some(node)).map(|child| (child, depth + 1)));
        }
        rows
    }

    /// The tree from the leaves up to their callers, without nodes of fewer than `least` samples.
    /// The whole of it has a node for every frame of every stack, so only what is shown is built.
    pub fn bottom_up(&self, least: u64) -> Vec<TreeRow> {
        type Paths = Vec<(Id<Node>, u64)>;
        let split = |paths: Paths, depth: usize| {
            let mut groups: HashMap<Label, Paths> = HashMap::default();
            for path in paths {
                groups.entry(self.nodes[path.0].label).or_default().push(path);
            }
            let mut groups: Vec<_> = (groups.into_iter())
                .map(|(label, paths)| {
                    (paths.iter().map(|path| path.1).sum::<u64>(), label, depth, paths)
                })
                .filter(|group| group.0 >= least)
                .collect();
            groups
                .sort_unstable_by_key(|(total, _, _, paths)| (*total, Reverse(paths[0].0.index())));
            groups
        };

        let mut rows = Vec::new();
        let mut pending = split(self.leaves().collect(), 0);
        while let Some((total, label, depth, paths)) = pending.pop() {
            let callers: Paths = paths
                .into_iter()
                .filter_map(|(node, samples)| Some((self.nodes[node].parent?, samples)))
                .collect();
            let self_samples = total - callers.iter().map(|path| path.1).sum::<u64>();
            rows.push(TreeRow { depth, label, self_samples, total });
            pending.extend(split(callers, depth + 1));
        }
        rows
    }

    /// One row for each function, by self samples. A recursive function counts once in a sample.
    pub fn flat(&self) -> Vec<FlatRow> {
        let mut rows: HashMap<Id<Function>, (FlatRow, usize)> = HashMap::default();
        let mut path: Vec<Label> = Vec::new();
        for node in self.top_down(0) {
            for left in path.drain(node.depth..) {
                if let Label::Function(function) = left {
                    rows.entry(function).and_modify(|(_, on_path)| *on_path -= 1);
                }
            }
            path.push(node.label);
            let Label::Function(function) = node.label else { continue };
            let (row, on_path) = rows
                .entry(function)
                .or_insert((FlatRow { function, self_samples: 0, total: 0 }, 0));
            row.self_samples += node.self_samples;
            row.total += if *on_path == 0 { node.total } else { 0 };
            *on_path += 1;
        }
        by_weight(rows.into_values().map(|(row, _)| row))
    }
}

impl Profile {
    /// The native functions that V8's code called, each with the samples in it (`self_samples`) and
    /// in all the native and kernel code under it (`total`). A call back into JS ends that.
    pub fn c_entries(&self) -> Vec<FlatRow> {
        #[derive(Clone, Copy)]
        enum Running {
            BeforeV8,
            V8,
            Under(Id<Function>),
        }
        let running = self.fold_stacks(Running::BeforeV8, |caller, stack| {
            let function = self.leaf_function(stack);
            match (self.functions[function].kind, caller) {
                (Kind::Native, Running::V8) => Running::Under(function),
                (Kind::Native | Kind::Kernel, _) => caller,
                _ => Running::V8,
            }
        });
        let mut rows: HashMap<Id<Function>, FlatRow> = HashMap::default();
        for sample in &self.samples {
            if let Running::Under(function) = running[sample.stack.index()] {
                let row =
                    rows.entry(function).or_insert(FlatRow { function, self_samples: 0, total: 0 });
                row.self_samples += u64::from(self.leaf_function(sample.stack) == function);
                row.total += 1;
            }
        }
        let mut rows = by_weight(rows.into_values());
        rows.sort_by_key(|row| Reverse(row.total));
        rows
    }
}

fn by_weight(rows: impl Iterator<Item = FlatRow>) -> Vec<FlatRow> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_unstable_by_key(|row| (Reverse((row.self_samples, row.total)), row.function.index()));
    rows
}
