//! A V8 with pointer compression, as d8 has: a renderer, which Chromium forks from its zygote.

use crate::support::{Recording, Scratch, assert_share};

fn record(flags: &str) -> Recording {
    let scratch = Scratch::new();
    let (home, page) = (scratch.path("home"), scratch.path("page.html"));
    // Without a network, it calls nobody.
    let words = [
        "env".into(),
        format!("HOME={}", home.display()),
        "unshare".into(),
        "--net".into(),
        "chromium".into(),
        "--headless".into(),
        "--no-sandbox".into(),
        "--disable-gpu".into(),
        format!("--js-flags={flags}"),
        "--dump-dom".into(),
        page.display().to_string(),
    ];
    scratch.record_command(&words)
}

#[test]
fn log_names_optimized_and_inlined_code() {
    let recording = record("--log-code");
    recording.assert_shares("log");
    assert_share(recording.through("sixty"), 0.9, "log", |sample| {
        sample.passes_through(&["all", "sixty", "mix"])
            && sample.frame("mix").unwrap().line == Some(5)
    });
}

#[test]
fn log_and_perf_map_name_interpreted_code() {
    for source in ["--log-code", "--perf-basic-prof"] {
        let recording = record(&format!("{source} --no-opt --no-sparkplug --no-maglev"));
        recording.assert_shares(source);
        assert_share(recording.through("sixty"), 0.95, source, |sample| {
            sample.complete && sample.passes_through(&["all", "sixty", "mix"])
        });
    }
}
