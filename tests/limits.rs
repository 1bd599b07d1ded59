//! Input at and past the limits of the manual, under a cap on memory and CPU time.

use std::collections::BTreeSet;

use crate::support::{Finished, NODE, Scratch, assert_share, js};

fn capped(scratch: &Scratch, megabytes: u32, script: &str) -> Finished {
    scratch.shell(&format!("ulimit -d {}; ulimit -t 30; {script}", megabytes << 10), &[]).finish()
}

fn chunk(records: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(records, 1).unwrap();
    let sizes = [packed.len() as u32, records.len() as u32, 0, 0, 0, 0].map(u32::to_le_bytes);
    let body = [sizes.as_flattened(), &packed].concat();
    [&b"SEGM"[..], &crc32fast::hash(&[&b"SEGM"[..], &body].concat()).to_le_bytes(), &body].concat()
}

#[test]
fn input_that_is_too_large_is_refused() {
    let scratch = Scratch::new();
    let unknown_record =
        |megabytes: usize| postcard::to_stdvec(&(99_u32, vec![0_u8; megabytes << 20])).unwrap();
    for (name, chunks) in
        [("many", chunk(&unknown_record(64)).repeat(100)), ("one", chunk(&unknown_record(257)))]
    {
        std::fs::write(scratch.path(name), [&v8tap::recording::HEADER[..], &chunks].concat())
            .unwrap();
    }
    for (arguments, status, cause) in [
        ("report many", 1, "unpacks to over 200 times its size"),
        ("report one", 0, "cut short or damaged"),
        ("report /dev/zero", 1, "not a recording"),
        ("daemon --dir history -p $$ --config /dev/zero", 1, "larger than 1 MiB"),
        ("record -F 20001 -- true", 2, "20000"),
    ] {
        let finished = capped(&scratch, 200, &format!(r#"exec "$0" {arguments}"#));
        assert!(
            finished.status == Some(status) && finished.stderr.contains(cause),
            "{arguments}: {finished:?}"
        );
    }
}

#[test]
fn log_of_hundreds_of_megabytes_streams_with_a_bar_and_an_endless_line_is_skipped() {
    let scratch = Scratch::new();
    scratch
        .start(&js(NODE, &["--prof", "--no-logfile-per-isolate"], "shares.cjs 0.5"))
        .finish()
        .succeeded();
    let log = std::fs::read_to_string(scratch.path("v8.log")).unwrap();
    let (ticks, copies) = (log.matches("\ntick,").count(), 300_000_000 / log.len());
    std::fs::write(scratch.path("long.log"), log.repeat(copies)).unwrap();
    let on_terminal =
        r#"TERM=xterm exec script --quiet --return --command "'$0' report long.log" /dev/null"#;
    let shown = capped(&scratch, 150, on_terminal).succeeded().stdout;
    assert!(
        shown.contains(&format!("{} samples", ticks * copies)) && shown.contains(" MiB"),
        "{shown}"
    );

    let endless =
        r#"(cat v8.log; head -c 1500M /dev/zero; echo; cat v8.log) | "$0" report /dev/stdin"#;
    let finished = capped(&scratch, 1200, endless).succeeded();
    assert!(
        finished.stderr.contains("skipped: 1")
            && finished.stdout.contains(&format!("{} samples", ticks * 2)),
        "{finished:?}"
    );
}

#[test]
fn long_names_and_patterns_are_cut() {
    // Without the heap, V8 itself ends a perf map's entry at 4,096 bytes, tier and all.
    for (scratch, flags, lengths) in [
        (Scratch::new(), &[][..], 1024..=1024),
        (Scratch::without_heap(), &["--perf-basic-prof"], 4000..=4096),
    ] {
        let recording = scratch.record_workload(&js(NODE, flags, "oversized.cjs"), 0.5);
        for (kind, letter) in [("js", 'n'), ("regexp", 'p')] {
            assert_share(&recording.samples, 0.1, kind, |sample| {
                sample.frames.iter().any(|frame| {
                    frame.kind == kind
                        && lengths.contains(&frame.name.len())
                        && frame.name.chars().all(|found| found == letter)
                })
            });
        }
    }
}

#[test]
fn functions_of_an_oversized_script_have_names_but_no_lines() {
    let scratch = Scratch::new();
    let mut target = scratch.start(&js(NODE, &[], "oversized.cjs 600 script"));
    target.prints("ready");
    let record = format!(r#"exec "$0" record -p {} -d 1s -o out.v8tap"#, target.pid());
    let recording = scratch.read_after(scratch.shell(&format!("ulimit -d 100000; {record}"), &[]));
    assert_share(recording.through("inLongScript"), 0.999, "lines", |sample| {
        sample.frame("inLongScript").is_some_and(|frame| frame.line.is_none())
    });
}

#[test]
fn stack_too_large_to_copy_is_cut_only_until_its_rules_are_loaded() {
    let recording = Scratch::new().record_workload(&js(NODE, &[], "oversized.cjs 600 stack"), 2.0);
    let in_zlib = recording.through("deflate");
    assert!(!in_zlib[0].complete);
    assert_share(in_zlib.iter().copied(), 0.9, "whole", |sample| sample.complete);
    assert_share(in_zlib, 1.0, "depth", |sample| {
        sample.complete
            == (sample.js_names().into_iter().filter(|&name| name == "bulky").count() == 100)
    });
}

#[test]
fn processes_past_those_walked_in_the_kernel_have_whole_stacks() {
    let scratch = Scratch::new();
    // Each shell works until it has been sampled, and then stays.
    let crowd = r#"mkfifo never; for shell in $(seq 300); do
               (i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done; echo; read line < never) &
           done | head -300 > /dev/null; "$@"; : > never"#;
    let words =
        [vec!["sh".into(), "-c".into(), crowd.into(), "sh".into()], js(NODE, &[], "shares.cjs 1")];
    let recording = scratch.record_command(&words.concat());
    let pids: BTreeSet<_> = recording.samples.iter().map(|sample| sample.pid).collect();
    assert!(pids.len() > 256, "{} processes", pids.len());
    assert_share(recording.through("repeat"), 0.99, "whole", |sample| sample.complete);
}
