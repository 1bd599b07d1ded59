//! Things go wrong around a recording. The target is never harmed, and what was recorded opens.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{NODE, Running, Scratch, js, runtime};

/// Records deep stacks, of which two seconds' worth come between `hold` and `release`, and returns how
/// many were lost. Together with those that were taken, they add up to the target's CPU time.
fn lost_while_held(hold: impl Fn(&Running), release: impl Fn(&Running)) -> f64 {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "recursion.cjs"));
    target.signal(Signal::STOP);
    let (recorder, before) = (scratch.attach(target.pid(), &["-F", "499"]), target.cpu_seconds());
    target.signal(Signal::CONT);
    target.works_for(0.5);
    // With nothing to drain, the agent is held where it sleeps.
    target.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(200));
    hold(&recorder);
    target.signal(Signal::CONT);
    target.works_for(2.0);
    release(&recorder);
    target.signal(Signal::STOP);
    let taken = scratch.stop(recorder).samples.len() as f64;
    let (lost, expected) = (
        scratch.report("--view flat")["lost"].as_f64().unwrap(),
        (target.cpu_seconds() - before) * 499.0,
    );
    assert!(((taken + lost) / expected - 1.0).abs() < 0.05, "{taken} and {lost}, not {expected}");
    lost
}

#[test]
fn samples_that_a_stopped_agent_has_no_room_for_are_counted() {
    let send = |signal| move |recorder: &Running| recorder.signal(signal);
    assert!(lost_while_held(send(Signal::STOP), send(Signal::CONT)) > 500.0);
}

#[test]
fn no_sample_is_lost_while_only_the_sampling_thread_is_held_up() {
    let trace = |request, recorder: &Running| {
        // SAFETY: none of these requests takes a pointer.
        assert_eq!(unsafe { libc::ptrace(request, recorder.pid(), 0_usize, 0_usize) }, 0);
    };
    let hold = |recorder: &Running| {
        trace(libc::PTRACE_SEIZE, recorder);
        trace(libc::PTRACE_INTERRUPT, recorder);
    };
    assert!(lost_while_held(hold, |recorder| trace(libc::PTRACE_DETACH, recorder)) < 1.0);
}

#[test]
fn two_agents_watch_one_target_until_it_is_killed() {
    let (first, second) = (Scratch::new(), Scratch::new());
    let target = first.start_workload(&js(NODE, &[], "service.cjs"));
    let recorders =
        [&first, &second].map(|scratch| (scratch, scratch.attach(target.pid(), &["--off-cpu"])));
    target.works_for(1.0);
    target.signal(Signal::KILL);
    for (scratch, recorder) in recorders {
        assert!(scratch.read_after(recorder).through("divide").len() > 300);
    }
}

#[test]
fn targets_that_are_stopped_and_killed_while_their_heaps_are_read_leave_right_recordings() {
    let scratch = Scratch::new();
    for round in 0..10 {
        let target = scratch.start_workload(&js(NODE, &["--expose-gc"], "churn.cjs"));
        let recorder = scratch.attach(target.pid(), &["-F", "4999"]);
        for signal in [Signal::STOP, Signal::CONT, Signal::KILL] {
            // Each round meets the agent in another part of its work.
            std::thread::sleep(std::time::Duration::from_millis(60 + 7 * round));
            target.signal(signal);
        }
        let recording = scratch.read_after(recorder);
        assert!(recording.samples.len() > 50 && scratch.read("out.v8tap").stderr.is_empty());
        crate::code_sources::assert_no_wrong_pair(&recording);
    }
}

#[test]
fn attached_target_is_followed_through_an_exec() {
    let scratch = Scratch::new();
    let script = format!(
        "process.on('SIGUSR2', () => process.execve('{}', ['node', 'shares.cjs', '1'])); setInterval(() => {{}}, 99); console.log('ready')",
        runtime("node-22")
    );
    let target = scratch.start_workload(&[runtime(NODE), "-e".into(), script]);
    let recorder = scratch.attach(target.pid(), &[]);
    target.signal(Signal::USR2);
    target.finish().succeeded();
    crate::support::assert_share(
        scratch.read_after(recorder).through("sixty"),
        0.95,
        "after the exec",
        |sample| sample.complete,
    );
}

#[test]
fn full_disk_ends_a_recording_and_what_came_before_opens() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let script = format!(
        r#"mkdir small; mount -t tmpfs -o size=1m none small; (sleep 2; cat /dev/zero >small/filler) 2>/dev/null &
        "$1" record -o small/out.v8tap -p {}; status=$?; cp small/out.v8tap .; exit $status"#,
        target.pid()
    );
    let finished = scratch.shell(r#"exec unshare --mount sh -c "$1" sh "$0""#, &[script]).finish();
    assert!(
        finished.status == Some(1) && finished.stderr.contains("holds what came before"),
        "{finished:?}"
    );
    scratch.read("out.v8tap").through("divide");
    target.works_for(0.1);
}
