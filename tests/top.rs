//! `v8tap top`, in a real terminal.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::{NODE, Scratch, js, v8tap_binary};

#[test]
fn keys_sort_filter_pause_open_and_save() {
    let scratch = Scratch::new();
    let mut target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let _server = scratch.start(&["tmux", "-S", "socket", "-f", "/dev/null", "-u", "-D"]);
    crate::support::wait_until(|| scratch.path("socket").exists());
    let tmux = |words: &[&str]| {
        scratch
            .start(&[&["tmux", "-S", "socket", "-u"], words].concat())
            .finish()
            .succeeded()
            .stdout
    };
    let command = format!("'{}' top -p {}; echo status $?; sleep 60", v8tap_binary(), target.pid());
    tmux(&["new-session", "-d", "-x", "200", "-y", "50", &command]);
    let shows = |keys: &[&str], holds: &dyn Fn(&[&str]) -> bool| {
        tmux(&[&["send-keys"], keys].concat());
        let start = Instant::now();
        loop {
            let screen = tmux(&["capture-pane", "-p"]);
            if holds(&screen.lines().collect::<Vec<_>>()) {
                return screen;
            }
            assert!(start.elapsed() < Duration::from_secs(30), "after {keys:?}:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let has =
        |text: &'static str| move |lines: &[&str]| lines.iter().any(|line| line.contains(text));

    shows(&[], &|lines| lines[4].contains("turbofan   divide"));
    shows(&[], &has(r"<img src=x onerror=alert(1)>\u{1b}[31m"));
    shows(&["Enter"], &|lines| {
        has("Callers")(lines) && has(" turn /")(lines) && has("a secret comment")(lines)
    });
    shows(&["Left", "s"], &|lines| lines[3].contains("▼total") && !lines[4].contains("divide"));
    shows(&["/", "divi", "Enter"], &|lines| {
        lines[0].contains("filter: divi") && lines[4].contains("divide") && lines[5].is_empty()
    });
    target.signal(Signal::USR2);
    target.prints("stalled");
    shows(&[], &has("blocked in futex: wait"));
    let paused = shows(&["p"], &has("PAUSED"));
    target.works_for(1.0);
    assert_eq!(tmux(&["capture-pane", "-p"]), paused);
    shows(&["w"], &has("Wrote v8tap-"));
    shows(&["q"], &has("status 0"));
    scratch.read(&scratch.files(".v8tap")[0]).through("divide");
    assert!(scratch.v8tap(&format!("top -p {}", target.pid())).stderr.contains("needs a terminal"));
}
