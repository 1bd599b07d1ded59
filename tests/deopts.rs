//! `report --view deopts` and `record --deopts`.

use serde_json::Value;

use crate::support::{NODE, Scratch, every_node, js};

const NATIVES: &str = "--allow-natives-syntax";

fn rows_of<'a>(report: &'a Value, name: &str) -> Vec<&'a Value> {
    report["deopts"].as_array().unwrap().iter().filter(|row| row["name"] == name).collect()
}

#[track_caller]
fn assert_known_deopts(report: &Value, context: &str) {
    let (costly, shaky) = (&report["deopts"][0], rows_of(report, "shaky"));
    let summary = |row: &Value| {
        format!(
            "{} {} {} {} {}",
            row["name"], row["reason"], row["line"], row["count"], row["loop"]
        )
    };
    assert_eq!(summary(costly), r#""costly" "wrong map" 10 1 false"#, "{context}: {report}");
    assert_eq!(summary(shaky[0]), r#""shaky" "wrong map" 16 4 true"#, "{context}: {report}");
    let cost = costly["cost_ns"].as_u64().unwrap() / 1_000_000;
    assert!((150..700).contains(&cost), "{context}: {cost} ms");
}

#[test]
fn record_logs_them_on_every_runtime_and_leaves_nothing_behind() {
    for runtime in every_node().chain(["deno"]) {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.path("temporary")).unwrap();
        let script = r#"TMPDIR=$PWD/temporary exec "$0" record --deopts -o out.v8tap -- "$@""#;
        let recording =
            scratch.read_after(scratch.shell(script, &js(runtime, &[NATIVES], "deopts.cjs")));
        assert!(recording.stdout.starts_with("done\n"), "{}", recording.stdout);
        assert!(recording.stdout.contains("DEOPT LOOP"), "{}", recording.stdout);
        assert_known_deopts(&scratch.report("--view deopts"), runtime);
        assert_eq!(scratch.files(".log"), [""; 0]);
        assert_eq!(scratch.path("temporary").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn finished_log_has_them() {
    let scratch = Scratch::new();
    // V8's ticks lose the caller of the builtins that Sparkplug's code calls.
    scratch
        .start(&js(NODE, &[NATIVES, "--prof", "--log-deopt", "--no-sparkplug"], "deopts.cjs"))
        .finish()
        .succeeded();
    assert_known_deopts(&scratch.json("report . --view deopts --json"), "log");
}

#[test]
fn samples_alone_show_the_fall() {
    let scratch = Scratch::new();
    scratch.record_command(&js(NODE, &[NATIVES], "deopts.cjs"));
    let report = scratch.report("--view deopts");
    let costly = &report["deopts"][0];
    assert!(costly["name"] == "costly" && costly["type"] == "sampled", "{report}");
    assert!(costly["reason"].is_null() && costly["count"] == 1, "{report}");
}

#[test]
fn command_that_is_no_runtime_is_explained() {
    let scratch = Scratch::new();
    let finished = scratch.v8tap("record --deopts -- npm start");
    assert_eq!(finished.status, Some(1));
    assert!(finished.stderr.contains("`npm` is none of them"), "{}", finished.stderr);
    assert_eq!(scratch.files(".v8tap"), [""; 0]);
}
