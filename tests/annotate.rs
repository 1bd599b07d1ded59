//! Source beside machine code, and events other than CPU time.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{NO_INLINING, NODE, OFFICIAL_NODES, Scratch, assert_share, js};

/// The line of the division in `service.cjs`.
const DIVISION_LINE: u32 = 13;

fn versions(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    scratch.json(&format!("annotate {arguments} --json"))["code"].as_array().unwrap().clone()
}

fn instructions(version: &Value) -> &[Value] {
    version["instructions"].as_array().unwrap()
}

/// Checks that the instructions of `function` have all of its own samples, and returns them.
pub fn assert_adds_up(scratch: &Scratch, function: &str) -> Vec<Value> {
    let all: Vec<_> = versions(scratch, &format!("out.v8tap {function}"))
        .iter()
        .flat_map(instructions)
        .cloned()
        .collect();
    let flat = scratch.report("--view flat");
    let row = flat["rows"].as_array().unwrap().iter().find(|row| row["name"] == function).unwrap();
    assert_eq!(
        row["self"],
        all.iter().map(|it| it["counts"]["cpu"].as_u64().unwrap()).sum::<u64>()
    );
    all
}

#[test]
fn slow_instruction_and_its_line_come_out_on_top() {
    for runtime in OFFICIAL_NODES {
        let scratch = Scratch::new();
        scratch.record_workload(&js(runtime, &[], "service.cjs"), 0.7);
        let all = assert_adds_up(&scratch, "divide");
        let hottest = all.iter().max_by_key(|it| it["counts"]["cpu"].as_u64()).unwrap();
        assert!(
            hottest["text"].as_str().unwrap().contains("div")
                && hottest["line"] == DIVISION_LINE
                && hottest["heat"] == 3,
            "{runtime}: {hottest}"
        );
        let text = scratch.v8tap("annotate out.v8tap divide").succeeded().stdout;
        assert!(text.contains("a secret comment") && text.contains("B1:"), "{text}");
    }
}

#[test]
fn instructions_are_those_that_v8_prints_and_its_dump_can_be_joined_or_read_alone() {
    for runtime in ["node-18", NODE, "node-26"] {
        let scratch = Scratch::new();
        let command = js(
            runtime,
            &[&["--print-opt-code", "--no-compact"], &NO_INLINING[..]].concat(),
            "service.cjs 1.5",
        );
        scratch.read_after(
            scratch.shell(r#"exec "$0" record -o out.v8tap -- "$@" >dump.txt"#, &command),
        );
        let recorded = versions(&scratch, "out.v8tap divide").remove(0);
        let at_its_address = |arguments| {
            versions(&scratch, arguments)
                .into_iter()
                // V8 gives the address of code that it has collected to other code.
                .find(|it| {
                    (&it["address"], &it["size"]) == (&recorded["address"], &recorded["size"])
                })
                .unwrap()
        };
        let (alone, joined) =
            (at_its_address("dump.txt divide"), at_its_address("out.v8tap divide --code dump.txt"));
        let addresses = |version| {
            instructions(version).iter().map(|it| it["address"].as_u64()).collect::<BTreeSet<_>>()
        };
        assert_eq!(addresses(&recorded), addresses(&alone), "{runtime}");
        assert_eq!((&joined["samples"], &alone["tier"]), (&recorded["samples"], &recorded["tier"]));
        let division = |version| {
            instructions(version)
                .iter()
                .rfind(|it| it["text"].as_str().unwrap().contains("div"))
                .unwrap()["line"]
                .clone()
        };
        assert_eq!(
            (division(&joined), division(&alone)),
            (DIVISION_LINE.into(), 4.into()),
            "{runtime}"
        );
        let named: Vec<_> = instructions(&recorded)
            .iter()
            .zip(instructions(&alone))
            .filter(|(ours, _)| {
                ours["target_name"].as_str().is_some_and(|name| name.starts_with("CEntry"))
            })
            .collect();
        assert!(
            !named.is_empty()
                && named.iter().all(|(ours, theirs)| theirs["text"]
                    .as_str()
                    .unwrap()
                    .contains(ours["target_name"].as_str().unwrap())),
            "{runtime}: {named:?}"
        );
    }
}

#[test]
fn inlined_native_and_jitdump_code_is_annotated_and_a_shared_name_is_refused() {
    let scratch = Scratch::new();
    scratch.record_workload(&js(NODE, &[], "inlined.cjs"), 1.0);
    assert_adds_up(&scratch, "mix");
    assert!(
        assert_adds_up(&scratch, "sixty")
            .iter()
            .any(|it| it["inlined"][0] == "mix" && it["inlined_counts"]["cpu"].as_u64() > Some(0))
    );
    assert!(versions(&scratch, "out.v8tap mix")[0]["inlined_in"]["name"].is_string());

    scratch.record_workload(&js(NODE, &[], "zlib.cjs"), 1.0);
    let flat = scratch.report("--view flat");
    let native =
        flat["rows"].as_array().unwrap().iter().find(|row| row["kind"] == "native").unwrap();
    assert!(
        assert_adds_up(&scratch, native["name"].as_str().unwrap())
            .iter()
            .any(|it| it["text"].as_str().unwrap().starts_with("ret"))
    );

    let twins = "for (const f of [function twin() { let h = 0; while (h < 6e8) h++; },\n function twin() { let h = 0; while (h < 6e8) h++; }]) f()";
    scratch.record_command(&[crate::support::runtime(NODE), "-e".into(), twins.into()]);
    let refused = scratch.v8tap("annotate out.v8tap twin");
    assert!(refused.status == Some(1) && refused.stderr.contains("twin [eval]:2"), "{refused:?}");
    scratch.start_v8tap("annotate out.v8tap", &["twin [eval]:2".into()]).finish().succeeded();

    let scratch = Scratch::without_heap();
    scratch.record_workload(
        &js(NODE, &[&["--perf-prof"], &NO_INLINING[..]].concat(), "service.cjs"),
        0.7,
    );
    assert!(
        assert_adds_up(&scratch, "divide")
            .iter()
            .any(|it| it["text"].as_str().unwrap().contains("div"))
    );
}

#[test]
fn events_are_kept_apart() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let faults =
        || procfs::process::Process::new(target.pid() as i32).unwrap().stat().unwrap().minflt;
    let recorder = scratch.attach(target.pid(), &["-e", "cpu", "-e", "page-faults/1"]);
    let before = faults();
    target.works_for(1.5);
    let (expected, recording) = (faults() - before, scratch.stop(recorder));
    let sampled: Vec<_> =
        recording.samples.iter().filter(|sample| sample.event == "page-faults").collect();
    let lost = scratch.report("--view flat")["lost"].as_f64().unwrap();
    assert!(
        ((sampled.len() as f64 + lost) / expected as f64 - 1.0).abs() < 0.25,
        "{} and {lost}, not {expected}",
        sampled.len()
    );
    assert_eq!(scratch.report("--view flat --event page-faults")["samples"], sampled.len());
    assert_eq!(scratch.report("--view flat")["samples"], recording.samples.len() - sampled.len());
    assert_share(sampled, 0.1, "faults", |sample| sample.has("touch"));
    assert!(
        scratch
            .v8tap("report out.v8tap --event cycles")
            .stderr
            .contains("no sample of `cycles`, only of")
    );
    assert_eq!(scratch.v8tap("record -e cyles -- true").status, Some(2));

    // Hardware counters differ from machine to machine.
    let cycles =
        scratch.v8tap(&format!("record -o out.v8tap -e cycles -d 0.5s -p {}", target.pid()));
    let expected = if cycles.status == Some(0) {
        "samples of cycles"
    } else {
        "this machine cannot sample cycles"
    };
    assert!((cycles.stdout + &cycles.stderr).contains(expected));
}
