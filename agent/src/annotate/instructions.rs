//! The instructions of one piece of code, in basic blocks, each with its samples.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Hits, Instruction};
use crate::disassembly::{self, Instruction as Decoded};
use crate::profile::{Code, Event, Id, Listing, Profile, Tier};

fn mnemonic(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

/// Whether an instruction may go elsewhere than to the next, and whether it must.
fn leaves(text: &str) -> (bool, bool) {
    let mnemonic = mnemonic(text);
    let always = ["jmp", "b", "br", "ud2"].contains(&mnemonic) || mnemonic.starts_with("ret");
    (always || ["j", "b.", "cb", "tb"].iter().any(|start| mnemonic.starts_with(start)), always)
}

/// Whether an interrupt can come in the middle of an instruction: of a repeated one or, on AMD's
/// Zen 3, of an integer division.
fn is_interruptible(text: &str) -> bool {
    let mnemonic = mnemonic(text);
    mnemonic.starts_with("rep") || ["div", "idiv"].contains(&mnemonic.trim_end_matches(['l', 'q']))
}

/// V8 prints the target of a jump or a call as its last address, and its name in brackets.
fn printed((offset, text): &(u32, String)) -> Decoded {
    let instruction = text.split(";;").next().unwrap_or_default();
    let is_transfer = leaves(text).0 || text.starts_with("call") || text.starts_with("bl ");
    let address =
        |word: &str| u64::from_str_radix(word.trim_end_matches(')').strip_prefix("0x")?, 16).ok();
    Decoded {
        offset: *offset,
        text: text.clone(),
        target: instruction.rsplit(' ').find_map(address).filter(|_| is_transfer),
    }
}

/// The instruction that most likely ran before the one at `index`: of several, that in the block
/// with the most samples.
fn predecessor(instructions: &[Instruction], index: usize, in_blocks: &[u64]) -> Option<usize> {
    let before = index.checked_sub(1).filter(|&before| !leaves(&instructions[before].text).1);
    let own = &instructions[index];
    if before.is_some_and(|before| instructions[before].block == own.block) {
        return before;
    }
    let jumps =
        (0..instructions.len()).filter(|&jump| instructions[jump].target == Some(own.address));
    jumps.chain(before).max_by_key(|&other| in_blocks[instructions[other].block as usize])
}

pub(super) fn list<'a>(
    profile: &'a Profile,
    code: &Code,
    listing: Option<&'a Listing>,
    hits: &BTreeMap<u32, Hits>,
    chosen: Option<Id<Event>>,
) -> Vec<Instruction<'a>> {
    let mut decoded = match listing {
        Some(listing) if listing.printed.is_empty() => {
            disassembly::decode(&profile.architecture, &listing.bytes, code.address, true)
        }
        _ => listing.iter().flat_map(|listing| &listing.printed).map(printed).collect(),
    };
    let has_code = !decoded.is_empty();
    if !has_code {
        let text = if code.tier == Some(Tier::Ignition) { "(bytecode)" } else { "(not kept)" };
        decoded.extend(hits.keys().map(|&offset| Decoded {
            offset,
            text: text.into(),
            target: None,
        }));
    }
    let targets: HashSet<u64> =
        decoded.iter().filter_map(|instruction| instruction.target).collect();
    let zeros: BTreeMap<_, _> =
        profile.events.iter().map(|(_, event)| (event.0.as_str(), 0)).collect();
    let offsets: Vec<u32> = decoded.iter().map(|instruction| instruction.offset).collect();

    let (mut instructions, mut block, mut branched) = (Vec::new(), 0, false);
    for Decoded { offset, text, target } in decoded {
        let address = code.address.wrapping_add(offset.into());
        block += u32::from(!instructions.is_empty() && (branched || targets.contains(&address)));
        branched = leaves(&text).0;
        let (places, named) =
            listing.map_or((&[][..], &[][..]), |listing| (&listing.places, &listing.targets));
        let place = places[..places.partition_point(|place| place.0 <= offset)].last();
        let sampled = || {
            Some(
                hits.get(&offset)?
                    .frames
                    .iter()
                    .map(|frame| (frame.function, frame.position))
                    .collect(),
            )
        };
        let name = named
            .iter()
            .find(|named| Some(named.0) == target)
            .map(|named| profile.functions[named.1].name.as_str());
        let is_inside = |target: &u64| target.wrapping_sub(code.address) < code.size.into();
        instructions.push(Instruction {
            address,
            target: target
                .filter(|target| name.is_some() || is_inside(target) || !text.starts_with("mov")),
            target_name: name,
            text,
            block,
            counts: zeros.clone(),
            places: place.map(|place| place.1.clone()).or_else(sampled).unwrap_or_default(),
            ..Instruction::default()
        });
    }

    let index_of = |offset| offsets.partition_point(|&start| start <= offset).saturating_sub(1);
    let mut in_blocks = vec![0; block as usize + 1];
    for (&offset, hits) in hits {
        in_blocks[instructions[index_of(offset)].block as usize] +=
            hits.counts.values().sum::<u64>();
    }
    for (&offset, hits) in hits {
        let next = index_of(offset);
        let finished =
            (has_code && offsets[next] == offset && !is_interruptible(&instructions[next].text))
                .then(|| predecessor(&instructions, next, &in_blocks));
        for (&(event, is_own), &count) in &hits.counts {
            // An interrupt is taken once the instruction that held it up has finished. A fault is exact.
            let name = profile.events[event].0.as_str();
            let finished = finished.flatten().filter(|_| !name.ends_with("faults"));
            let instruction = &mut instructions[finished.unwrap_or(next)];
            let counts =
                if is_own { &mut instruction.counts } else { &mut instruction.inlined_counts };
            *counts.entry(name).or_default() += count;
            instruction.samples += if Some(event) == chosen { count } else { 0 };
        }
    }
    instructions
}
