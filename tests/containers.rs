//! Targets and agents in other namespaces.

use crate::support::{NOBODY, NODE, Scratch, assert_share, js, runtime};

/// Another user, pid 1, and a `/tmp` of its own, which is the only place where its binary is.
#[test]
fn target_in_a_container_is_named() {
    for source in ["", "--perf-basic-prof", "--perf-prof"] {
        let scratch = if source.is_empty() { Scratch::new() } else { Scratch::without_heap() };
        std::fs::copy(runtime(NODE), scratch.path("node")).unwrap();
        let script = format!(
            "exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups unshare --map-root-user --pid --fork --mount-proc sh -c '
             mount -t tmpfs none /tmp && cp node *.cjs /tmp && cd /tmp && exec ./node {source} --always-sparkplug shares.cjs'"
        );
        let mut container = scratch.shell(&script, &[]);
        container.prints("ready");
        let pid = container.child();
        let recording = scratch.read_after(scratch.attach(pid, &["-d", "1s"]));
        assert_share(recording.through("sixty"), 0.99, source, |sample| {
            (sample.pid, sample.tid) == (pid, pid) && sample.complete && sample.has("node::Start")
        });
    }
}

#[test]
fn agent_in_a_container_samples_its_own_and_a_deeper_namespace() {
    let scratch = Scratch::new();
    let bystander = scratch.start_workload(&js(NODE, &["--perf-basic-prof"], "zlib.cjs"));
    let node = js(NODE, &["--perf-basic-prof", "--perf-basic-prof-path=."], "shares.cjs 1");
    for inside in [
        r#""$@" & "$0" record -o out.v8tap -p $!"#,
        r#""$0" record -o out.v8tap -- unshare --pid --fork --mount-proc "$@""#,
    ] {
        let script =
            format!(r#"exec unshare --pid --fork --mount-proc sh -c '{inside}' "$0" "$@""#);
        let recording = scratch.read_after(scratch.shell(&script, &node));
        assert_share(recording.through("sixty"), 0.99, inside, |sample| {
            (2..20).contains(&sample.pid) && sample.tid == sample.pid && sample.complete
        });
        assert_share(&recording.samples, 1.0, "targets", |sample| {
            sample.pid < 20 && !sample.has("deflate")
        });
    }
    drop(bystander);
}
