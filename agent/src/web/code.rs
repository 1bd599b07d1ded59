//! The code explorer: the functions of each kind, and one function's annotation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::explorer::{Named, Selected};
use crate::annotate::{Annotation, tokens};
use crate::profile::{Id, Kind, Label};

const MAX_FUNCTIONS: usize = 1000;

#[derive(Serialize)]
pub(super) struct Functions {
    /// Each tier or other kind of code, with how many functions have it.
    kinds: BTreeMap<String, usize>,
    /// Those of the chosen kind, each with its own samples, the hottest first.
    functions: Vec<(Named, u64)>,
}

impl Functions {
    pub fn new(selected: &Selected) -> Self {
        let profile = selected.profile;
        let mut by_frame = vec![0; profile.frames.len()];
        selected.samples().for_each(|(_, sample)| {
            by_frame[profile.stacks[sample.stack].frame.index()] += selected.count(sample);
        });
        let sampled = profile.frames.iter().zip(by_frame).filter(|(_, count)| *count > 0);
        let sampled =
            sampled.map(|((_, frame), count)| (frame.function, profile.tier_of(frame), count));
        let listed = profile
            .listings
            .keys()
            .map(|&code| (profile.code[code].function, profile.code[code].tier, 0));

        let mut by_kind: BTreeMap<String, HashMap<_, u64>> = BTreeMap::new();
        for (function, tier, count) in sampled.chain(listed) {
            let kind = profile.functions[function].kind;
            let name = tier
                .filter(|_| kind == Kind::Js)
                .map_or_else(|| format!("{kind:?}"), |tier| format!("{tier:?}"));
            if !matches!(kind, Kind::Kernel | Kind::Unknown) {
                *by_kind.entry(name.to_lowercase()).or_default().entry(function).or_default() +=
                    count;
            }
        }
        let (mut chosen, found) = (HashMap::<_, u64>::default(), selected.search());
        let wanted = by_kind.iter().filter(|(kind, _)| {
            selected.selection.kind.as_ref().is_none_or(|wanted| wanted == *kind)
        });
        for (&function, count) in wanted.flat_map(|(_, functions)| functions) {
            if found.as_ref().is_none_or(|found| found.has(Label::Function(function))) {
                *chosen.entry(function).or_default() += count;
            }
        }
        let mut chosen = Vec::from_iter(chosen);
        chosen.sort_unstable_by_key(|&(function, count)| (Reverse(count), function.index()));
        let name = |&(function, count)| (Named::new(profile, Label::Function(function)), count);
        Self {
            functions: chosen.iter().take(MAX_FUNCTIONS).map(name).collect(),
            kinds: by_kind.into_iter().map(|(kind, functions)| (kind, functions.len())).collect(),
        }
    }
}

/// The chosen function's annotation, with the coloured pieces of each line and instruction.
pub(super) fn listing(selected: &Selected) -> Option<Value> {
    let profile = selected.profile;
    let function =
        Id::new(selected.selection.function.filter(|&index| index < profile.functions.len())?);
    let samples = selected.samples().map(|(_, sample)| sample);
    let annotation =
        Annotation::new(profile, &[function].into_iter().collect(), samples, selected.event);
    let tokens = annotation.code.iter().map(|version| {
        json!({
            "source": version.source.iter().map(|line| tokens::of_js(line.text)).collect::<Vec<_>>(),
            "instructions": version.instructions.iter().map(|it| tokens::of_instruction(&it.text)).collect::<Vec<_>>(),
        })
    });
    Some(
        json!({"function": Named::new(profile, Label::Function(function)), "tokens": tokens.collect::<Vec<_>>(), "code": annotation.code}),
    )
}
