//! The flat, top-down, bottom-up and C-entry views.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{CallTree, Function, Id, Kind, Label, Node, Profile};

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
    /// Its node or, from the leaves up, one of those that it joins.
    pub node: Id<Node>,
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
        self.below(None, &self.totals(), least)
    }

    /// The same for what is under `root`, by the tree's `totals`.
    pub fn below(&self, root: Option<Id<Node>>, totals: &[u64], least: u64) -> Vec<TreeRow> {
        // Each node's children lie together, the heaviest last, as a stack wants them.
        let family = |parent: Option<Id<Node>>| parent.map_or(0, |parent| parent.index() + 1);
        let mut reached = vec![false; self.nodes.len() + 1];
        reached[family(root)] = true;
        let mut order = Vec::new();
        for (id, node) in self.nodes.iter_from(family(root)) {
            if totals[id.index()] >= least.max(1) && reached[family(node.parent)] {
                reached[family(Some(id))] = true;
                order.push((family(node.parent), totals[id.index()], Reverse(id.index())));
            }
        }
        order.sort_unstable();
        let children = |parent| {
            let first = order.partition_point(|child| child.0 < family(parent));
            order[first..]
                .iter()
                .take_while(move |child| child.0 == family(parent))
                .map(|child| Id::new(child.2.0))
        };

        let mut rows = Vec::with_capacity(order.len());
        let mut pending: Vec<_> = children(root).map(|node| (node, 0)).collect();
        while let Some((node, depth)) = pending.pop() {
            let (self_samples, total) = (self.self_samples[node.index()], totals[node.index()]);
            rows.push(TreeRow { depth, node, label: self.nodes[node].label, self_samples, total });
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
            let node = paths[0].0;
            let callers: Paths = paths
                .into_iter()
                .filter_map(|(node, samples)| Some((self.nodes[node].parent?, samples)))
                .collect();
            let self_samples = total - callers.iter().map(|path| path.1).sum::<u64>();
            rows.push(TreeRow { depth, node, label, self_samples, total });
            pending.extend(split(callers, depth + 1));
        }
        rows
    }

    /// One row for each function, by self samples. A recursive function counts once in a sample.
    pub fn flat(&self) -> Vec<FlatRow> {
        let (totals, (order, sizes)) = (self.totals(), self.preorder());
        // For each function: its row, and where in `order` its latest outermost call ends.
        let mut rows: Vec<(u64, u64, u32)> = Vec::new();
        for (position, &node) in (0..).zip(&order) {
            let node = Id::<Node>::new(node as usize);
            let Label::Function(function) = self.nodes[node].label else { continue };
            rows.resize(rows.len().max(function.index() + 1), (0, 0, 0));
            let (own, total, covered) = &mut rows[function.index()];
            *own += self.self_samples[node.index()];
            if position >= *covered {
                (*total, *covered) =
                    (*total + totals[node.index()], position + sizes[node.index()]);
            }
        }
        let sampled = rows.into_iter().enumerate().filter(|(_, row)| row.1 > 0);
        by_weight(sampled.map(|(index, (self_samples, total, _))| FlatRow {
            function: Id::new(index),
            self_samples,
            total,
        }))
    }

    /// The indices of the nodes in some preorder, and for each node how many its subtree has.
    fn preorder(&self) -> (Vec<u32>, Vec<u32>) {
        let mut sizes = vec![1_u32; self.nodes.len()];
        for (id, node) in self.nodes.iter().rev() {
            if let Some(parent) = node.parent {
                sizes[parent.index()] += sizes[id.index()];
            }
        }
        let (mut order, mut free, mut free_for_roots) =
            (vec![0; sizes.len()], vec![0; sizes.len()], 0);
        for (id, node) in self.nodes.iter() {
            let next = node.parent.map_or(&mut free_for_roots, |parent| &mut free[parent.index()]);
            let position = std::mem::replace(next, *next + sizes[id.index()]);
            (order[position as usize], free[id.index()]) = (id.index() as u32, position + 1);
        }
        (order, sizes)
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
                let count = self.count(sample);
                row.self_samples += u64::from(self.leaf_function(sample.stack) == function) * count;
                row.total += count;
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
