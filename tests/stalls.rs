//! Stalls of the event loop, and time off the CPU.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{NODE, OFFICIAL_NODES, Scratch, assert_share, js};

const POLL_MILLISECONDS: f64 = 50.0;

fn has_frame(stall: &Value, name: &str) -> bool {
    stall["frames"].as_array().unwrap().iter().any(|frame| frame["name"] == name)
}

/// Checks the stalls of `stalls.cjs`, each of about `milliseconds`.
pub fn assert_planted_stalls(runtime: &str, milliseconds: u32) -> Scratch {
    let scratch = Scratch::new();
    let mut target =
        scratch.start_workload(&js(runtime, &[], &format!("stalls.cjs {milliseconds}")));
    // At this threshold, a machine that is busy with other things makes no stall of its own.
    let recorder = scratch.attach(
        target.pid(),
        &["-F", "199", "--stall-threshold", &format!("{}ms", milliseconds * 3 / 4)],
    );
    target.signal(Signal::USR2);
    let planted = [
        ("busyLoop", None),
        ("microtasks", None),
        ("backtracking", None),
        ("child", Some("epoll_pwait")),
        ("waiting", Some("futex")),
        ("reading", Some("read")),
        ("inWorker", Some("futex")),
    ]
    .map(|(name, call)| {
        (name, call, target.prints(&format!("stall {name}")).parse::<f64>().unwrap())
    });
    target.prints("done");
    scratch.stop(recorder);

    let report = scratch.report("--view stalls");
    let mut stalls = report["stalls"].as_array().unwrap().clone();
    stalls.sort_by_key(|stall| stall["time_ns"].as_i64());
    let text = scratch.v8tap("report out.v8tap --view stalls").succeeded().stdout;
    // Only starting the worker can make another.
    let others =
        stalls.iter().filter(|stall| planted.iter().all(|(name, ..)| !has_frame(stall, name)));
    assert!(
        others.count() <= 2 && stalls.first().is_some_and(|first| has_frame(first, "busyLoop")),
        "{runtime}\n{text}"
    );
    for (name, call, took) in planted {
        let stall = stalls
            .iter()
            .find(|stall| has_frame(stall, name))
            .unwrap_or_else(|| panic!("{runtime} {name}\n{text}"));
        let number = |key: &str| stall[key].as_f64().unwrap();
        let expected =
            (Some(if call.is_some() { "blocked" } else { "running" }), call, name != "inWorker");
        assert_eq!(
            (stall["state"].as_str(), stall["syscall"].as_str(), stall["tid"] == stall["pid"]),
            expected,
            "{runtime} {name}\n{text}"
        );
        assert!(
            (number("duration_ms") - took).abs() <= (took / 10.0).max(POLL_MILLISECONDS),
            "{runtime} {name} took {took}\n{text}"
        );
        assert!(
            number(if call.is_some() { "blocked_ms" } else { "js_ms" }) > took / 2.0,
            "{runtime} {name}\n{text}"
        );
    }
    scratch
}

#[test]
fn planted_stalls_are_found_on_every_node_that_counts_its_turns() {
    for runtime in &OFFICIAL_NODES[1..] {
        assert_planted_stalls(runtime, 400);
    }
    let scratch = assert_planted_stalls("conda-node", 400);
    assert!(scratch.v8tap("report out.v8tap").stdout.contains("Worst stall"));
    let firefox = scratch.v8tap("export out.v8tap --format firefox").succeeded().stdout;
    assert!(firefox.contains("Event loop stall") && firefox.contains("blocked in read: reading"));
}

#[test]
fn hung_process_says_where_it_hangs() {
    let scratch = Scratch::new();
    let script = "setImmediate(function hang() { console.log('ready'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); })";
    let target =
        scratch.start_workload(&[crate::support::runtime(NODE), "-e".into(), script.into()]);
    let recording = scratch.read_after(scratch.attach(target.pid(), &["-d", "1.5s"]));
    assert!(recording.stdout.contains("blocked in futex: hang"), "{}", recording.stdout);
    let report = scratch.report("--view stalls");
    let [stall] = &report["stalls"].as_array().unwrap()[..] else { panic!("{report}") };
    assert!(
        stall["began_earlier"] == true
            && stall["ended"] == false
            && stall["duration_ms"].as_f64() > Some(1200.0),
        "{stall}"
    );
}

#[test]
fn start_up_is_no_stall_and_a_loop_that_cannot_be_read_is_named() {
    for (runtime, readable) in [(NODE, true), ("node-18", false), ("deno", false)] {
        let scratch = Scratch::new();
        let recording = scratch.record_command(&js(runtime, &[], "shares.cjs 0.6"));
        assert_eq!(
            recording.stderr.contains("its event loop cannot be read"),
            !readable,
            "{}",
            recording.stderr
        );
        assert_eq!(scratch.report("--view stalls")["stalls"], serde_json::json!([]));
    }
}

#[test]
fn time_on_and_off_the_cpu_adds_up_and_idling_is_told_from_waiting() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let (recorder, start) = (scratch.attach(target.pid(), &["--off-cpu"]), Instant::now());
    target.works_for(2.5);
    let (wall, shown) = (start.elapsed().as_nanos() as f64, scratch.stop(recorder));
    let all = scratch.read("out.v8tap --idle");
    let threads: std::collections::BTreeSet<_> =
        all.samples.iter().map(|sample| sample.tid).collect();
    assert!(threads.len() > 5);
    for tid in threads {
        let total: u64 =
            all.samples.iter().filter(|sample| sample.tid == tid).map(|sample| sample.weight).sum();
        assert!((total as f64 / wall - 1.0).abs() < 0.05, "thread {tid} has {total} of {wall}");
    }
    let off_cpu = || shown.samples.iter().filter(|sample| sample.event == "off-cpu");
    let waited: u64 = off_cpu()
        .filter(|sample| sample.passes_through(&["turn", "wait"]))
        .map(|sample| sample.weight)
        .sum();
    assert!((0.05..0.3).contains(&(waited as f64 / wall)), "{waited} of {wall}");
    assert_share(off_cpu(), 0.99, "not idle", |sample| !sample.has("epoll_pwait"));
    assert!(
        all.samples.iter().any(|sample| sample.event == "off-cpu" && sample.has("uv__io_poll"))
    );

    let on_cpu = shown.samples.iter().filter(|sample| sample.event == "cpu").count();
    assert_eq!(scratch.report("--view flat")["samples"], on_cpu);
    assert_eq!(
        scratch.report("--view flat --event off-cpu")["samples"],
        off_cpu().map(|sample| sample.weight / 1_000_000).sum::<u64>()
    );
}
