//! A failure names its cause and its cure.

use crate::support::{Finished, NOBODY, NODE, Scratch, js, v8tap_binary};

#[track_caller]
fn assert_fails(finished: &Finished, words: &[&str]) {
    assert_eq!((finished.status, finished.stdout.as_str()), (Some(1), ""), "{finished:?}");
    assert!(words.iter().all(|word| finished.stderr.contains(word)), "{}", finished.stderr);
}

#[test]
fn wrong_targets() {
    let scratch = Scratch::new();
    assert_fails(&scratch.v8tap("record -p 4194305"), &["there is no process 4194305", "pgrep"]);
    let sleeper = scratch.start(&["sleep", "100"]);
    assert_fails(
        &scratch.v8tap(&format!("record -p {}", sleeper.pid())),
        &["(sleep) does not run V8", "record --"],
    );
    let node = scratch.start_workload(&js(NODE, &[], "shares.cjs"));
    let agent = scratch.attach(node.pid(), &[]);
    assert_fails(&scratch.v8tap(&format!("record -d 1 -p {}", agent.pid())), &["does not run V8"]);
    scratch.stop(agent);
    std::fs::remove_file(scratch.path("out.v8tap")).unwrap();
    let thread = procfs::process::Process::new(node.pid() as i32)
        .unwrap()
        .tasks()
        .unwrap()
        .last()
        .unwrap()
        .unwrap()
        .tid;
    assert_fails(
        &scratch.v8tap(&format!("record -p {thread}")),
        &["is a thread", &format!("-p {}", node.pid())],
    );
    assert_fails(&scratch.v8tap("record -- ./missing"), &["cannot run ./missing"]);
    assert_eq!(scratch.files("v8tap"), [""; 0]);
}

#[test]
fn missing_privileges() {
    let scratch = Scratch::new();
    std::fs::copy(v8tap_binary(), scratch.path("agent")).unwrap();
    let node = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "shares.cjs"));
    let with = |capabilities: &str| {
        let user = format!(
            "--reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities}"
        );
        scratch.shell(
            &format!("exec setpriv {user} ./agent record -o out.v8tap -d 0.5s -p {}", node.pid()),
            &[],
        )
    };
    for too_few in ["-all", "+bpf,+perfmon"] {
        assert_fails(&with(too_few).finish(), &["may not read process", "sudo", "CAP_SYS_PTRACE"]);
    }
    let without_bpf = scratch.read_after(with("+perfmon,+sys_ptrace,+dac_read_search"));
    assert!(
        without_bpf.stderr.contains("eBPF needs CAP_BPF: run v8tap with sudo"),
        "{}",
        without_bpf.stderr
    );
    let recording = scratch.read_after(with("+bpf,+perfmon,+sys_ptrace,+dac_read_search"));
    crate::support::assert_share(recording.through("sixty"), 0.99, "capabilities", |sample| {
        sample.has("node::Start") && sample.frame("sixty").unwrap().line.is_some()
    });
    let contained = scratch
        .shell(r#"exec unshare --map-root-user "$0" record -- true"#, &[])
        .finish()
        .succeeded();
    assert!(contained.stderr.contains("no eBPF from a user namespace"), "{}", contained.stderr);
}

#[test]
fn outputs_that_cannot_be_written() {
    let scratch = Scratch::new();
    assert_fails(
        &scratch.v8tap("record -o missing/out.v8tap -- touch ran"),
        &["cannot write missing/out.v8tap", "-o"],
    );
    std::os::unix::fs::symlink("shares.cjs", scratch.path("link")).unwrap();
    assert_fails(&scratch.v8tap("record -o link -- touch ran"), &["symlink"]);
    assert!(!scratch.path("ran").exists());
    scratch.v8tap("record -o out.v8tap -- true").succeeded();
    assert_fails(
        &scratch.v8tap("export out.v8tap --format folded -o ./out.v8tap"),
        &["would be lost"],
    );
}

#[test]
fn inputs_that_are_no_recording() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("empty"), "").unwrap();
    assert_fails(&scratch.v8tap("report missing"), &["cannot read missing"]);
    assert_fails(&scratch.v8tap("report empty"), &["it is empty"]);
    assert_fails(&scratch.v8tap("report shares.cjs"), &["not a recording"]);
    assert_fails(&scratch.v8tap("report /dev/zero"), &["not a recording"]);
}

#[test]
fn wrong_usage() {
    let scratch = Scratch::new();
    for arguments in [
        "record",
        "record -p 1 -- true",
        "record -d soon -- true",
        "record -F 0 -- true",
        "report a --skip (",
        "export a",
    ] {
        assert_eq!(scratch.v8tap(arguments).status, Some(2), "{arguments}");
    }
}
