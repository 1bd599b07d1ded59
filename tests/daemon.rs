//! The daemon, kept to the tests' own processes. `cargo xtask vm` runs it on a whole host, under systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::support::{NODE, Running, Scratch, assert_share, get, js, wait_until};

/// A control group of the test's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(parent: Option<&Self>, name: &str) -> Self {
        let roots = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
        let root = || roots.into_iter().find(|root| root.join("cgroup.procs").exists()).unwrap();
        let path = parent.map_or_else(root, |parent| &parent.0).join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    /// A shell that waits in it, and then becomes `words`.
    fn run(&self, scratch: &Scratch, words: &[String]) -> Running {
        let mut running = scratch.shell(
            &format!(r#"echo $$ >{}/cgroup.procs; sleep 0.7; exec "$@""#, self.0.display()),
            words,
        );
        running.prints("ready");
        running
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn snapshot(daemon: &mut Running) -> String {
    daemon.signal(Signal::USR1);
    daemon.says("Wrote the snapshot")
}

pub fn metric(url: &str, name: &str) -> f64 {
    let text = get(url, "localhost");
    text.lines()
        .filter(|line| line.starts_with(name))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

pub fn metrics_url(log: &str) -> String {
    log.lines().find_map(|line| line.strip_prefix("Metrics are at ")).unwrap().into()
}

#[test]
fn finds_processes_as_they_start_labels_them_and_keeps_no_secrets() {
    let (scratch, top) =
        (Scratch::new(), Cgroup::new(None, &format!("v8tap-test-{}", std::process::id())));
    let (unit, container) = (
        Cgroup::new(Some(&top), "api.service"),
        Cgroup::new(Some(&top), &"0123456789abcdef".repeat(4)),
    );
    let config = "[snapshots]\nformats = ['folded', 'v8-json']\non_stall = '500ms'\n[metrics]\nlisten = '127.0.0.1:0'";
    let mut daemon = scratch.daemon(&format!("--cgroup {}", top.0.display()), config);
    let url = metrics_url(daemon.said());
    fs::copy(crate::support::runtime("node-22"), scratch.path("renamed")).unwrap();
    let outside = scratch.start_workload(&js(NODE, &[], "stalls.cjs 1"));
    let mut api = unit.run(&scratch, &js(NODE, &[], "service.cjs 600 --password=hunter2"));
    assert_eq!(daemon.says("Sampling"), format!("{} (api, node 24.24.0)", api.pid()));
    let neighbour = container.run(&scratch, &["./renamed".into(), "shares.cjs".into()]);
    daemon.says(&format!("Sampling {} (0123456789ab, node 22.", neighbour.pid()));
    api.works_for(1.5);
    drop(neighbour);

    let name = snapshot(&mut daemon);
    let recording = scratch.read(&name);
    assert_share(recording.through("divide"), 1.0, "labels", |sample| {
        [&sample.service, &sample.unit, &sample.runtime].map(Option::as_deref)
            == ["api", "api.service", "node 24.24.0"].map(Some)
            && sample.weight == 1_000_000_000 / 99
    });
    assert_share(recording.through("sixty"), 1.0, "container", |sample| {
        sample.container.as_deref() == Some("0123456789ab")
    });
    assert!(recording.samples.iter().all(|sample| sample.pid != outside.pid()));
    assert!(
        fs::read_to_string(scratch.path(&name.replace(".v8tap", ".folded")))
            .unwrap()
            .contains(";divide ")
    );

    api.signal(Signal::USR2);
    api.prints("stalled");
    let after_stall = daemon.says("Wrote the snapshot");
    assert!(
        scratch
            .v8tap(&format!("report {after_stall} --view stalls"))
            .stdout
            .contains("blocked in futex: wait")
    );
    wait_until(|| metric(&url, r#"v8tap_stall_seconds_count{service="api"}"#) >= 1.0);
    assert!((0.4..0.99).contains(
        &(metric(&url, "v8tap_loop_busy_seconds_total") / metric(&url, "v8tap_loop_seconds_total"))
    ));
    assert!(
        metric(&url, "v8tap_samples_total") > 100.0
            && (metric(&url, "v8tap_targets") - 1.0).abs() < 0.1
    );
    daemon.terminate();

    let history = scratch.read("history --service api --since 10m");
    let times: Vec<_> = history.samples.iter().map(|sample| sample.time_ns).collect();
    assert!(history.samples.iter().all(|sample| sample.pid == api.pid()) && times.is_sorted());
    assert_eq!(scratch.read("history --until 10m").samples.len(), 0);
    assert!(scratch.v8tap("report history --service db").stderr.contains("only 0123456789ab, api"));
    let lines = scratch.v8tap("report history --view lines").succeeded().stdout
        + &scratch.v8tap("annotate history divide").succeeded().stdout;
    assert!(lines.contains("service.cjs:13") && !lines.contains("secret"), "{lines}");
    for part in fs::read_dir(scratch.path("history"))
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        let all = format!("{:?}", v8tap::recording::read(&fs::read(part.path()).unwrap()).unwrap());
        assert!(!all.contains("hunter2") && !all.contains("secret"));
    }
}

#[test]
fn reload_takes_a_good_config_and_refuses_a_bad_one_with_its_line() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let mut daemon = scratch.daemon(&format!("-p {}", target.pid()), "");
    let mut reload = |config: &str, answer| {
        fs::write(scratch.path("v8tap.toml"), config).unwrap();
        daemon.signal(Signal::HUP);
        daemon.says(answer)
    };
    for (config, fault) in [
        ("\nfrequncy = 9", "line 2: unknown field `frequncy`"),
        ("\n\nfrequency = 0", "line 3: expected 1 to"),
        ("[history]\nmax_age = '7'", "line 2: expected a unit"),
        ("[history]\nmax_size = 500", "line 2: expected 64 kB"),
        ("[[target]]\ncommand = '('", "line 2: not a regular expression"),
        (
            "\n[[push]]\nformat = 'otlp'\nurl = 'http://example.com'\ntoken_file = 'token'",
            "line 2: a token is sent only over https",
        ),
    ] {
        let said = reload(config, "The old config stays");
        assert!(said.contains(fault), "{said}");
    }
    reload(
        "\u{feff}frequency = 499\r\nkeep_source = true\r\n[[target]]\r\ncommand = 'service[.]cjs'\r\nservice = 'chosen'\r\n",
        "Reloaded",
    );
    target.works_for(0.5);
    reload("[[target]]\nunit = 'another'", "Reloaded");
    let deselected = now_ns();
    target.works_for(0.3);
    assert!(
        scratch
            .v8tap(&format!("daemon --dir history -p {}", target.pid()))
            .stderr
            .contains("another v8tap daemon")
    );
    daemon.terminate();
    let chosen = scratch.read("history --service chosen");
    assert_share(chosen.through("divide"), 0.95, "reloaded", |sample| {
        sample.weight == 1_000_000_000 / 499 && sample.time_ns < deselected
    });
    assert!(scratch.v8tap("report history --view lines").stdout.contains("a secret comment"));
}

#[test]
fn kill_9_costs_seconds_and_retention_takes_only_its_own_old_files() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let scope = format!("-p {}", target.pid());
    let mut daemon = scratch.daemon(&scope, "");
    let kept = snapshot(&mut daemon);
    target.works_for(3.0);
    let killed = now_ns();
    drop(daemon);
    let before = scratch.read("history").samples;
    assert!(killed - before.last().unwrap().time_ns < 5_000_000_000);

    let plant = |name: &str, megabytes: u64, days: u64| {
        let file = fs::File::options().append(true).create(true).open(scratch.path(name)).unwrap();
        file.set_len(file.metadata().unwrap().len() + (megabytes << 20)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(24 * days)).unwrap();
        scratch.path(name)
    };
    let gone = [
        plant("history/history-20200101T000000.000Z.v8tap", 0, 15),
        plant("history/history-20200102T000000.000Z.v8tap", 20, 1),
    ];
    let staying = [
        plant("history/mine.v8tap", 20, 99),
        plant("history/history-notes.v8tap", 0, 99),
        plant(&kept, 0, 99),
    ];
    let daemon = scratch.daemon(&scope, "[history]\nmax_size = '10 MB'");
    target.works_for(0.5);
    daemon.terminate();
    assert!(gone.iter().all(|path| !path.exists()) && staying.iter().all(|path| path.exists()));
    assert!(scratch.read("history").samples.len() > before.len() + 20);
}

#[test]
fn full_disk_is_reported_damages_nothing_and_ends() {
    let scratch = Scratch::new();
    let target = scratch.start_workload(&js(NODE, &[], "service.cjs"));
    let script = format!(
        r#"mkdir history; mount -t tmpfs -o size=2m none history; exec "$1" daemon --dir history -F 997 -p {}"#,
        target.pid()
    );
    let mut daemon = scratch.shell(r#"exec unshare --mount sh -c "$1" sh "$0""#, &[script]);
    daemon.says("Ready");
    let history = format!("/proc/{}/cwd/history", daemon.pid());
    target.works_for(0.3);
    snapshot(&mut daemon);
    fs::write(format!("{history}/filler"), vec![0; 4 << 20]).unwrap_err();
    assert!(daemon.says("cannot write the history").contains("No space left"));
    daemon.signal(Signal::USR1);
    daemon.says("No snapshot was written");
    fs::remove_file(format!("{history}/filler")).unwrap();
    let freed = now_ns();
    daemon.says("The history is being written again");
    target.works_for(0.3);
    snapshot(&mut daemon);
    daemon.signal(Signal::STOP);
    let recording = scratch.read(&history);
    assert_eq!(recording.stderr, "");
    let times = recording.through("divide").into_iter().map(|sample| sample.time_ns);
    assert!(times.clone().min() < Some(freed) && times.max() > Some(freed));
}

#[test]
fn files_that_a_target_names_hang_nothing_and_do_not_starve_the_others() {
    let scratch = Scratch::new();
    scratch
        .shell("mkfifo fifo.map; ln -s /dev/zero device.map; truncate -s 1T sparse.map", &[])
        .finish()
        .succeeded();
    let script = "for (const map of ['fifo', 'device', 'sparse']) {
        const f = require('vm').runInThisContext(`() => { for (let i = 0; i < 5e6; i++); }\\n//# sourceMappingURL=${map}.map`, `${process.cwd()}/${map}.js`);
        setInterval(f, 10);
    }
    console.log('ready')";
    let mapped =
        scratch.start_workload(&[crate::support::runtime(NODE), "-e".into(), script.into()]);
    let noisy = scratch.start_workload(&js("deno", &["--perf-basic-prof"], "shares.cjs"));
    let mut daemon = scratch.daemon(&format!("-p {},{}", mapped.pid(), noisy.pid()), "");
    fs::File::options()
        .write(true)
        .open(format!("/tmp/perf-{}.map", noisy.pid()))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    assert!(
        daemon.says(&format!("process {}: its perf map", noisy.pid())).contains("no longer read")
    );
    mapped.works_for(0.5);
    let memory = procfs::process::Process::new(daemon.pid() as i32)
        .unwrap()
        .status()
        .unwrap()
        .vmhwm
        .unwrap();
    let said = daemon.terminate().stderr;
    assert!(
        memory < 200 << 10 && said.matches("keeps its generated names").count() == 3,
        "{memory} KiB\n{said}"
    );
    assert!(scratch.read(&format!("history --pid {}", mapped.pid())).samples.len() > 30);
}
