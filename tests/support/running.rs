//! A process that a test has started, and that ends with it.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Generous, for the emulated guest. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(3);

pub struct Running {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

struct Lines {
    coming: Receiver<String>,
    seen: String,
}

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, coming) = channel();
        let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || {
            lines.try_for_each(|line| sender.send(String::from_utf8(line).unwrap()))
        });
        Self { coming, seen: String::new() }
    }

    /// What follows `start` in the next line that begins with it.
    fn wait_for(&mut self, start: &str) -> Option<String> {
        loop {
            let line = self.coming.recv_timeout(PATIENCE).ok()?;
            self.seen.extend([&line, "\n"]);
            if let Some(rest) = line.strip_prefix(start) {
                return Some(rest.trim().into());
            }
        }
    }

    fn all(&mut self) -> String {
        self.wait_for("\0");
        std::mem::take(&mut self.seen)
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            stdout: Lines::of(child.stdout.take().unwrap()),
            stderr: Lines::of(child.stderr.take().unwrap()),
            child,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The pid of its only child.
    pub fn child(&self) -> u32 {
        let process = procfs::process::Process::new(self.pid() as i32).unwrap();
        process.task_main_thread().unwrap().children().unwrap()[0]
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a line of standard output, and returns the rest of it.
    pub fn prints(&mut self, start: &str) -> String {
        self.stdout
            .wait_for(start)
            .unwrap_or_else(|| panic!("no `{start}` was printed: {}", self.stderr.all()))
    }

    /// Waits for a line of standard error, and returns the rest of it.
    pub fn says(&mut self, start: &str) -> String {
        self.stderr
            .wait_for(start)
            .unwrap_or_else(|| panic!("no `{start}` was said: {}", self.stderr.seen))
    }

    /// What has been waited through of its standard error.
    pub fn said(&self) -> &str {
        &self.stderr.seen
    }

    /// Waits until it has used this much more CPU time.
    pub fn works_for(&self, seconds: f64) {
        let until = self.cpu_seconds() + seconds;
        wait_until(|| self.cpu_seconds() >= until);
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = procfs::process::Process::new(self.pid() as i32).unwrap().stat().unwrap();
        (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
    }

    /// Ends it with SIGTERM, which it must take well.
    #[track_caller]
    pub fn terminate(self) -> Finished {
        self.signal(Signal::TERM);
        self.finish().succeeded()
    }

    pub fn finish(mut self) -> Finished {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: self.stdout.all(),
            stderr: self.stderr.all(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        remove_perf_map(self.pid());
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }
}

pub(super) fn remove_perf_map(pid: u32) {
    let _ = std::fs::remove_file(format!("/tmp/perf-{pid}.map"));
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "waited too long");
        std::thread::sleep(Duration::from_millis(5));
    }
}
