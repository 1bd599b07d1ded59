use std::ops::Range;

use proptest::prelude::*;

use super::*;

/// Far above 32 bits, which an address must not be cut to.
const BASE: u64 = 0x7f12_0000_0000;

#[derive(Clone, Debug)]
enum Change {
    Add(u64, u64),
    Move(u64, u64),
    Delete(u64),
}

fn change() -> impl Strategy<Value = Change> {
    let address = || (0..48_u64).prop_map(|offset| BASE + offset);
    prop_oneof![
        3 => (address(), 1..12_u64).prop_map(|(start, size)| Change::Add(start, size)),
        1 => (address(), address()).prop_map(|(from, to)| Change::Move(from, to)),
        1 => address().prop_map(Change::Delete),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn code_map_agrees_with_a_list(changes in prop::collection::vec(change(), 0..60)) {
        let (mut map, mut list, mut added) = (CodeMap::keeping_deleted(), Vec::<(Range<u64>, usize)>::new(), 0);
        for (step, change) in changes.into_iter().enumerate() {
            let mut take = |start| list.iter().position(|entry| entry.0.start == start).map(|at| list.remove(at));
            let placed = match change {
                Change::Add(start, size) => {
                    map.add(start..start + size, step, Born::at(0));
                    added += 1;
                    Some((start..start + size, step))
                }
                Change::Move(from, to) => {
                    let moved = take(from);
                    prop_assert_eq!(map.move_code(from, to, Born::at(0)), moved.is_some());
                    moved.map(|(range, code)| (to..to + (range.end - range.start), code))
                }
                Change::Delete(start) => {
                    prop_assert_eq!(map.delete(start, Born::at(0)), take(start).is_some());
                    None
                }
            };
            if let Some((range, code)) = placed {
                list.retain(|(other, _)| other.end <= range.start || range.end <= other.start);
                list.push((range, code));
            }
        }
        for address in BASE - 1..BASE + 64 {
            let expected = list.iter().find(|entry| entry.0.contains(&address)).map(|(range, code)| Found { range: range.clone(), code });
            let by_start = map.starting_in(address..=address, 0).next();
            prop_assert_eq!(by_start.as_ref(), expected.as_ref().filter(|found| found.range.start == address));
            prop_assert_eq!(map.find(address, 0), expected);
        }
        prop_assert_eq!(map.entries().count(), added);
    }

    /// Code number n is made at time n, but the map hears of it only in batches.
    #[test]
    fn batches_never_give_a_wrong_name(loads in prop::collection::vec((0..48_u64, 1..12_u64), 1..40), batch in 1..8_u64) {
        let (mut map, mut truth) = (CodeMap::default(), Vec::<(Range<u64>, u64)>::new());
        let loads: Vec<_> = loads.into_iter().map(|(start, size)| start..start + size).zip(0..).collect();
        for loads in loads.chunks(batch as usize) {
            let born = Born { earliest: loads[0].1, latest: loads[0].1 + batch };
            for (range, code) in loads {
                map.add(range.clone(), *code, born);
            }
            for (range, time) in loads {
                truth.retain(|(other, _)| other.end <= range.start || range.end <= other.start);
                truth.push((range.clone(), *time));
                for (range, code) in &truth {
                    prop_assert!(range.clone().all(|address| map.find(address, *time).is_none_or(|found| found.code == code)));
                }
            }
        }
    }

    #[test]
    fn mappings_agree_with_a_page_table(calls in prop::collection::vec((0..40_u64, 1..16_u64, prop::option::of((0..3_u8, 0..4_u64))), 0..20)) {
        let (mut mappings, mut pages) = (Mappings::default(), [None; 64]);
        for (start, length, file) in calls {
            let mut replaced = false;
            for page in 0..length {
                let new = file.map(|(file, offset)| (file, offset + page));
                replaced |= pages[(start + page) as usize].replace(new).is_some_and(|old| old != new);
            }
            let backing = file.map(|(file, offset)| Backing::new(file, BASE + start, offset));
            prop_assert_eq!(mappings.map(BASE + start..BASE + start + length, backing), replaced);
        }
        for (address, page) in (BASE..).zip(pages) {
            prop_assert_eq!(mappings.contains(address), page.is_some());
            prop_assert_eq!(mappings.backing(address).map(|backing| (backing.file, backing.offset_of(address))), page.flatten());
        }
    }
}

#[test]
fn reused_address_has_no_name_until_the_new_code_is_certain() {
    let mut map = CodeMap::default();
    map.add(100..200, "old", Born { earliest: 0, latest: 10 });
    assert_eq!(map.find(150, 5).map(|found| *found.code), Some("old"));
    map.add(140..160, "new", Born { earliest: 20, latest: 30 });
    assert_eq!(map.find(150, 25), None);
    assert_eq!(map.find(150, 30).map(|found| *found.code), Some("new"));
    assert_eq!(map.find(110, 30), None, "what is left of evicted code has no name");
    assert_eq!(map.entries().count(), 1);
}

#[test]
fn code_listed_again_stays_certain() {
    let mut map = CodeMap::default();
    map.add(100..200, "builtin", Born::at(0));
    map.add(100..200, "builtin", Born { earliest: 20, latest: 30 });
    assert!(map.find(150, 25).is_some());
}

#[test]
fn address_between_symbols_gets_no_neighbours_name() {
    let symbol = |start, size, name| Symbol { start, size, name };
    let table =
        SymbolTable::new(vec![symbol(30, 5, "c"), symbol(10, 5, "a"), symbol(10, 5, "alias")]);
    let names = |address| table.containing(address).map(|symbol| symbol.name).collect::<Vec<_>>();
    assert_eq!(names(14), ["a", "alias"]);
    assert!([9, 15, 29, 35].into_iter().all(|address| names(address).is_empty()));
}

#[test]
fn address_that_code_has_moved_from_may_still_be_on_a_stack_after_the_move_is_known() {
    let mut map = CodeMap::default();
    map.add(100..200, "moved", Born::at(0));
    map.move_code(100, 500, Born { earliest: 10, latest: 20 });
    map.add(100..200, "new", Born { earliest: 20, latest: 30 });
    assert_eq!(
        [21, 30].map(|time| map.find(150, time).map(|found| *found.code)),
        [None, Some("new")]
    );
}
