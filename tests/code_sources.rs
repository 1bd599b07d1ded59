//! The perf map and the jitdump.

use std::io::Write;

use crate::every_machine::assert_callers_are_exact;
use crate::support::{
    NO_INLINING, NODE, Recording, Scratch, assert_share, every_node, js, runtime,
};

fn every_runtime() -> impl Iterator<Item = &'static str> {
    every_node().chain(["deno"])
}

fn record(runtime: &str, flags: &[&str], script: &str, seconds: f64) -> Recording {
    Scratch::without_heap().record_workload(&js(runtime, flags, script), seconds)
}

#[test]
fn perf_map_names_every_runtime() {
    for runtime in every_runtime() {
        let recording = record(runtime, &["--perf-basic-prof"], "shares.cjs", 2.0);
        recording.assert_shares(runtime);
        assert_share(&recording.samples, 0.99, runtime, |sample| sample.complete);
        assert_share(recording.through("thirty"), 1.0, runtime, |sample| {
            let frame = sample.frame("thirty").unwrap();
            frame.function_line == Some(13) && frame.file.as_ref().unwrap().ends_with("shares.cjs")
        });
    }
}

/// The process is warm, so its hottest code is still in its stdio buffer.
#[test]
fn jitdump_names_every_runtime_with_lines() {
    for runtime in every_runtime() {
        let recording = record(runtime, &["--perf-prof", "--always-sparkplug"], "shares.cjs", 2.0);
        recording.assert_shares(runtime);
        let samples = recording.through("thirty");
        let line = |sample: &crate::support::Sample| sample.frame("thirty").unwrap().line;
        assert_share(samples.iter().copied(), 0.6, runtime, |sample| line(sample) == Some(15));
        assert_share(samples, 1.0, runtime, |sample| {
            line(sample).is_none_or(|line| (13..=16).contains(&line))
        });
    }
}

#[test]
fn interpreted_frames_are_named_on_every_runtime() {
    for runtime in every_runtime() {
        let flags = ["--perf-basic-prof", "--no-opt", "--no-sparkplug", "--no-maglev"];
        let recording = record(runtime, &flags, "interpreted.cjs", 0.5);
        assert_share(recording.through("third"), 0.97, runtime, |sample| {
            let interpreted =
                |name| sample.frame(name).unwrap().tier.as_deref() == Some("ignition");
            sample.complete
                && sample.passes_through(&["first", "second", "ArrayMap", "third", "spin"])
                && ["first", "second", "third", "spin"].into_iter().all(interpreted)
        });
    }
}

#[test]
fn frameless_code_keeps_its_caller_on_every_runtime() {
    for runtime in every_runtime() {
        let flags = [&["--perf-basic-prof"], &NO_INLINING[..]].concat();
        assert_callers_are_exact(&record(runtime, &flags, "callers.cjs", 1.0), runtime);
    }
}

#[test]
fn builtins_are_named_where_the_map_has_only_functions() {
    let recording =
        record(NODE, &["--perf-basic-prof-only-functions", "--jitless"], "interpreted.cjs", 0.5);
    assert_share(recording.through("third"), 0.99, "only functions", |sample| {
        sample.passes_through(&["second", "ArrayMap", "third"])
    });
}

#[test]
fn odd_names_arrive_whole() {
    for source in ["--perf-basic-prof", "--perf-prof"] {
        let scratch = Scratch::without_heap();
        let flags = [&[source, "--always-sparkplug"], &NO_INLINING[..]].concat();
        let recording = scratch.record_workload(&js(NODE, &flags, "names.cjs"), 1.5);
        for name in ["a,b;c\nd", "имя 名前", "<script>&\u{1b}[31m"] {
            recording.through(name);
        }
        assert_eq!(recording.through("(?:a|b)+,é")[0].frame("(?:a|b)+,é").unwrap().kind, "regexp");
        assert_eq!(scratch.report("--view summary")["damaged_records"], 0);
    }
}

/// Checks the stacks of `churn.cjs`, and returns how many had both of a pair named.
pub fn assert_no_wrong_pair(recording: &Recording) -> usize {
    let mut pairs = 0;
    for names in recording.samples.iter().map(|sample| sample.js_names()) {
        for (index, name) in names.iter().enumerate() {
            let caller = names.get(index + 1).copied().unwrap_or("<unknown>");
            if let Some(number) = name.strip_prefix("inner") {
                assert!(
                    caller == "<unknown>" || caller.strip_prefix("outer") == Some(number),
                    "wrong name: {names:?}"
                );
                pairs += usize::from(caller != "<unknown>");
            } else if name.starts_with("outer") {
                assert!(["generate", "<unknown>"].contains(&caller), "wrong name: {names:?}");
            }
        }
    }
    pairs
}

#[test]
fn reused_address_never_gets_its_old_name() {
    for source in ["--perf-basic-prof", "--perf-prof"] {
        let flags = [&[source, "--expose-gc", "--no-compact"], &NO_INLINING[..]].concat();
        assert!(assert_no_wrong_pair(&record(NODE, &flags, "churn.cjs", 4.0)) > 20, "{source}");
    }
}

#[test]
fn damaged_line_is_skipped_and_counted() {
    let scratch = Scratch::without_heap();
    let target = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "shares.cjs"));
    let map = format!("/tmp/perf-{}.map", target.pid());
    // This overwrites the first line's address.
    std::fs::OpenOptions::new().write(true).open(map).unwrap().write_all(b"\xff?\n!").unwrap();
    let recording = scratch.record(&target, 0.5);
    recording.through("sixty");
    assert_eq!(scratch.report("--view summary")["damaged_records"], 2);
    assert!(recording.stdout.contains("2 damaged records"));
}

#[test]
fn map_in_another_folder_is_found() {
    record(NODE, &["--perf-basic-prof", "--perf-basic-prof-path=."], "shares.cjs", 0.5)
        .through("sixty");
}

#[test]
fn map_of_an_earlier_process_is_not_used() {
    let scratch = Scratch::without_heap();
    let stale = "i=0; while [ $i -lt 2048 ]; do printf '%x 10000000 JS:*stale /a.js:1:1\\n' $((0x7f8000000000 + i * 0x10000000)); i=$((i + 1)); done \
                 > /tmp/perf-$$.map; exec setarch -R \"$@\"";
    let mut target = scratch.shell(stale, &js("deno", &[], "shares.cjs"));
    target.prints("ready");
    let recording = scratch.record(&target, 0.5);
    recording.through("<unknown>");
    assert!(!recording.samples.iter().any(|sample| sample.has("stale")));
}

#[test]
fn embedder_without_a_source_gives_native_stacks_and_the_flag() {
    let scratch = Scratch::without_heap();
    std::fs::copy(runtime("deno"), scratch.path("service")).unwrap();
    let mut words = js("deno", &[], "shares.cjs");
    words[0] = "./service".into();
    let recording = scratch.record_workload(&words, 0.5);
    assert!(
        recording.stderr.contains("restart it with --v8-flags=--perf-basic-prof"),
        "{}",
        recording.stderr
    );
    assert_share(recording.through("<unknown>"), 0.99, "root", |sample| {
        sample.complete && sample.has("__libc_start_main")
    });
}
