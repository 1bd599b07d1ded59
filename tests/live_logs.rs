//! The log of a running process, as its only source of names.

use rustix::process::Signal;

use crate::code_sources::assert_no_wrong_pair;
use crate::support::{NO_INLINING, NODE, Scratch, assert_share, js};

#[test]
fn log_gives_lines_and_inlined_frames() {
    for runtime in [NODE, "deno"] {
        let scratch = Scratch::without_heap();
        let recording = scratch.record_workload(&js(runtime, &["--log-code"], "inlined.cjs"), 4.0);
        recording.assert_shares(runtime);
        assert!(recording.stderr.contains("named from its log"), "{}", recording.stderr);
        assert_share(recording.through("sixty"), 0.9, runtime, |sample| {
            sample.frame("mix").is_some_and(|mix| mix.inlined && mix.line == Some(7))
        });
    }
}

#[test]
fn code_that_moves_keeps_its_name() {
    for runtime in [NODE, "deno"] {
        let moving =
            ["--log-code", "--expose-gc", "--compact-on-every-full-gc", "--no-logfile-per-isolate"];
        let (scratch, flags) = (Scratch::without_heap(), [&moving[..], &NO_INLINING].concat());
        let recording = scratch.record_workload(&js(runtime, &flags, "churn.cjs"), 4.0);
        let pairs = assert_no_wrong_pair(&recording);
        assert!(pairs > 20, "{runtime}: {pairs}");
        let log = std::fs::read(scratch.path("v8.log")).unwrap();
        assert!(String::from_utf8_lossy(&log).matches("\ncode-move,").count() > 100);
    }
}

#[test]
fn later_workers_log_is_found() {
    let scratch = Scratch::without_heap();
    let mut target = scratch.start(&js(NODE, &["--log-code"], "workers.cjs"));
    target.prints("started early");
    let recorder = scratch.attach(target.pid(), &[]);
    target.works_for(0.3);
    target.signal(Signal::USR2);
    target.prints("started late");
    target.works_for(1.5);
    let recording = scratch.stop(recorder);
    assert_ne!(recording.through("earlyWork")[0].tid, recording.through("lateWork")[0].tid);
}
