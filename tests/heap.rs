//! JS named from V8's heap, in processes that were started without flags.

use serde_json::{Value, json};

use crate::support::{NODE, Recording, Sample, Scratch, assert_share, every_node, js};

/// Checks every frame of `sites.mjs` against what it printed.
pub fn assert_sites(recording: &Recording, expected: &str, context: &str) {
    let mut expected: Vec<Value> = serde_json::from_str(expected).unwrap();
    // The leaf has moved on from asking for the stack to the call beside it.
    expected[0]["column"] = 25.into();
    let samples = recording.through("enteredInItsLoop");
    for sample in &samples {
        let js = sample
            .frames
            .iter()
            .filter(|frame| frame.kind == "js")
            .skip_while(|frame| frame.name != "leaf");
        let found = js.take(expected.len()).map(|frame| {
            json!({"name": frame.name, "tier": frame.tier, "inlined": frame.inlined, "file": frame.file, "line": frame.line, "column": frame.column})
        });
        assert_eq!(found.collect::<Vec<_>>(), expected, "wrong name: {context}");
        assert!(sample.complete && !sample.has("<unknown>"), "{context}: {sample:?}");
    }
    assert_share(samples, 0.95, context, |sample| {
        let frame = sample.frame("enteredInItsLoop").unwrap();
        matches!(frame.tier.as_deref(), Some("maglev" | "turbofan"))
            && (frame.function_line, frame.line) == (Some(40), Some(41))
    });
}

#[test]
fn every_frame_is_right_on_every_node() {
    for runtime in every_node() {
        let scratch = Scratch::new();
        let mut target = scratch.start(&js(runtime, &[], "sites.mjs"));
        let expected = target.prints("expect");
        target.works_for(0.2);
        let recording = scratch.record(&target, 0.3);
        assert_sites(&recording, &expected, runtime);
        assert!(!recording.stderr.contains("restart"), "{}", recording.stderr);
    }
}

pub fn assert_regexps_and_wasm(runtime: &str) {
    let recording = Scratch::new().record_workload(&js(runtime, &[], "wasm.cjs"), 1.0);
    assert_share(recording.through("search"), 0.9, runtime, |sample| {
        sample.frame("(?:a|b)+,é").is_some_and(|frame| frame.kind == "regexp")
    });
    assert_share(recording.through("calledBack"), 0.99, runtime, |sample| {
        sample.complete && sample.passes_through(&["callWasm", "<wasm>", "calledBack"])
    });
    assert_share(recording.through("callWasm"), 0.98, runtime, |sample| {
        sample.has("<wasm>") && !sample.has("<unknown>")
    });
}

#[test]
fn regexps_and_wasm_are_in_the_stack_on_every_node() {
    every_node().for_each(assert_regexps_and_wasm);
}

#[test]
fn wasm_is_named_where_a_perf_map_names_it() {
    let recording =
        Scratch::new().record_workload(&js(NODE, &["--perf-basic-prof"], "wasm.cjs"), 0.5);
    assert_eq!(
        recording.through("wasm-function[1]")[0].frame("wasm-function[1]").unwrap().kind,
        "wasm"
    );
}

#[test]
fn interpreted_functions_have_their_live_line() {
    for flag in ["--jitless", "--interpreted-frames-native-stack"] {
        let recording = Scratch::new().record_workload(
            &js(
                NODE,
                &[flag, "--max-lazy", "--no-opt", "--no-maglev", "--no-sparkplug"],
                "interpreted.cjs",
            ),
            0.5,
        );
        assert_share(recording.through("spin"), 0.99, flag, |sample| {
            let line = |name| sample.frame(name).and_then(|frame| frame.line);
            sample.passes_through(&["first", "second", "ArrayMap", "third", "spin"])
                && ["first", "second", "third", "spin"].map(line) == [15, 11, 7, 28].map(Some)
        });
    }
}

#[test]
fn inlined_callers_get_their_shares_of_the_thread() {
    for runtime in every_node() {
        let scratch = Scratch::new();
        let target = scratch.start_workload(&js(runtime, &[], "inlined.cjs"));
        let recording = scratch.record(&target, 3.0);
        let on_main =
            recording.samples.iter().filter(|sample| sample.tid == target.pid()).count() as f64;
        for (name, expected) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
            let samples = recording.through(name);
            let share = samples.len() as f64 * 100.0 / on_main;
            assert!((share - expected).abs() <= 3.0, "{runtime}: {name} has {share}%");
            assert_share(samples, 0.9, runtime, |sample| sample.frame(name).unwrap().inlined);
        }
    }
}

/// Checks the frames of `generations.cjs`, and returns how many had names, and how many had none.
pub fn assert_no_wrong_generation(samples: &[Sample]) -> (usize, usize) {
    let (mut named, mut unknown) = (0, 0);
    for sample in samples {
        let frames: Vec<_> = sample
            .frames
            .iter()
            .filter(|frame| matches!(frame.kind.as_str(), "js" | "unknown"))
            .collect();
        let numbers = |name: &str| {
            name.strip_prefix('f')?
                .split_once('_')
                .and_then(|(n, k)| n.parse::<u32>().ok().zip(k.parse::<u32>().ok()))
        };
        let generation = frames.iter().find_map(|frame| numbers(&frame.name)).map(|(n, _)| n);
        for pair in frames.windows(2) {
            unknown += usize::from(pair[0].kind == "unknown");
            let Some((n, k)) = numbers(&pair[0].name) else { continue };
            let (frame, caller) = (pair[0], pair[1]);
            let called_rightly = match numbers(&caller.name) {
                // A frame whose place is not known cannot show what is inlined in it.
                Some(found) => {
                    found == (n, k.wrapping_sub(1))
                        || caller.line.is_none() && found.0 == n && found.1 < k
                }
                None => {
                    caller.kind == "unknown"
                        || caller.name == "generate" && (k == 0 || caller.line.is_none())
                }
            };
            let placed_rightly = frame.file == Some(format!("generation{n}.js"))
                && frame.function_line == Some(k + 1)
                && frame.line.is_none_or(|line| line == k + 1);
            assert!(
                called_rightly && placed_rightly && generation == Some(n),
                "wrong name: {frame:?} in {sample:?}"
            );
            named += 1;
        }
    }
    (named, unknown)
}

#[test]
fn no_name_is_wrong_while_the_collector_moves_everything() {
    for runtime in every_node() {
        let scratch = Scratch::new();
        let words = js(runtime, &["--expose-gc", "--stress-compaction"], "generations.cjs");
        let target = scratch.start_workload(&[vec!["taskset".into(), "1".into()], words].concat());
        let enough = if runtime == NODE { 100_000 } else { 10_000 };
        let (mut named, mut unknown) = (0, 0);
        for _ in 0..40 {
            let recorder = scratch.shell(
                &format!(
                    r#"exec taskset 2 "$0" record -o out.v8tap -F 2000 -d 2s -p {}"#,
                    target.pid()
                ),
                &[],
            );
            let counts = assert_no_wrong_generation(&scratch.read_after(recorder).samples);
            (named, unknown) = (named + counts.0, unknown + counts.1);
            if named >= enough {
                break;
            }
        }
        println!("{runtime}: {named} frames named rightly, {unknown} unknown");
        assert!(named >= enough, "{runtime}: {named} named, {unknown} unknown");
    }
}

#[test]
fn lines_view_has_the_source_unless_it_is_left_out() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "interpreted.cjs"));
    let source = "for (let i = 0; i < turns; i++) hash = (Math.imul(hash, 31) + i) & 0xffff;";
    scratch.record(&target, 0.3);
    let hottest = &scratch.report("--view lines")["rows"][0];
    assert_eq!(
        [&hottest["name"], &hottest["line"], &hottest["text"]],
        [&json!("spin"), &json!(28), &json!(source)]
    );
    let text = scratch.v8tap("report out.v8tap --view lines").succeeded().stdout;
    assert!(text.contains("common.cjs:28 in spin") && text.contains(source), "{text}");

    scratch.read_after(scratch.attach(target.pid(), &["--no-source", "-d", "0.3s"]));
    let rows = scratch.report("--view lines")["rows"].take();
    assert_eq!(rows[0]["line"], 28);
    assert!(rows.as_array().unwrap().iter().all(|row| row.get("text").is_none()));
}

#[test]
fn attaching_to_a_million_functions_never_blocks_the_target() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "million.cjs"));
    target.works_for(0.5);
    let blocks = || {
        procfs::process::Process::new(target.pid() as i32)
            .unwrap()
            .status()
            .unwrap()
            .voluntary_ctxt_switches
    };
    let before = blocks();
    let recording = scratch.record(&target, 0.5);
    assert_eq!(blocks(), before);
    assert_share(recording.through("serve"), 0.99, "million", |sample| sample.complete);
}

#[test]
fn memory_stays_flat_while_functions_come_and_go() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "throwaway.cjs"));
    let recorder = scratch.attach(target.pid(), &["-F", "5000"]);
    let peak = || {
        procfs::process::Process::new(recorder.pid() as i32)
            .unwrap()
            .status()
            .unwrap()
            .vmhwm
            .unwrap()
    };
    target.works_for(12.0);
    let early = peak();
    target.works_for(18.0);
    let late = peak();
    recorder.signal(rustix::process::Signal::INT);
    recorder.finish().succeeded();
    let functions = scratch.report("--view flat")["rows"].as_array().unwrap().len();
    assert!(
        functions > 200_000 && late < early * 13 / 10,
        "{early} KiB, then {late} KiB, for {functions} functions"
    );
}
