//! The tests that also run in the arm64 guest, which has one node and no other tools.

use rustix::process::Signal;

use crate::support::{NO_INLINING, NODE, Recording, Scratch, assert_share, js};

#[test]
fn attaches_records_reports_and_draws() {
    let scratch = Scratch::without_heap();
    let target = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "shares.cjs"));
    let recording = scratch.read_after(scratch.attach(target.pid(), &["-d", "4s"]));
    recording.assert_shares("attached");
    assert_share(&recording.samples, 0.99, "complete", |sample| sample.complete);
    assert_share(&recording.samples, 1.0, "fields", |sample| {
        (sample.pid, sample.event.as_str(), sample.weight) == (target.pid(), "cpu", 1_003_009)
    });
    assert!(recording.samples.is_sorted_by_key(|sample| sample.time_ns));
    let sixty = recording.through("sixty")[0].frame("sixty").unwrap();
    assert_eq!((sixty.kind.as_str(), sixty.function_line), ("js", Some(8)));
    assert_eq!(sixty.file.as_deref(), scratch.path("shares.cjs").to_str());
    assert!(recording.stdout.contains("  sixty /"), "{}", recording.stdout);

    let callers = scratch.v8tap("report out.v8tap --view bottom-up").succeeded().stdout;
    assert!(callers.contains("  sixty /") && callers.contains("    repeat /"), "{callers}");
    scratch.v8tap("export out.v8tap --format flamegraph -o flame.svg").succeeded();
    assert!(std::fs::read_to_string(scratch.path("flame.svg")).unwrap().contains("<title>sixty /"));
}

#[test]
fn samples_add_up_to_the_cpu_time() {
    for timers in ["cpu", "thread"] {
        let scratch = Scratch::new();
        let target = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "shares.cjs"));
        // The target stands still while sampling starts and stops, so both cover the same time.
        target.signal(Signal::STOP);
        let recorder = scratch.attach(target.pid(), &["--timers", timers, "-F", "499"]);
        let before = target.cpu_seconds();
        target.signal(Signal::CONT);
        target.works_for(3.0);
        target.signal(Signal::STOP);
        let samples = scratch.stop(recorder).samples.len() as f64;
        let expected = (target.cpu_seconds() - before) * 499.0;
        assert!(
            (samples / expected - 1.0).abs() < 0.05,
            "{timers}: {samples} samples, not {expected}"
        );
    }
}

pub fn assert_zlib_stacks_reach_the_root(runtime: &str) {
    let flags = [&["--perf-basic-prof"], &NO_INLINING[..]].concat();
    let recording = Scratch::new().record_workload(&js(runtime, &flags, "zlib.cjs"), 1.5);
    let path = [
        "__libc_start_main",
        "node::Start",
        "compressAll",
        "ArrayPrototypeFlatMap",
        "compress",
        "deflate",
    ];
    assert_share(recording.through("deflate"), 0.99, runtime, |sample| {
        sample.complete && sample.passes_through(&path)
    });
}

#[test]
fn stacks_pass_through_js_a_builtin_js_and_zlib() {
    assert_zlib_stacks_reach_the_root(NODE);
}

#[test]
fn frameless_code_keeps_its_caller_and_gains_none() {
    for tier in ["--jitless", "--max-optimized-bytecode-size=0", "--turbofan"] {
        let flags = [&["--perf-basic-prof", tier], &NO_INLINING[..]].concat();
        for scratch in [Scratch::new(), Scratch::without_heap()] {
            assert_callers_are_exact(
                &scratch.record_workload(&js(NODE, &flags, "callers.cjs"), 1.5),
                tier,
            );
        }
    }
}

/// Checks the stacks of `callers.cjs`.
pub fn assert_callers_are_exact(recording: &Recording, context: &str) {
    recording.through("inner");
    assert_share(recording.through("repeat"), 0.995, context, |sample| {
        let names = sample.js_names();
        ["inner", "middle", "outer"]
            .ends_with(&names[..names.iter().position(|name| *name == "repeat").unwrap()])
    });
    // Only `inner` has a load that needs the generic builtin.
    let in_builtin = recording
        .samples
        .iter()
        .filter(|sample| sample.frames[0].name.starts_with("LoadIC") && sample.has("middle"));
    assert_share(in_builtin, 0.99, context, |sample| sample.frames[1].name == "inner");
}

#[test]
fn command_is_sampled_from_its_exec() {
    let scratch = Scratch::new();
    let recording = scratch.read_after(
        scratch.start_v8tap("record -o out.v8tap -F 199 --", &js(NODE, &[], "shares.cjs 2")),
    );
    recording.through("sixty");
    assert!(
        recording
            .samples
            .iter()
            .any(|sample| sample.has("node::Start") && !sample.has("node::LoadEnvironment"))
    );
    assert_share(&recording.samples, 0.97, "complete", |sample| sample.complete);
}

#[test]
fn every_frame_is_right_without_flags() {
    let scratch = Scratch::new();
    let mut target = scratch.start(&js(NODE, &[], "sites.mjs"));
    let expected = target.prints("expect");
    target.works_for(0.5);
    crate::heap::assert_sites(&scratch.record(&target, 0.5), &expected, NODE);
}

#[test]
fn regexps_and_wasm_are_in_the_stack_without_flags() {
    crate::heap::assert_regexps_and_wasm(NODE);
}

#[test]
fn plain_perf_events_walk_the_same_stacks() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "zlib.cjs"));
    let recorder = crate::without_root::start_without_ebpf(
        &scratch,
        &format!("record -o out.v8tap -F 199 -d 3s -p {}", target.pid()),
    );
    let recording = scratch.read_after(recorder);
    assert!(recording.stderr.contains("plain perf events"), "{}", recording.stderr);
    assert_share(recording.through("deflate"), 0.9, "plain", |sample| {
        sample.complete
            && sample.passes_through(&["node::Start", "compressAll", "compress", "deflate"])
    });
}

#[test]
fn planted_stalls_are_found() {
    crate::stalls::assert_planted_stalls(
        NODE,
        if cfg!(target_arch = "aarch64") { 2000 } else { 400 },
    );
}

#[test]
fn instructions_add_up_to_the_function() {
    let scratch = Scratch::new();
    scratch.record_workload(&js(NODE, &[], "service.cjs"), 2.0);
    let instructions = crate::annotate::assert_adds_up(&scratch, "divide");
    assert!(
        instructions
            .iter()
            .any(|instruction| instruction["text"].as_str().unwrap().contains("div"))
    );
}
