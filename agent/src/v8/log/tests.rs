use std::fmt::Write;

use proptest::prelude::*;

use super::*;

fn read(text: &[u8], chunk: usize) -> Log {
    let (mut log, mut reading) = (Log::default(), Reading::default());
    for bytes in text.chunks(chunk) {
        log.read(&mut reading, bytes, Born::at(0), |_, _| {});
    }
    log
}

/// The name, file and line of each call at `address`.
fn calls(log: &Log, address: u64) -> Vec<(String, Option<String>, Option<u32>)> {
    let Some(code) = log.find(address, 0) else { return Vec::new() };
    let calls = code.calls(code.place_at((address - code.start.get()) as u32));
    let describe = |(function, offset): crate::v8::Call| {
        let function = function?;
        let position = offset.and_then(|offset| function.script.position(offset));
        Some((function.name.clone(), function.script.name.clone(), position.map(|at| at.line)))
    };
    calls.into_iter().filter_map(describe).collect()
}

fn escape(text: &str) -> String {
    text.encode_utf16().fold(String::new(), |mut escaped, unit| {
        match unit {
            10 => write!(escaped, "\\n"),
            92 => write!(escaped, "\\\\"),
            32..44 | 45..127 => write!(escaped, "{}", unit as u8 as char),
            ..256 => write!(escaped, "\\x{unit:02x}"),
            _ => write!(escaped, "\\u{unit:04x}"),
        }
        .unwrap();
        escaped
    })
}

const INLINING: &str = "v8-version,13,6\n\
    code-creation,JS,9,1,0x100,16,inner /a.js:2:2,0x9000,~\n\
    script-source,7,/a.js,\\nf(\\n1\\x2C\\n)\\ng(\\nf()\\n\n\
    code-source-info,0x100,7,2,8,C0O4,,\n\
    sfi-move,0x9000,0x9100\n\
    some-new-event,1,2\n\
    code-creation,JS,12,2,0x200,64,outer /a.js:5:2,0x9200,*\n\
    code-source-info,0x200,7,10,16,C0O10C8O4I0C32O12,F0O12,S0x9100\n\
    code-move,0x200,0x400\n";

#[test]
fn inlined_call_is_found_after_its_code_and_its_function_have_moved() {
    let (log, file) = (read(INLINING.as_bytes(), 1000), Some("/a.js".to_owned()));
    let expected = [("inner".into(), file.clone(), Some(3)), ("outer".into(), file, Some(6))];
    assert_eq!(calls(&log, 0x410), expected);
    assert_eq!(calls(&log, 0x420), expected[1..]);
    assert_eq!((calls(&log, 0x210), log.counters), (Vec::new(), Counters::default()));
}

#[test]
fn unlisted_code_does_not_take_the_name_of_what_it_lands_on() {
    let log = read(format!("{INLINING}code-move,0x5000,0x100\n").as_bytes(), 1000);
    assert_eq!((calls(&log, 0x104), log.counters.unknown_moves), (Vec::new(), 1));
}

#[test]
fn functions_go_with_their_code() {
    let line = |n: u64| format!("code-creation,JS,9,1,0x100,16,f{n} /a.js:1:1,{:#x},~\n", n * 64);
    let log = read((1..5000).map(line).collect::<String>().as_bytes(), 4096);
    assert!(log.functions.len() < 10);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_and_file_come_back_in_any_chunks(
        name in "[a-z,\n é名\\\\]{0,12}",
        file in "/[a-z,é😀\\\\]{1,12}",
        ending in prop::sample::select(&["\n", "\r\n"][..]),
        chunk in 1_usize..200,
    ) {
        let text = format!("code-creation,JS,9,1,0x100,16,{name} {}:3:4,0x9000,~\ntick,0x1", escape(&file));
        let log = read(text.replace('\n', ending).as_bytes(), chunk);
        prop_assert_eq!(calls(&log, 0x100), [(name, Some(file), None)]);
        prop_assert_eq!(log.counters, Counters::default());
    }

    #[test]
    fn any_text_is_unescaped(text in "\\PC{0,40}") {
        prop_assert_eq!(fields::text(escape(&text).as_bytes()).whole(), text);
    }

    #[test]
    fn changed_bytes_never_cost_the_code_after_them(
        changes in prop::collection::vec((0..INLINING.len(), any::<u8>()), 0..8),
    ) {
        let mut text = INLINING.as_bytes().to_vec();
        for (at, byte) in changes {
            text[at] = byte;
        }
        text.extend(b"\ncode-creation,JS,9,3,0x800,16,last /b.js:1:1,0x9900,~\n");
        let log = read(&text, 64);
        (0x100..0x440).step_by(8).for_each(|address| drop(calls(&log, address)));
        prop_assert_eq!(&calls(&log, 0x800)[0].0, "last");
    }
}
