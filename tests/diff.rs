//! `diff`, between two releases of one program.

use std::fs;

use crate::support::{NO_INLINING, NODE, Scratch, js};

/// Two functions without names, which take these many milliseconds of every 20.
fn release(blank_lines: usize, first: u32) -> String {
    let task = |milliseconds| {
        format!(
            "function () {{ for (const end = performance.now() + {milliseconds}; performance.now() < end; ) for (let i = 0; i < 9000; i++) hash = (hash * 31 + i) & 0xffff; }},\n"
        )
    };
    format!(
        "{}let hash = 1;\nfunction main(tasks) {{ for (let i = 0; i < 100; i++) {{ tasks[0](); tasks[1](); }} }}\nmain([\n{}{}]);\n",
        "\n".repeat(blank_lines),
        task(first),
        task(20 - first)
    )
}

#[test]
fn functions_are_paired_though_their_lines_and_folder_have_moved() {
    let scratch = Scratch::new();
    // One line down, the first function is where the second was.
    for (folder, text) in [("v1", release(0, 4)), ("v2", release(1, 14))] {
        fs::create_dir(scratch.path(folder)).unwrap();
        fs::write(scratch.path(&format!("{folder}/app.cjs")), text).unwrap();
        let command = js(NODE, &NO_INLINING, &format!("{folder}/app.cjs"));
        scratch.start_v8tap(&format!("record -o {folder}.v8tap --"), &command).finish().succeeded();
    }
    let diff = scratch.json("diff v1.v8tap v2.v8tap --json --focus main -o diff.svg");
    let change = |line: u32| {
        let mut rows = diff["rows"].as_array().unwrap().iter();
        let row = rows.find(|row| row["name"] == "<anonymous>" && row["function_line"] == line);
        row.unwrap()["change"].as_f64().unwrap()
    };
    assert!((change(5) - 50.0).abs() < 6.0 && (change(6) + 50.0).abs() < 6.0, "{diff}");

    let svg = fs::read_to_string(scratch.path("diff.svg")).unwrap();
    let title = |line| {
        svg.split("<title>").find(|title| title.contains(&format!("v2/app.cjs:{line} ("))).unwrap()
    };
    assert!(title(5).contains("; +") && title(6).contains("; -"), "{}", title(5));
    let text = scratch.v8tap("diff v1.v8tap v2.v8tap").succeeded().stdout;
    let (grew, shrank) = text.split_once("Shrank").unwrap();
    assert!(grew.contains("v2/app.cjs:5") && shrank.contains("v2/app.cjs:6"), "{text}");

    let same = scratch.json("diff v1.v8tap v1.v8tap --json --absolute --by-tier");
    assert!(same["rows"].as_array().unwrap().iter().all(|row| row["change"] == 0.0), "{same}");
}
