//! Plain perf events, for a user who may not use eBPF.

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::heap::{assert_no_wrong_generation, assert_sites};
use crate::support::{NODE, Running, Scratch, as_nobody, assert_share, runtime, v8tap_binary};

/// Starts v8tap as a root who may do anything but eBPF.
pub fn start_without_ebpf(scratch: &Scratch, arguments: &str) -> Running {
    // The bounding set is a thread's, and its children inherit it.
    let start = || {
        for capability in [CapabilitySet::BPF, CapabilitySet::SYS_ADMIN] {
            remove_capability_from_bounding_set(capability).unwrap();
        }
        scratch.start_v8tap(arguments, &[])
    };
    std::thread::scope(|scope| scope.spawn(start).join().unwrap())
}

/// A folder with node and v8tap, where `nobody` can reach them.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(runtime(NODE), scratch.path("node")).unwrap();
    std::fs::copy(v8tap_binary(), scratch.path("agent")).unwrap();
    scratch
}

/// Runs `words` as `nobody`, with the folder as `/tmp`, so that its perf maps are there too.
fn start(scratch: &Scratch, words: &str) -> Running {
    let script = format!("mount --bind . /tmp && cd /tmp && exec {}", as_nobody(words));
    scratch.shell(r#"exec unshare --mount sh -c "$1""#, &[script])
}

#[test]
fn command_gets_its_flags_and_leaves_no_files() {
    let scratch = scratch();
    let recording = scratch.read_after(start(
        &scratch,
        "./agent record -o out.v8tap -- sh -c './node shares.cjs 3; ./node wasm.cjs 0.5'",
    ));
    for words in [
        "eBPF needs CAP_BPF and CAP_PERFMON",
        "plain perf events",
        "time in the kernel is not sampled",
    ] {
        assert!(recording.stderr.contains(words), "{}", recording.stderr);
    }
    recording.assert_shares("plain");
    assert_share(recording.through("sixty"), 0.99, "plain", |sample| {
        sample.complete && sample.thread == "MainThread"
    });
    // Only a perf map names wasm.
    recording.through("wasm-function[1]");
    assert_eq!([scratch.files("v8.log"), scratch.files(".map")].concat(), [""; 0]);
}

#[test]
fn files_that_the_user_asked_for_stay() {
    let scratch = scratch();
    let recording = scratch.read_after(start(
        &scratch,
        "./agent record -o out.v8tap -- ./node --prof --perf-basic-prof shares.cjs 0.5",
    ));
    recording.through("sixty");
    assert_eq!((scratch.files("v8.log").len(), scratch.files(".map").len()), (1, 1));
}

#[test]
fn own_process_is_named_from_its_heap() {
    let scratch = scratch();
    let mut target = start(&scratch, "./node sites.mjs");
    let expected = target.prints("expect");
    target.works_for(0.2);
    let recording = scratch.read_after(start(
        &scratch,
        &format!("./agent record -o out.v8tap -d 0.5s -p {}", target.pid()),
    ));
    assert_sites(&recording, &expected, "plain");
    let doctor =
        start(&scratch, &format!("./agent doctor -p {}", target.pid())).finish().succeeded().stdout;
    assert!(
        doctor.starts_with("limited")
            && doctor.contains("sudo")
            && doctor.contains("heap can be read"),
        "{doctor}"
    );
}

#[test]
fn what_a_frames_code_does_not_confirm_is_unknown() {
    let scratch = scratch();
    let mut target = start(&scratch, "./node --expose-gc --stress-compaction generations.cjs");
    target.prints("ready");
    let recording = scratch.read_after(start(
        &scratch,
        &format!("./agent record -o out.v8tap -d 8s -p {}", target.pid()),
    ));
    let (named, unknown) = assert_no_wrong_generation(&recording.samples);
    println!("{named} frames named rightly, {unknown} unknown");
    assert!(named > 5000 && unknown > 0);
}
