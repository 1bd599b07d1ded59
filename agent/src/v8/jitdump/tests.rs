use std::io::Write;

use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::*;
use crate::code_map::CodeMap;
use crate::profile::Position;
use crate::v8::tests::read_in_pieces;

fn header() -> Vec<u8> {
    [MAGIC, 1, 40, 62, 0, 7, 0, 0, 0, 0].as_bytes().into()
}

fn record(kind: u32, time: u64, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [[kind, 16 + body.len() as u32].as_bytes(), time.as_bytes(), &body].concat()
}

/// Eight bytes of code, whose index is its time.
fn load(time: u64, address: u64, name: &str) -> Vec<u8> {
    record(LOAD, time, &[[7, address, address, 8, time].as_bytes(), name.as_bytes(), b"\0machine!"])
}

fn debug_info(address: u64, file: &[u8], entries: &[(u64, u32)]) -> Vec<u8> {
    let entry = |&(offset, line): &(u64, u32)| {
        [(address + 0x40 + offset).as_bytes(), [line, 3].as_bytes(), file, b"\0"].concat()
    };
    record(
        DEBUG_INFO,
        1,
        &[
            [address, entries.len() as u64].as_bytes(),
            &entries.iter().flat_map(entry).collect::<Vec<_>>(),
        ],
    )
}

fn open(records: &[Vec<u8>]) -> Jitdump {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[header(), records.concat()].concat()).unwrap();
    let mut dump = Jitdump::new(file, None);
    dump.observe();
    dump
}

#[test]
fn each_time_gets_the_load_that_was_live() {
    let mut dump =
        open(&[load(10, 0x1000, "JS:*first /a.js:1:1"), load(20, 0x1000, "JS:*second /a.js:2:1")]);
    let mut map = CodeMap::default();
    let names = [5, 15, 25].map(|time| {
        while let Some(CodeEvent::Load { range, record, born }) = dump.next_event(time) {
            map.add(range, record, born);
        }
        map.find(0x1004, time)
            .and_then(|found| dump.describe(*found.code))
            .map(|found| found.function.name)
    });
    assert_eq!(names, [None, Some("first".into()), Some("second".into())]);
}

#[test]
fn optimized_code_has_its_own_lines_whatever_the_file_names_hold() {
    for file in [&b"/a.js"[..], b"\0\x07\0\0garbage\0\0"] {
        let mut dump = open(&[
            debug_info(0x7f00_0000_1000, file, &[(0, 5), (2, 6)]),
            load(10, 0x7f00_0000_1000, "Function:^f /a.js:5"),
            debug_info(0x7f00_0000_2000, file, &[(0, 5), (3, 40), (6, 6)]),
            record(4, 15, &[&[0; 24]]),
            load(20, 0x7f00_0000_2000, "LazyCompile:*f /a.js:5"),
        ]);
        let [baseline, optimized] = [(); 2].map(|()| {
            let Some(CodeEvent::Load { record, .. }) = dump.next_event(u64::MAX) else {
                panic!("no load")
            };
            dump.describe(record).unwrap()
        });
        let line = |line| Some(Position { line, column: 3 });
        assert_eq!(baseline.positions, []);
        assert_eq!(optimized.positions, [(0, line(5)), (3, None), (6, line(6))]);
        assert_eq!(optimized.machine_code.unwrap(), b"machine!");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_survive_damage_between_them_and_any_growth(
        records in prop::collection::vec(("[a-zя][a-z,я\n]{0,9}", any::<bool>(), prop::option::of(prop::collection::vec(5..=255_u8, 1..90))), 0..20),
        cuts in prop::collection::vec(any::<prop::sample::Index>(), 0..8),
    ) {
        let (mut bytes, mut expected) = (header(), Vec::new());
        for (address, (name, moved, damage)) in (0x7f00_0000_0000_u64..).step_by(64).zip(records) {
            if let Some(damage) = damage {
                bytes.extend(damage);
                expected.push("damage".into());
            }
            bytes.extend(load(address & 0xffff, address, &format!("JS:*{name} /a.js:1:2")));
            expected.push(format!("{address:#x} {name}"));
            if moved {
                bytes.extend(record(MOVE, 1, &[[7, address + 8, address, address + 8, 8, 0].as_bytes()]));
                expected.push(format!("{address:#x} to {:#x}", address + 8));
            }
        }
        prop_assert_eq!(read_in_pieces(&bytes, &cuts, |file| Jitdump::new(file, None)), expected);
    }

    #[test]
    fn changed_bytes_never_cost_the_records_before_them(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut rest = [debug_info(0x2000, b"/a.js", &[(0, 1)]), load(2, 0x2000, "JS:^b /a.js:1:1"), load(3, 0x3000, "JS:*b /a.js:1:1")].concat();
        *at.get_mut(&mut rest) = byte;
        let bytes = [header(), load(1, 0x1000, "JS:*a /a.js:1:1"), rest].concat();
        prop_assert_eq!(&read_in_pieces(&bytes, &[], |file| Jitdump::new(file, None))[0], "0x1000 a");
    }
}
