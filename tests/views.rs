//! Reports, exports and filters, each checked against the samples that `jsonl` lists.

use serde_json::Value;

use crate::support::{NODE, Recording, Scratch, js};

fn record(script: &str) -> (Scratch, Recording) {
    let scratch = Scratch::new();
    let recording = scratch.record_workload(&js(NODE, &[], script), 1.0);
    (scratch, recording)
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> usize {
    rows.into_iter().map(|row| row[field].as_u64().unwrap() as usize).sum()
}

#[test]
fn views_agree_with_the_samples() {
    let (scratch, recording) = record("zlib.cjs");
    let (samples, in_compress) = (recording.samples.len(), recording.through("compress").len());

    let flat = scratch.report("--view flat");
    assert_eq!(
        (sum([&flat], "samples"), sum([&flat], "lost"), sum(rows(&flat), "self")),
        (samples, 0, samples)
    );
    let compress: Vec<_> = rows(&flat).iter().filter(|row| row["name"] == "compress").collect();
    assert_eq!((compress.len(), sum(compress.clone(), "total")), (1, in_compress));
    assert_eq!((&compress[0]["kind"], &compress[0]["function_line"]), (&"js".into(), &9.into()));

    for view in ["top-down", "bottom-up"] {
        let roots = |options: &str| -> Vec<Value> {
            rows(&scratch.report(&format!("--view {view}{options}")))
                .iter()
                .filter(|row| row["depth"] == 0)
                .cloned()
                .collect()
        };
        assert_eq!(sum(&roots(""), "total"), samples);
        let focused = roots(" --focus compress");
        assert_eq!(
            (focused.len(), &focused[0]["name"], sum(&focused, "total")),
            (1, &"compress".into(), in_compress)
        );
    }

    let entries = scratch.report("--view c-entries");
    assert!(rows(&entries)[0]["name"].as_str().unwrap().ends_with("::Write<false>"), "{entries}");
    assert!(sum(&rows(&entries)[..1], "total") >= recording.through("deflate").len());

    let skipped = scratch.report("--view flat --focus compress --skip \\[.*\\]$|node:|^<unknown>$");
    assert_eq!((rows(&skipped).len(), sum(rows(&skipped), "self")), (1, in_compress), "{skipped}");

    let summary = scratch.report("--view summary");
    assert_eq!(sum(summary["threads"].as_array().unwrap(), "samples"), samples);
    assert_eq!(
        summary["time"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(),
        samples as u64
    );
    assert_eq!(
        sum([&summary], "frames"),
        recording.samples.iter().map(|sample| sample.frames.len()).sum::<usize>()
    );

    let folded = scratch.v8tap("export out.v8tap --format folded").succeeded().stdout;
    assert_eq!(
        folded
            .lines()
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap())
            .sum::<usize>(),
        samples
    );
}

#[test]
fn filters_choose_samples() {
    let (scratch, recording) = record("shares.cjs");
    let count = |options: &str| sum([&scratch.report(options)], "samples");
    let first = &recording.samples[0];
    let early = recording
        .samples
        .iter()
        .filter(|sample| sample.time_ns < first.time_ns + 300_000_000)
        .count();
    assert_eq!(
        (count("--until +0.3s"), count("--since +300ms")),
        (early, recording.samples.len() - early)
    );
    assert_eq!(
        (count("--since 1h --event cpu"), count("--until 1h"), count("--pid 1")),
        (recording.samples.len(), 0, 0)
    );
    let on_main = recording.samples.iter().filter(|sample| sample.tid == first.pid).count();
    assert_eq!(
        (count(&format!("--thread {}", first.pid)), count("--thread MainThread")),
        (on_main, on_main)
    );
    assert!(
        scratch.v8tap("report out.v8tap --focus SIXT").stderr.contains("these are close: sixty")
    );
}

#[test]
fn text_from_the_target_stays_text_and_twins_stay_apart() {
    let (scratch, _) = record("names.cjs");
    for arguments in [
        "report out.v8tap --view flat",
        "report out.v8tap --view top-down",
        "export out.v8tap --format folded",
    ] {
        let text = scratch.v8tap(arguments).succeeded().stdout;
        assert!(
            text.contains("<script>&\\u{1b}[31m")
                && text.contains("c\\nd")
                && !text.contains('\u{1b}'),
            "{text}"
        );
    }
    let svg = scratch.v8tap("export out.v8tap --format flamegraph").succeeded().stdout;
    assert!(
        svg.contains("&lt;script&gt;&amp;")
            && svg.contains("имя 名前")
            && !svg.contains("<script>&")
    );
    assert_eq!(
        rows(&scratch.report("--view flat")).iter().filter(|row| row["name"] == "twin").count(),
        2
    );
}

#[test]
fn cut_file_opens_with_a_notice_and_a_closed_pipe_is_no_error() {
    let (scratch, recording) = record("shares.cjs");
    scratch.shell("head -c -5 out.v8tap > cut.v8tap", &[]).finish().succeeded();
    let cut = scratch.read("cut.v8tap");
    assert!(
        cut.stderr.contains("cut short")
            && (100..=recording.samples.len()).contains(&cut.samples.len())
    );
    let piped = scratch
        .shell(
            r#"{ "$0" export out.v8tap --format jsonl; echo "status $?" >&2; } | head -c 1"#,
            &[],
        )
        .finish();
    assert_eq!(piped.stderr, "status 0\n");
}
