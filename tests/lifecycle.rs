//! How a recording starts and ends, and the files that it leaves.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;

use crate::support::{NOBODY, NODE, Running, Scratch, assert_share, js, runtime};

fn busy(scratch: &Scratch) -> Running {
    scratch.start_workload(&js(NODE, &[], "shares.cjs"))
}

#[test]
fn signal_or_the_targets_exit_ends_it_cleanly() {
    for (to_recorder, signal) in [(true, Signal::INT), (true, Signal::TERM), (false, Signal::KILL)]
    {
        let scratch = Scratch::new();
        let target = busy(&scratch);
        let recorder = scratch.attach(target.pid(), &[]);
        target.works_for(0.3);
        if to_recorder { &recorder } else { &target }.signal(signal);
        let recording = scratch.read_after(recorder);
        recording.through("sixty");
        assert!(recording.stdout.contains("Hottest functions"));
        assert_eq!(scratch.read("out.v8tap").stderr, "");
    }
}

#[test]
fn kill_9_costs_less_than_a_second() {
    let scratch = Scratch::new();
    let target = busy(&scratch);
    let recorder = scratch.attach(target.pid(), &[]);
    target.works_for(1.9);
    recorder.signal(Signal::KILL);
    let killed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64;
    recorder.finish();
    let recording = scratch.read("out.v8tap");
    assert!(killed - recording.through("sixty").last().unwrap().time_ns < 1_000_000_000);
}

#[test]
fn snapshot_is_whole_and_sampling_goes_on() {
    let scratch = Scratch::new();
    let target = busy(&scratch);
    let mut recorder = scratch.attach(target.pid(), &[]);
    target.works_for(0.4);
    recorder.signal(Signal::USR1);
    let snapshot = scratch.read(&recorder.says("Wrote the snapshot"));
    target.works_for(0.4);
    let recording = scratch.stop(recorder);
    snapshot.through("sixty");
    assert_eq!(snapshot.stderr, "");
    assert!(
        snapshot
            .samples
            .iter()
            .zip(&recording.samples)
            .all(|(early, late)| early.time_ns == late.time_ns)
    );
    assert!(recording.samples.len() > snapshot.samples.len() + 300);
}

#[test]
fn earlier_recording_is_replaced_only_when_named_and_only_by_a_recording() {
    let scratch = Scratch::new();
    let target = busy(&scratch);
    let recorders =
        [(); 3].map(|()| scratch.start_v8tap(&format!("record -d 0.1s -p {}", target.pid()), &[]));
    for recorder in recorders {
        recorder.finish().succeeded();
    }
    let names = scratch.files(".v8tap");
    assert_eq!(names.len(), 3);
    assert!(
        names.iter().all(|name| scratch.path(name).metadata().unwrap().mode() & 0o777 == 0o600)
    );

    std::fs::write(scratch.path("out.v8tap"), "precious").unwrap();
    assert_eq!(scratch.v8tap("record -o out.v8tap -- ./no-such-program").status, Some(1));
    assert_eq!(std::fs::read(scratch.path("out.v8tap")).unwrap(), b"precious");
    scratch.record(&target, 0.2).through("sixty");
    assert_eq!(scratch.path("out.v8tap").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn command_is_followed_through_forks_and_execs_and_no_one_else_is_sampled() {
    let scratch = Scratch::new();
    let bystander = busy(&scratch);
    let shell = ["sh", "-c", "\"$@\"; true", "sh"].map(String::from);
    let recording = scratch.record_command(&[&shell[..], &js(NODE, &[], "family.cjs")].concat());
    let workers: BTreeSet<_> = recording.through("serve").iter().map(|sample| sample.pid).collect();
    assert_eq!(workers.len(), 2);
    assert_share(recording.through("serve"), 0.99, "complete", |sample| sample.complete);
    assert_share(&recording.samples, 1.0, "targets", |sample| {
        sample.pid != bystander.pid() && sample.thread != "v8tap"
    });
}

#[test]
fn commands_samples_add_up_to_its_cpu_time() {
    let scratch = Scratch::new();
    let recording = scratch.record_command(&js(NODE, &[], "shares.cjs 3"));
    let seconds: f64 = recording
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("cpu "))
        .unwrap()
        .parse()
        .unwrap();
    let ratio = recording.samples.len() as f64 / (seconds * 997.0);
    assert!((ratio - 1.0).abs() < 0.05, "{ratio}");
}

#[test]
fn commands_status_is_passed_on() {
    let scratch = Scratch::new();
    let start = |options, script: &str| {
        scratch.start_v8tap(options, &["sh", "-c", script].map(String::from))
    };
    assert_eq!(
        start("record --", "exit $(nice)").finish().status,
        rustix::process::getpriority_process(None).ok()
    );
    assert_eq!(start("record --", "exit 7").finish().status, Some(7));
    assert_eq!(start("record -d 0.2s --", "exec sleep 100").finish().status, Some(0));
    let mut recorder = start("record --", "exec sleep 100");
    recorder.says("Sampling");
    recorder.signal(Signal::TERM);
    assert_eq!(recorder.finish().status, Some(128 + 15));
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_callers() {
    let scratch = Scratch::new();
    std::fs::copy(runtime(NODE), scratch.path("node")).unwrap();
    // The rule that lets `nobody` use sudo exists only in this mount namespace.
    let script = format!(
        "echo 'ALL ALL=(ALL) NOPASSWD: ALL' > sudoers && chmod 440 sudoers && exec unshare --mount sh -c '
         mount --bind sudoers /etc/sudoers && as_nobody=\"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sudo\" &&
         $as_nobody \"$0\" record -o out.v8tap -- sh -c \"id; exec ./node shares.cjs 0.5\" &&
         $as_nobody \"$0\" export out.v8tap --format folded -o out.folded' \"$0\""
    );
    let recording = scratch.read_after(scratch.shell(&script, &[]));
    recording.through("sixty");
    let identity = recording.stdout.lines().next().unwrap();
    assert!(
        identity.starts_with(&format!("uid={NOBODY}")) && !identity.contains("root"),
        "{identity}"
    );
    for name in ["out.v8tap", "out.folded"] {
        let file = scratch.path(name).metadata().unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (NOBODY, NOBODY, 0o600));
    }
}

#[test]
fn progress_shows_on_a_terminal_only() {
    let scratch = Scratch::new();
    let target = busy(&scratch);
    let record = format!(
        "TERM=xterm '{}' record -p {} -d 1.3s -o out.v8tap",
        crate::support::v8tap_binary(),
        target.pid()
    );
    let on_terminal = scratch
        .start(&["script", "--quiet", "--return", "--command", &record, "/dev/null"])
        .finish()
        .succeeded();
    assert!(on_terminal.stdout.contains("00:00:01"), "{}", on_terminal.stdout);
    assert!(!scratch.shell(&record, &[]).finish().succeeded().stderr.contains("00:00:0"));
}
