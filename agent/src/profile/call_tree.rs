//! The samples as a tree of functions, from the roots down. Nothing here recurses, so depth is free.

use foldhash::HashSet;

use super::{Function, Id, Profile, Table, Tier};

/// What a node of a tree stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// A function.
    Function(Id<Function>),
    /// The missing callers of a stack that was cut.
    Cut,
}

impl Label {
    /// The name of [`Label::Cut`].
    pub const CUT: &str = "<cut>";

    /// The function, if it is one.
    pub fn function(self, profile: &Profile) -> Option<&Function> {
        match self {
            Self::Function(function) => Some(&profile.functions[function]),
            Self::Cut => None,
        }
    }

    /// One printable line.
    pub fn title(self, profile: &Profile) -> String {
        let title = self.function(profile).map_or_else(|| Self::CUT.into(), Function::title);
        self.tier(profile).map_or_else(|| title.clone(), |tier| format!("{title} ({tier:?})"))
    }

    /// The function's tier, where tiers are kept apart.
    pub fn tier(self, profile: &Profile) -> Option<Tier> {
        let Self::Function(function) = self else { return None };
        profile.function_tiers.get(&function).copied()
    }
}

/// The functions at which a view is rooted. With none, it shows everything.
pub type Focus = HashSet<Id<Function>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub parent: Option<Id<Node>>,
    pub label: Label,
}

/// Every path of functions that has samples. A node's parent has a lower id.
#[derive(Debug, Default)]
pub struct CallTree {
    pub(super) nodes: Table<Node>,
    /// For each node, the samples whose leaf it is.
    pub(super) self_samples: Vec<u64>,
}

/// Where a stack is in the tree; `None` above the root.
type Place = Option<Id<Node>>;

impl CallTree {
    /// The tree of what the focused functions call, each sample from its outermost one.
    pub fn of_callees(profile: &Profile, focus: &Focus) -> Self {
        let is_root = |function| focus.is_empty() || focus.contains(&function);
        Self::build(profile, focus.is_empty(), is_root, |_| true)
    }

    /// The tree of the paths to the focused functions, each sample down to its innermost one.
    pub fn of_callers(profile: &Profile, focus: &Focus) -> Self {
        Self::build(
            profile,
            true,
            |_| true,
            |function| focus.is_empty() || focus.contains(&function),
        )
    }

    fn build(
        profile: &Profile,
        mark_cuts: bool,
        is_root: impl Fn(Id<Function>) -> bool,
        is_leaf: impl Fn(Id<Function>) -> bool,
    ) -> Self {
        let mut tree = Self::default();
        // For whole and for cut samples: each stack's node, and the node that its samples count for.
        let mut placed: [Vec<Option<(Place, Place)>>; 2] =
            std::array::from_fn(|_| vec![None; profile.stacks.len()]);
        let mut unplaced = Vec::new();
        for sample in &profile.samples {
            let cut = mark_cuts && !sample.complete;
            let placed = &mut placed[usize::from(cut)];
            let mut next = Some(sample.stack);
            while let Some(stack) = next.filter(|stack| placed[stack.index()].is_none()) {
                unplaced.push(stack);
                next = profile.stacks[stack].caller;
            }
            let (mut node, mut counted) = next
                .and_then(|stack| placed[stack.index()])
                .unwrap_or_else(|| (cut.then(|| tree.child(None, Label::Cut)), None));
            while let Some(stack) = unplaced.pop() {
                let function = profile.leaf_function(stack);
                if node.is_some() || is_root(function) {
                    node = Some(tree.child(node, Label::Function(function)));
                    counted = if is_leaf(function) { node } else { counted };
                }
                placed[stack.index()] = Some((node, counted));
            }
            if let Some(node) = counted {
                tree.self_samples[node.index()] += 1;
            }
        }
        tree
    }

    /// The tree of only some functions. The samples of the others go to their callers.
    #[must_use]
    pub fn keeping(&self, kept: impl Fn(Id<Function>) -> bool) -> Self {
        self.filter(|_, node| matches!(node.label, Label::Function(function) if kept(function)))
    }

    /// The tree without callees of fewer than `least` samples, which go to their callers.
    #[must_use]
    pub fn pruned(&self, least: u64) -> Self {
        let totals = self.totals();
        self.filter(|id, node| node.parent.is_none() || totals[id.index()] >= least)
    }

    fn filter(&self, is_kept: impl Fn(Id<Node>, &Node) -> bool) -> Self {
        let (mut tree, mut places) =
            (Self::default(), Vec::<Place>::with_capacity(self.nodes.len()));
        for (id, node) in self.nodes.iter() {
            let parent = node.parent.and_then(|parent| places[parent.index()]);
            let place =
                if is_kept(id, node) { Some(tree.child(parent, node.label)) } else { parent };
            if let Some(place) = place {
                tree.self_samples[place.index()] += self.self_samples[id.index()];
            }
            places.push(place);
        }
        tree
    }

    /// For each node, the samples in it and under it.
    pub(super) fn totals(&self) -> Vec<u64> {
        let mut totals = self.self_samples.clone();
        for (id, node) in self.nodes.iter().rev() {
            if let Some(parent) = node.parent {
                totals[parent.index()] += totals[id.index()];
            }
        }
        totals
    }

    fn child(&mut self, parent: Place, label: Label) -> Id<Node> {
        let node = self.nodes.intern(Node { parent, label });
        self.self_samples.resize(self.nodes.len(), 0);
        node
    }

    /// How many samples the tree holds.
    pub fn samples(&self) -> u64 {
        self.self_samples.iter().sum()
    }

    /// Each path that ends in samples, leaf first, with their number.
    pub fn paths(&self) -> impl Iterator<Item = (impl Iterator<Item = Label>, u64)> {
        self.leaves().map(|(leaf, samples)| {
            let nodes = std::iter::successors(Some(leaf), |&node| self.nodes[node].parent);
            (nodes.map(|node| self.nodes[node].label), samples)
        })
    }

    pub(super) fn leaves(&self) -> impl Iterator<Item = (Id<Node>, u64)> {
        let counts = self.self_samples.iter().enumerate();
        counts
            .filter(|&(_, &samples)| samples > 0)
            .map(|(index, &samples)| (Id::new(index), samples))
    }
}
