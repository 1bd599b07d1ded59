use std::io::Write;
use std::os::unix::fs::FileExt;

use proptest::prelude::*;

use super::*;
use crate::process::now;
use crate::v8::tests::read_in_pieces;

fn read(text: &[u8], cuts: &[prop::sample::Index]) -> Vec<String> {
    read_in_pieces(text, cuts, PerfMap::new)
}

#[test]
fn newline_in_a_name_is_no_damage_and_a_bad_line_is() {
    let text = b"10 5 JS:~new\nline /a.js:1:2\nnonsense\n20 ffffffffffffff JS:~huge /a.js:1:1\n30 5 Builtin:Next\n40 5 JS:~unfini";
    assert_eq!(read(text, &[]), ["0x10 new\nline", "damage", "damage", "0x30 Next"]);
}

#[test]
fn line_gets_the_interval_in_which_the_file_grew() {
    let mut file = tempfile::tempfile().unwrap();
    let mut map = PerfMap::new(file.try_clone().unwrap());
    let start = now();
    map.observe();
    let before_write = now();
    file.write_all(b"10 5 Builtin:A\n").unwrap();
    let after_write = now();
    assert!(map.observe());
    assert_eq!(map.next_event(start), None);
    let Some(CodeEvent::Load { born, .. }) = map.next_event(before_write) else {
        panic!("no load")
    };
    assert!((start..=before_write).contains(&born.earliest) && born.latest >= after_write);
}

#[test]
fn emptied_file_loses_its_old_names_and_keeps_its_new_ones() {
    let file = tempfile::tempfile().unwrap();
    let mut map = PerfMap::new(file.try_clone().unwrap());
    let next_load = |map: &mut PerfMap| {
        map.observe();
        let Some(CodeEvent::Load { record, .. }) = map.next_event(u64::MAX) else {
            panic!("no load")
        };
        record
    };
    file.write_all_at(b"10 5 Builtin:Old\n", 0).unwrap();
    let old = next_load(&mut map);
    file.set_len(0).unwrap();
    file.write_all_at(b"20 5 Builtin:New\n", 100_000).unwrap();
    let new = next_load(&mut map);
    assert_eq!(map.describe(old), None);
    assert_eq!(map.describe(new).unwrap().function.name, "New");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn entries_survive_damage_between_them_and_any_growth(
        lines in prop::collection::vec(("[a-zя][a-z,я\n]{0,9}", prop::option::of("[g-z \u{80}-\u{ff}]{0,30}")), 0..20),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..8),
    ) {
        let (mut text, mut expected) = (Vec::new(), Vec::new());
        for (start, (name, damage)) in (0x7f00_0000_0000_u64..).step_by(64).zip(lines) {
            writeln!(text, "{start:x} 40 JS:*{name} /a.js:1:2").unwrap();
            expected.push(format!("{start:#x} {name}"));
            if let Some(damage) = damage {
                writeln!(text, "{damage}").unwrap();
                expected.push("damage".into());
            }
        }
        prop_assert_eq!(read(&text, &cuts), expected);
    }

    #[test]
    fn last_entry_is_found_after_any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..9000)) {
        let events = read(&[&bytes[..], b"\n10 5 Builtin:Last\n"].concat(), &[]);
        prop_assert_eq!(events.last().unwrap(), "0x10 Last");
    }
}
