//! Tells which function of one release is which of another, whose lines and folders may have moved.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{Function, Id, Kind, Profile};

type Namesakes = [Vec<(u32, Id<Function>)>; 2];

impl Profile {
    /// For each function of this profile, by index, the same one in `later`.
    pub fn counterparts_in(&self, later: &Self) -> Vec<Option<Id<Function>>> {
        let moved = moved_files(self, later);
        let mut groups: HashMap<(Option<&str>, Kind, &str), Namesakes> = HashMap::default();
        for (side, profile) in [self, later].into_iter().enumerate() {
            for (id, function) in profile.functions.iter() {
                let file =
                    function.file.as_deref().map(|file| moved.get(file).copied().unwrap_or(file));
                let line = function.position.map_or(0, |at| at.line);
                groups.entry((file, function.kind, &function.name)).or_default()[side]
                    .push((line, id));
            }
        }
        // Functions whose names are unique in their file show how far its lines have moved.
        let mut shifts: HashMap<Option<&str>, BTreeSet<(u32, u32)>> = HashMap::default();
        for (&(file, _, name), [old, new]) in &groups {
            if let ([(old, _)], [(new, _)]) = (&old[..], &new[..])
                && name != Function::ANONYMOUS
            {
                shifts.entry(file).or_default().insert((*old, new.wrapping_sub(*old)));
            }
        }

        let mut counterparts = vec![None; self.functions.len()];
        for ((file, _, name), [old, new]) in &groups {
            let shifts = shifts.get(file);
            let is_unique = old.len() == 1
                && new.len() == 1
                && (*name != Function::ANONYMOUS || shifts.is_none());
            let mut by_line: HashMap<u32, Vec<Id<Function>>> = HashMap::default();
            for &(line, id) in new {
                by_line.entry(line).or_default().push(id);
            }
            for &(line, id) in old {
                let neighbours = shifts.into_iter().flat_map(|shifts| {
                    [shifts.range(..(line, 0)).next_back(), shifts.range((line, 0)..).next()]
                });
                let mut lines =
                    neighbours.flatten().map(|&(_, shift)| line.wrapping_add(shift)).chain([line]);
                let mut on_line = |line| {
                    let column = |function: &Function| function.position.map(|at| at.column);
                    let is_same = |&other: &Id<Function>| {
                        column(&later.functions[other]) == column(&self.functions[id])
                            && later.function_tiers.get(&other) == self.function_tiers.get(&id)
                    };
                    let others = by_line.get(&line)?;
                    // Overloads in one build differ only in their identity.
                    let differs = |&other: &Id<Function>| {
                        later.functions[other].identity != self.functions[id].identity
                    };
                    others
                        .iter()
                        .copied()
                        .filter(is_same)
                        .min_by_key(differs)
                        .or((others.len() == 1).then(|| others[0]))
                };
                let found = if is_unique { Some(new[0].1) } else { lines.find_map(&mut on_line) };
                counterparts[id.index()] = found.filter(|other| {
                    later.function_tiers.get(other) == self.function_tiers.get(&id)
                });
            }
        }
        counterparts
    }
}

/// The files that only `earlier` has, each with the one of `later`'s own whose path ends most like it.
fn moved_files<'a>(earlier: &'a Profile, later: &'a Profile) -> HashMap<&'a str, &'a str> {
    let [old, new] = [earlier, later].map(|profile| -> HashSet<&str> {
        profile.functions.iter().filter_map(|(_, function)| function.file.as_deref()).collect()
    });
    let endings = |path: &'a str| path.match_indices('/').map(move |(at, _)| &path[at..]);
    let [gone, come] = [old.difference(&new), new.difference(&old)].map(|paths| {
        let mut by_ending: HashMap<&str, Vec<&str>> = HashMap::default();
        for &path in paths {
            endings(path).for_each(|ending| by_ending.entry(ending).or_default().push(path));
        }
        by_ending
    });
    let moved = |&path: &&'a str| {
        let ending = endings(path).find(|ending| come.contains_key(ending))?;
        (gone[ending].len() == 1 && come[ending].len() == 1).then(|| (path, come[ending][0]))
    };
    old.difference(&new).filter_map(moved).collect()
}
