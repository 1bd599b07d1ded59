//! Minified bundles, made by a real bundler.

use crate::support::{NODE, Recording, Running, Scratch, assert_share, installed, js};

/// Bundles `app.cjs` into `dist/bundle.cjs`, runs `then`, and starts the bundle.
fn start_bundle(scratch: &Scratch, map: &str, then: &str) -> Running {
    let bundle = format!(
        r#""$1" app.cjs --bundle --minify --platform=node {map} --outfile=dist/bundle.cjs && {then}"#
    );
    scratch.shell(&bundle, &[installed("esbuild/bin/esbuild")]).finish().succeeded();
    scratch.start_workload(&js(NODE, &[], "dist/bundle.cjs"))
}

fn assert_generated_names(recording: &Recording, context: &str) {
    assert_share(&recording.samples, 0.9, context, |sample| {
        sample.frames.iter().all(|frame| frame.generated.is_none())
            && sample.frames[0].file.as_ref().is_some_and(|file| file.ends_with("bundle.cjs"))
    });
}

#[test]
fn original_names_files_and_lines_with_the_generated_position_kept() {
    let with_bom_and_crlf = r"printf '\357\273\277' | cat - dist/bundle.cjs.map | sed 's/$/\r/' > map && mv map dist/bundle.cjs.map";
    for (map, then) in [
        ("--sourcemap", "true"),
        ("--sourcemap=inline", "true"),
        ("--sourcemap --sources-content=false", with_bom_and_crlf),
    ] {
        let scratch = Scratch::new();
        let recording = scratch.record(&start_bundle(&scratch, map, then), 0.4);
        assert_share(recording.through("checksum"), 0.95, map, |sample| {
            [
                ("checksum", 6, 8),
                ("priceOrder", 12, 12),
                ("Invoice", 17, 18),
                ("handleRequest", 22, 23),
            ]
            .iter()
            .all(|&(name, start, line)| {
                sample.frame(name).is_some_and(|frame| {
                    let generated = frame.generated.as_ref().filter(|at| {
                        at["column"].as_u64() > Some(60)
                            && at["file"].as_str() == scratch.path("dist/bundle.cjs").to_str()
                    });
                    frame.file.as_deref() == scratch.path("app.cjs").to_str()
                        && (frame.function_line, frame.line) == (Some(start), Some(line))
                        && generated.is_some()
                })
            })
        });
        assert!(
            scratch.report("--view lines")["rows"][0]["text"]
                .as_str()
                .unwrap()
                .contains("i < turns")
        );
        assert!(!recording.stderr.contains("generated names"), "{}", recording.stderr);
    }
}

#[test]
fn useless_map_leaves_the_generated_names_and_says_so_once() {
    let older_build = r#"mv dist/bundle.cjs.map old && "$1" app.cjs --bundle --minify-whitespace --platform=node --sourcemap --outfile=dist/bundle.cjs && mv old dist/bundle.cjs.map"#;
    for (before, after, cause) in [
        ("rm dist/bundle.cjs.map", "true", "cannot read its source map"),
        ("truncate -s 99 dist/bundle.cjs.map", "true", "is broken"),
        ("truncate -s 257M dist/bundle.cjs.map", "true", "256 MiB"),
        ("rm dist/bundle.cjs.map && mkfifo dist/bundle.cjs.map", "true", "not a regular file"),
        ("true", "sed -i 's/31/33/' dist/bundle.cjs", "changed on disk"),
        (older_build, "true", "is stale"),
    ] {
        let scratch = Scratch::new();
        let target = start_bundle(&scratch, "--sourcemap", before);
        scratch.shell(after, &[]).finish().succeeded();
        let recording = scratch.record(&target, 0.3);
        assert_eq!(
            recording.stderr.matches("keeps its generated names").count(),
            1,
            "{}",
            recording.stderr
        );
        assert!(recording.stderr.contains(cause), "{}", recording.stderr);
        assert_generated_names(&recording, cause);
    }
}

#[test]
fn maps_can_be_turned_off() {
    let scratch = Scratch::new();
    let target = start_bundle(&scratch, "--sourcemap", "true");
    assert_generated_names(
        &scratch.read_after(scratch.attach(target.pid(), &["--no-source-maps", "-d", "0.3s"])),
        "off",
    );
}

#[test]
fn map_that_the_targets_user_cannot_read_is_not_read() {
    let scratch = Scratch::new();
    drop(start_bundle(
        &scratch,
        "--sourcemap",
        "mkdir -m 700 private && mv dist/bundle.cjs.map private && ln -s ../private/bundle.cjs.map dist",
    ));
    std::fs::copy(crate::support::runtime(NODE), scratch.path("node")).unwrap();
    let mut target = scratch
        .shell(&format!("exec {}", crate::support::as_nobody("./node dist/bundle.cjs")), &[]);
    target.prints("ready");
    let recording = scratch.record(&target, 0.3);
    assert!(recording.stderr.contains("Permission denied"), "{}", recording.stderr);
    assert_generated_names(&recording, "private");
}

/// A loader such as tsx runs the generated text under the original's own name.
#[test]
fn script_that_has_its_originals_name_is_mapped() {
    let scratch = Scratch::new();
    let replace = r#""$1" app.cjs --minify --sourcemap=inline > generated && mv generated app.cjs"#;
    scratch.shell(replace, &[installed("esbuild/bin/esbuild")]).finish().succeeded();
    let recording = scratch.record_workload(&js(NODE, &[], "app.cjs"), 0.3);
    assert_share(recording.through("checksum"), 0.95, "loader", |sample| {
        sample
            .frame("handleRequest")
            .is_some_and(|frame| frame.line == Some(23) && frame.generated.is_some())
    });
}
