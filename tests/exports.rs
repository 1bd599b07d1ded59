//! The exports for other tools, as those tools' readers see them.

use serde_json::{Value, json};

use crate::support::{NODE, Scratch, installed, js, runtime};

const ENDINGS: [&str; 4] = ["pprof", "cpuprofile", "speedscope.json", "firefox.json"];

/// Exports `input`, checks the readers' totals against the jsonl's, and returns all that they found.
fn read_exports(scratch: &Scratch, input: &str) -> Value {
    for ending in ENDINGS {
        scratch.v8tap(&format!("export {input} -o out.{ending}")).succeeded();
        let bytes = std::fs::read(scratch.path(&format!("out.{ending}"))).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("Math.imul("), "{ending} has source");
    }
    let readers = [&runtime(NODE), "readers.mjs", &installed("packages/node_modules"), "thirty"];
    let found: Value =
        serde_json::from_str(&scratch.start(&readers).finish().succeeded().stdout).unwrap();

    let recording = scratch.read(input);
    let nanoseconds = recording.samples.iter().map(|sample| sample.weight).sum::<u64>() as f64;
    for format in ["pprof", "cpuprofile", "speedscope"] {
        let found = &found[format];
        assert_eq!(found["samples"], recording.samples.len(), "{format}");
        assert_eq!(found["through"], recording.through("thirty").len(), "{format}");
        let ratio = found["nanoseconds"].as_f64().unwrap() / nanoseconds;
        assert!((ratio - 1.0).abs() < 0.002, "{format}: {ratio}");
    }
    assert_eq!(found["firefox"]["samples"], recording.samples.len());
    assert!(found["firefox"]["functions"].to_string().contains("\"sixty /"), "{found}");
    assert!(found["firefox"]["categories"].to_string().contains("Turbofan"), "{found}");
    assert!(found["pprof"]["deepestInlining"].as_u64() >= Some(3), "{found}");
    assert_eq!(found["pprof"]["labels"], json!(["thread", "pid", "tid"]));
    found
}

#[test]
fn readers_find_the_totals_of_a_recording() {
    let scratch = Scratch::new();
    scratch.record_command(&js(NODE, &[], "inlined.cjs 2"));
    let found = read_exports(&scratch, "out.v8tap");

    let notes = scratch.start(&["readelf", "--notes", &runtime(NODE)]).finish().succeeded().stdout;
    let build_id = notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap();
    assert!(found["pprof"]["buildIds"].as_array().unwrap().contains(&build_id.into()), "{found}");
    let v8 = scratch.json("export out.v8tap --format v8-json");
    assert!(v8["scripts"].to_string().contains("Math.imul(Math.imul(hash, 31) ^ i, 17)"));
}

#[test]
fn readers_find_the_totals_of_a_log() {
    let scratch = Scratch::new();
    let flags = ["--prof", "--no-logfile-per-isolate"];
    scratch.start(&js(NODE, &flags, "inlined.cjs 2")).finish().succeeded();
    read_exports(&scratch, "v8.log");
}

#[test]
fn name_of_records_output_tells_the_format() {
    let scratch = Scratch::new();
    let command = js(NODE, &[], "shares.cjs 0.3");
    scratch.start_v8tap("record -o app.cpuprofile --", &command).finish().succeeded();
    let profile: Value =
        serde_json::from_slice(&std::fs::read(scratch.path("app.cpuprofile")).unwrap()).unwrap();
    assert!(profile["nodes"].to_string().contains(r#""functionName":"sixty""#));
    assert_eq!(scratch.files(".v8tap"), [""; 0]);

    let unclear = scratch.v8tap("export app.v8tap -o app.json");
    assert!(
        unclear.status == Some(2) && unclear.stderr.contains(".speedscope.json"),
        "{unclear:?}"
    );
}
