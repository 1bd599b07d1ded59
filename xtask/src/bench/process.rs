//! A child process that can be paused, and that never outlives the benchmark.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

/// How long a process may stay silent when a line is due from it.
const PATIENCE: Duration = Duration::from_mins(1);

/// What a process used in its whole life.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub peak_bytes: u64,
}

/// A child, killed on drop.
pub struct Process {
    name: String,
    pub child: Child,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(
        command: impl Into<Command>,
        streams: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let mut command = command.into();
        let name = command.get_program().display().to_string();
        // A paused child would not notice a Ctrl-C, and would stay for ever.
        let die_with_parent = || Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(die_with_parent) };
        #[cfg(target_env = "gnu")]
        // SAFETY: the call takes a number.
        unsafe {
            // A child's peak memory starts at what this process has resident when it forks.
            libc::malloc_trim(0);
        }
        let child =
            streams(&mut command).spawn().with_context(|| format!("could not run {name}"))?;
        Ok(Self { name, child })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Returns once every thread has stopped.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let events = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = process::waitid(WaitId::Pid(self.pid()), events)?;
        ensure!(status.is_some_and(|status| status.stopped()), "{} ended early", self.name);
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(process::kill_process(self.pid(), signal)?)
    }

    /// Writes a line to its standard input.
    pub fn tell(&mut self, line: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("standard input is closed")?;
        Ok(stdin.write_all(format!("{line}\n").as_bytes())?)
    }

    /// Waits for it to succeed, or to die of the SIGINT that ends a recording.
    pub fn wait(mut self) -> Result<Usage> {
        let usage = usage_at_exit(self.pid())?;
        let status = self.child.wait()?;
        let interrupted = status.signal() == Some(libc::SIGINT);
        if !status.success() && !interrupted {
            let messages = self.child.stderr.take().map(io::read_to_string).transpose()?;
            bail!("{} failed ({status}) {}", self.name, messages.unwrap_or_default());
        }
        Ok(usage)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both do nothing to a child that has been waited for.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Waits for `pid` to exit, and leaves it to be reaped.
fn usage_at_exit(pid: Pid) -> Result<Usage> {
    let mut usage = libc::rusage::default();
    let (pid, options) = (pid.as_raw_pid(), libc::WEXITED | libc::WNOWAIT);
    let no_info = std::ptr::null_mut::<libc::siginfo_t>();
    // SAFETY: Linux's waitid takes a null `siginfo`, and as a fifth argument an `rusage` to fill.
    let result = unsafe {
        libc::syscall(libc::SYS_waitid, libc::P_PID, pid, no_info, options, &raw mut usage)
    };
    ensure!(result == 0, io::Error::last_os_error());
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok(Usage {
        cpu: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

/// Whether `pipe` has something to read, or closes, within `limit`.
pub fn readable_within(pipe: &impl AsFd, limit: Duration) -> Result<bool> {
    let limit = Timespec::try_from(limit)?;
    Ok(poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&limit))? > 0)
}

/// Reads up to a line that starts with `prefix`, and returns the rest of that line. It reads no
/// further, so that [`readable_within`] still sees what follows.
pub fn await_line(pipe: &mut (impl Read + AsFd), prefix: &str) -> Result<String> {
    let mut text = Vec::new();
    loop {
        let mut byte = [0];
        let more = readable_within(pipe, PATIENCE)? && pipe.read(&mut byte)? == 1;
        text.extend(byte);
        let text = String::from_utf8_lossy(&text);
        ensure!(more, "expected a line that starts with {prefix:?}, but got: {text}");
        if byte == *b"\n"
            && let Some(rest) = text.lines().last().and_then(|line| line.strip_prefix(prefix))
        {
            return Ok(rest.to_owned());
        }
    }
}
