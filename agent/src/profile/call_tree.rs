//! The samples as a tree of functions, from the roots down. Nothing here recurses, so depth is free.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::paths::Step;
use super::{Function, Id, Paths, Profile, Sample, Stack, Tier};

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

/// One path of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The path without its last function.
    pub parent: Option<Id<Node>>,
    /// That function.
    pub label: Label,
    /// Its tier, in a tree that keeps those apart.
    pub tier: Option<Tier>,
}

impl Step for Node {
    fn parent(&self) -> Option<Id<Self>> {
        self.parent
    }
}

/// Paths of functions, with their samples. A node's parent has a lower id.
#[derive(Debug, Default)]
pub struct CallTree {
    /// The paths. Some may have no samples.
    pub nodes: Arc<Paths<Node>>,
    /// For each node, the samples whose leaf it is.
    pub(super) self_samples: Vec<u64>,
}

/// Where a stack is in the tree; `None` above the root.
type Place = Option<Id<Node>>;

/// What the nodes of a tree are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Whether each tier of a function has its own.
    pub by_tier: bool,
    /// Whether builtins, native code and the kernel have none, and their time goes to their callers.
    pub js_only: bool,
}

/// Where some samples are in a tree, so that any part of them is quickly counted.
#[derive(Debug)]
pub struct Placement {
    nodes: Arc<Paths<Node>>,
    /// For each sample, the node that it counts for.
    places: Vec<Place>,
}

impl Placement {
    /// Places `samples` by their whole stacks.
    pub fn new(profile: &Profile, samples: &[Sample], shape: Shape) -> Self {
        Self::build(profile, samples, shape, &Focus::default(), &Focus::default())
    }

    /// Places each sample by its stack from the outermost of `roots` to the innermost of `leaves`.
    fn build(
        profile: &Profile,
        samples: &[Sample],
        shape: Shape,
        roots: &Focus,
        leaves: &Focus,
    ) -> Self {
        // A frame is ten times the size of what is needed of it, and they are read in any order.
        let steps: Vec<_> = (profile.frames.iter())
            .map(|(_, frame)| {
                let is_kept =
                    !shape.js_only || profile.functions[frame.function].kind.is_the_programs();
                is_kept.then(|| (frame.function, profile.tier_of(frame).filter(|_| shape.by_tier)))
            })
            .collect();
        let is_among = |focus: &Focus, function| focus.is_empty() || focus.contains(&function);
        let (mut nodes, mut unplaced) = (Paths::default(), Vec::new());
        // For whole and for cut samples: each stack's node, and the node that its samples count for.
        let mut placed: Vec<Option<(Place, Place)>> = vec![None; profile.stacks.len()];
        let mut cut_stacks = HashMap::default();
        let place = |sample: &Sample| {
            let cut = roots.is_empty() && !sample.complete;
            let known = |stack: Id<Stack>| {
                if cut { cut_stacks.get(&stack).copied() } else { placed[stack.index()] }
            };
            let mut next = Some(sample.stack);
            while let Some(stack) = next.filter(|&stack| known(stack).is_none()) {
                unplaced.push(stack);
                next = profile.stacks[stack].caller;
            }
            let (mut node, mut counted) = next.and_then(known).unwrap_or_else(|| {
                (
                    cut.then(|| nodes.intern(Node { parent: None, label: Label::Cut, tier: None })),
                    None,
                )
            });
            while let Some(stack) = unplaced.pop() {
                if let Some((function, tier)) = steps[profile.stacks[stack].frame.index()]
                    && (node.is_some() || is_among(roots, function))
                {
                    node = Some(nodes.intern(Node {
                        parent: node,
                        label: Label::Function(function),
                        tier,
                    }));
                    counted = if is_among(leaves, function) { node } else { counted };
                }
                if cut {
                    cut_stacks.insert(stack, (node, counted));
                } else {
                    placed[stack.index()] = Some((node, counted));
                }
            }
            counted
        };
        Self { places: samples.iter().map(place).collect(), nodes: Arc::new(nodes) }
    }

    /// The tree in which the samples at these indices count for so many.
    pub fn count(&self, counts: impl Iterator<Item = (usize, u64)>) -> CallTree {
        let mut self_samples = vec![0; self.nodes.len()];
        for (index, count) in counts {
            if let Some(node) = self.places[index] {
                self_samples[node.index()] += count;
            }
        }
        CallTree { nodes: self.nodes.clone(), self_samples }
    }
}

impl CallTree {
    /// The tree of what the focused functions call, each sample from its outermost one.
    pub fn of_callees(profile: &Profile, focus: &Focus) -> Self {
        Self::between(profile, &profile.samples, focus, &Focus::default())
    }

    /// The tree of the paths to the focused functions, each sample down to its innermost one.
    pub fn of_callers(profile: &Profile, focus: &Focus) -> Self {
        Self::between(profile, &profile.samples, &Focus::default(), focus)
    }

    /// The tree of `samples`, each from the outermost of `roots` to the innermost of `leaves`.
    pub fn between(profile: &Profile, samples: &[Sample], roots: &Focus, leaves: &Focus) -> Self {
        let counts = samples.iter().map(|sample| profile.count(sample));
        Placement::build(profile, samples, Shape::default(), roots, leaves)
            .count(counts.enumerate())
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
        let (mut nodes, mut self_samples) = (Paths::default(), Vec::new());
        let mut places = Vec::<Place>::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter() {
            let parent = node.parent.and_then(|parent| places[parent.index()]);
            let place = if is_kept(id, node) {
                Some(nodes.intern(Node { parent, ..*node }))
            } else {
                parent
            };
            if let Some(place) = place {
                self_samples.resize(nodes.len(), 0);
                self_samples[place.index()] += self.self_samples[id.index()];
            }
            places.push(place);
        }
        Self { nodes: Arc::new(nodes), self_samples }
    }

    /// For each node, the samples in it and under it.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals = self.self_samples.clone();
        for (id, node) in self.nodes.iter().rev() {
            if let Some(parent) = node.parent {
                totals[parent.index()] += totals[id.index()];
            }
        }
        totals
    }

    /// The samples whose leaf `node` is.
    pub fn own(&self, node: Id<Node>) -> u64 {
        self.self_samples[node.index()]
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
