//! Finished logs, beside V8's own tick processor.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use regex::Regex;
use serde_json::Value;

use crate::support::{NODE, OFFICIAL_NODES, Scratch, assert_share, installed, js, runtime};

const PROF: [&str; 2] = ["--prof", "--no-logfile-per-isolate"];

/// Self ticks by `file:line` and tier.
type Ticks = BTreeMap<(String, String), i64>;

fn write_log(runtime: &str, flags: &[&str], script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.start(&js(runtime, flags, script)).finish().succeeded();
    scratch
}

fn rows(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn ticks_in_text(report: &str) -> Ticks {
    let row = Regex::new(r"(?m)^ +(\d+) +\S+ +\S+ +(?:JS|LazyCompile|Function|Script|Eval): ([~^+*]?).*? ?(\S*:\d+):\d+").unwrap();
    let section = report.split("[JavaScript]:").nth(1).unwrap().split("[C++]:").next().unwrap();
    let mut ticks = Ticks::new();
    for (_, [count, mark, place]) in row.captures_iter(section).map(|row| row.extract()) {
        let tier = match mark {
            "^" => "sparkplug",
            "+" => "maglev",
            "*" => "turbofan",
            _ => "ignition",
        };
        *ticks.entry((place.into(), tier.into())).or_default() += count.parse::<i64>().unwrap();
    }
    ticks
}

/// The code entries of a tick of the JSON profile, leaf first.
fn stack<'a>(profile: &'a Value, tick: &'a Value) -> impl Iterator<Item = &'a Value> {
    let entry = |id: &Value| id.as_u64().map_or(&Value::Null, |id| &profile["code"][id as usize]);
    rows(&tick["s"]).iter().step_by(2).map(entry)
}

/// A bytecode handler's tick belongs to the interpreted function that it runs. V8's tool gives it to
/// the library that the handler lies in, if any, or else to the first caller that it can name.
fn correct_handlers(ticks: &mut Ticks, log: &str, profile: &Value) {
    let hex = |field: &str| u64::from_str_radix(&field[2..], 16).unwrap();
    let lines = |start| {
        log.lines()
            .filter(move |line| line.starts_with(start))
            .map(|line| line.split(',').collect::<Vec<_>>())
    };
    let handlers: Vec<Range<u64>> = lines("code-creation,BytecodeHandler,")
        .map(|fields| hex(fields[4])..hex(fields[4]) + fields[5].parse::<u64>().unwrap())
        .collect();
    let is_in_binary = lines("shared-library,")
        .any(|fields| (hex(fields[2])..hex(fields[3])).contains(&handlers[0].start));
    let mut add = |code: &Value, change| {
        let place =
            code["name"].as_str().unwrap().rsplit(' ').next().unwrap().rsplit_once(':').unwrap().0;
        let tier = code["kind"]
            .as_str()
            .unwrap()
            .replace("Unopt", "ignition")
            .replace("Opt", "turbofan")
            .replace("Baseline", "sparkplug");
        *ticks.entry((place.into(), tier.to_lowercase())).or_default() += change;
    };
    for (fields, tick) in lines("tick,").zip(rows(&profile["ticks"])) {
        if fields[3] == "0" && handlers.iter().any(|handler| handler.contains(&hex(fields[1]))) {
            let mut callers = stack(profile, tick).skip(1).peekable();
            callers.peek().filter(|code| code["kind"] == "Unopt").inspect(|code| add(code, 1));
            let named = callers.find(|code| !code.is_null() && code["kind"] != "BytecodeHandler");
            named
                .filter(|code| !is_in_binary && code["type"] == "JS")
                .inspect(|code| add(code, -1));
        }
    }
    ticks.retain(|_, count| *count != 0);
}

fn assert_json_agrees(ours: &Value, theirs: &Value, node: &str) {
    assert_eq!(rows(&ours["ticks"]).len(), rows(&theirs["ticks"]).len(), "{node}");
    let describe = |profile, tick: &Value| {
        let in_js = stack(profile, tick).filter(|code| code["type"] == "JS");
        let frames: Vec<_> =
            in_js.map(|code| format!("{} {}", code["name"], code["kind"])).collect();
        // That is node 18's word for it.
        format!("{} {} {frames:?}", tick["tm"], tick["vm"]).replace("Baseline", "Sparkplug")
    };
    for (our, their) in rows(&ours["ticks"]).iter().zip(rows(&theirs["ticks"])) {
        assert_eq!(describe(ours, our), describe(theirs, their), "{node}");
    }
    for script in rows(&ours["scripts"]) {
        let mut all = rows(&theirs["scripts"]).iter();
        assert!(all.any(|their| their["source"] == script["source"]), "{node}: {}", script["url"]);
    }
}

#[test]
fn self_ticks_and_json_equal_prof_process_on_every_node() {
    let gc_row = Regex::new(r"(\d+) +\S+ +\S+ +GC\n").unwrap();
    for node in OFFICIAL_NODES {
        let typescript = installed("packages/node_modules/typescript");
        let scratch = write_log(node, &PROF, &format!("compile.cjs {typescript}"));
        let tool = |script| scratch.shell(script, &[runtime(node)]);
        let json = tool(r#""$1" --prof-process --preprocess v8.log > theirs.json"#);
        let text = tool(r#""$1" --prof-process v8.log"#).finish().succeeded().stdout;
        json.finish().succeeded();
        let theirs =
            serde_json::from_slice(&fs::read(scratch.path("theirs.json")).unwrap()).unwrap();

        let mut expected = ticks_in_text(&text);
        let log = fs::read(scratch.path("v8.log")).unwrap();
        correct_handlers(&mut expected, &String::from_utf8_lossy(&log), &theirs);
        let (report, mut ticks) = (scratch.json("report v8.log --view prof --json"), Ticks::new());
        for row in rows(&report["javascript"]).iter().filter(|row| row["kind"] == "js") {
            let place =
                format!("{}:{}", row["file"].as_str().unwrap_or_default(), row["function_line"]);
            *ticks.entry((place, row["tier"].as_str().unwrap().into())).or_default() +=
                row["self"].as_i64().unwrap();
        }
        assert!(ticks.len() > 20, "{node}");
        assert_eq!(ticks, expected, "{node}");

        let gc = gc_row.captures(&text).unwrap()[1].to_owned();
        assert_eq!(report["summary"]["gc"].to_string(), gc, "{node}");
        assert_eq!(scratch.json("report v8.log --state gc --json")["samples"].to_string(), gc);
        assert!(report["cpp"].to_string().matches("v8::internal::").count() > 10, "{node}");
        let known = scratch.json("report v8.log --ignore-unknown --json");
        let unaccounted = report["summary"]["unaccounted"].as_u64().unwrap();
        assert_eq!(known["samples"], report["samples"].as_u64().unwrap() - unaccounted);
        assert_json_agrees(&scratch.json("export v8.log --format v8-json"), &theirs, node);
    }
}

#[test]
fn ticks_have_lines_and_inlined_frames() {
    for runtime in [NODE, "deno"] {
        let scratch = write_log(runtime, &PROF, "inlined.cjs 2");
        assert_share(scratch.read("v8.log").through("sixty"), 0.7, runtime, |sample| {
            sample.frame("mix").is_some_and(|mix| mix.inlined && mix.line == Some(7))
        });
        assert!(scratch.v8tap("report v8.log --view lines").stdout.contains("Math.imul(hash, 31)"));
    }
}

#[test]
fn log_as_people_keep_it_reads_like_a_clean_one() {
    let scratch = write_log(NODE, &PROF, "shares.cjs 0.5");
    let copies = r"gzip < v8.log > packed.gz; sed 's/$/\r/' v8.log > crlf; (printf '\357\273\277'; cat v8.log) > marked
        (cat v8.log; printf tick,0x12) > cut; sed 's/^tick/new-event,1\ntick/' v8.log > newer; head -c -300 packed.gz > cut.gz";
    scratch.shell(copies, &[]).finish().succeeded();
    let report = |name| scratch.v8tap(&format!("report {name}")).succeeded().stdout;
    assert!(report("v8.log").contains("sixty"));
    for name in ["packed.gz", "crlf", "marked", "cut", "newer"] {
        assert_eq!(report(name), report("v8.log"), "{name}");
    }
    assert!(report("cut.gz").contains("sixty"));

    scratch.shell("(cat v8.log; echo tick,0xno) > damaged", &[]).finish().succeeded();
    assert!(scratch.v8tap("report damaged").succeeded().stderr.contains("were skipped: 1"));
}

#[test]
fn binary_that_is_missing_or_another_build_gives_no_names() {
    let scratch = write_log(NODE, &PROF, "shares.cjs 0.3");
    let log = String::from_utf8_lossy(&fs::read(scratch.path("v8.log")).unwrap()).into_owned();
    for path in [runtime("node-22"), "/gone/node".into()] {
        fs::write(scratch.path("moved.log"), log.replace(&runtime(NODE), &path)).unwrap();
        let report = scratch.json("report moved.log --view prof --json");
        assert!(
            rows(&report["shared_libraries"]).iter().any(|row| row["file"] == path),
            "{report}"
        );
        assert!(rows(&report["cpp"]).iter().all(|row| row["file"] != path), "{report}");
    }
}

#[test]
fn logs_of_several_isolates_are_threads_of_one_profile() {
    let scratch = Scratch::new();
    let mut target = scratch.start(&js(NODE, &["--prof"], "workers.cjs"));
    target.prints("started early");
    target.signal(rustix::process::Signal::USR2);
    target.prints("started late");
    target.works_for(1.5);
    let pid = target.pid();
    drop(target);
    for input in [".".into(), scratch.files("-v8.log").join(" ")] {
        let recording = scratch.read(&input);
        let (early, late) = (recording.through("earlyWork")[0], recording.through("lateWork")[0]);
        assert!(early.tid != late.tid && early.pid == pid && late.pid == pid);
    }
}
