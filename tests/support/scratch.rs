//! A folder that holds the workloads, in which a test runs its commands.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::running::remove_perf_map;
use super::{Finished, Recording, Running, v8tap_binary};

/// The workloads are built in, so that the tests run in a guest that has no checkout.
macro_rules! workloads {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../workloads/", $name)))),*] };
}

pub struct Scratch {
    folder: tempfile::TempDir,
    /// What every `record` gets after its own options.
    options: &'static str,
}

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("v8tap test ").tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let workloads = workloads![
            "addon.c",
            "addon.cjs",
            "callers.cjs",
            "churn.cjs",
            "common.cjs",
            "compile.cjs",
            "deopts.cjs",
            "family.cjs",
            "interpreted.cjs",
            "libraries.cjs",
            "names.cjs",
            "oversized.cjs",
            "page.html",
            "readers.mjs",
            "recursion.cjs",
            "shares.cjs",
            "workers.cjs",
            "zlib.cjs",
            "sites.mjs",
            "generations.cjs",
            "inlined.cjs",
            "wasm.cjs",
            "app.cjs",
            "million.cjs",
            "throwaway.cjs",
            "stalls.cjs",
            "service.cjs",
            "receiver.py",
            "browse.mjs",
        ];
        for (name, text) in workloads {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self { folder, options: "" }
    }

    /// One whose recordings name JS from files only.
    pub fn without_heap() -> Self {
        Self { options: " --no-heap", ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The names of its files that end in `suffix`.
    pub fn files(&self, suffix: &str) -> Vec<String> {
        let names = fs::read_dir(&self.folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.ends_with(suffix)).collect()
    }

    pub fn start(&self, words: &[impl AsRef<OsStr>]) -> Running {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .env("NO_COLOR", "1")
            .env("DENO_NO_UPDATE_CHECK", "1");
        Running::start(
            command
                .env("DENO_DIR", self.path("deno"))
                .env_remove("SUDO_UID")
                .env_remove("JOURNAL_STREAM")
                .env("NO_PROXY", "127.0.0.1")
                .env_remove("NODE_OPTIONS"),
        )
    }

    /// Starts a workload, and waits until it is warm.
    pub fn start_workload(&self, words: &[String]) -> Running {
        let mut running = self.start(words);
        running.prints("ready");
        running
    }

    /// Starts a shell command, in which `$0` is v8tap and `$@` is `words`.
    pub fn shell(&self, script: &str, words: &[String]) -> Running {
        self.start(&[&["sh".into(), "-c".into(), script.into(), v8tap_binary()], words].concat())
    }

    /// Starts v8tap with `arguments`, which are split at spaces, and then `more`.
    pub fn start_v8tap(&self, arguments: &str, more: &[String]) -> Running {
        let words = std::iter::once(v8tap_binary()).chain(arguments.split(' ').map(Into::into));
        self.start(&words.chain(more.iter().cloned()).collect::<Vec<_>>())
    }

    pub fn v8tap(&self, arguments: &str) -> Finished {
        self.start_v8tap(arguments, &[]).finish()
    }

    /// Records a command from start to exit, into `out.v8tap`.
    pub fn record_command(&self, words: &[String]) -> Recording {
        let recording = self.read_after(
            self.start_v8tap(&format!("record -o out.v8tap{} --", self.options), words),
        );
        recording
            .samples
            .iter()
            .map(|sample| sample.pid)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .for_each(remove_perf_map);
        recording
    }

    /// Starts recording `pid` into `out.v8tap`, and waits until sampling has begun.
    pub fn attach(&self, pid: u32, options: &[&str]) -> Running {
        let options: Vec<String> = options.iter().map(ToString::to_string).collect();
        let mut recorder =
            self.start_v8tap(&format!("record -o out.v8tap -p {pid}{}", self.options), &options);
        recorder.says("Sampling");
        recorder
    }

    /// Records `target` while it uses so much CPU time.
    pub fn record(&self, target: &Running, seconds: f64) -> Recording {
        let recorder = self.attach(target.pid(), &[]);
        target.works_for(seconds);
        self.stop(recorder)
    }

    /// Starts a workload, and records it once it is warm.
    pub fn record_workload(&self, words: &[String], seconds: f64) -> Recording {
        self.record(&self.start_workload(words), seconds)
    }

    pub fn stop(&self, recorder: Running) -> Recording {
        recorder.signal(Signal::INT);
        self.read_after(recorder)
    }

    /// Waits for `recorder` to succeed, and reads its `out.v8tap`.
    pub fn read_after(&self, recorder: Running) -> Recording {
        let Finished { stdout, stderr, .. } = recorder.finish().succeeded();
        Recording { stdout, stderr, ..self.read("out.v8tap") }
    }

    pub fn read(&self, name: &str) -> Recording {
        let exported = self.v8tap(&format!("export {name} --format jsonl")).succeeded();
        let samples =
            exported.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Recording { samples, stdout: String::new(), stderr: exported.stderr }
    }

    /// Starts the daemon on the folder `history` with `config`, and waits until it samples.
    pub fn daemon(&self, scope: &str, config: &str) -> Running {
        fs::write(self.path("v8tap.toml"), config).unwrap();
        let mut daemon =
            self.start_v8tap(&format!("daemon --dir history --config v8tap.toml {scope}"), &[]);
        daemon.says("Ready");
        daemon
    }

    /// The JSON report on `out.v8tap`.
    pub fn report(&self, options: &str) -> serde_json::Value {
        self.json(&format!("report out.v8tap --json {options}"))
    }

    /// What v8tap prints, as JSON.
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.v8tap(arguments).succeeded().stdout).unwrap()
    }
}
