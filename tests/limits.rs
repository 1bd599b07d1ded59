//! Input at and past the limits of the manual, under a cap on memory and CPU time.

use crate::support::{Finished, NODE, Scratch, js};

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
