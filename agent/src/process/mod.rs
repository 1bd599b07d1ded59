//! One target: its identity, maps, threads and memory, and its files, opened safely.

mod maps;
mod memory;
mod root;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

pub use maps::{FileId, Mapping};
pub use memory::Memory;
use procfs::FromRead;
use procfs::process::{Stat, Status};
pub use root::{Opener, Root};
use rustix::fs::{Mode, OFlags, fcntl_getfl, openat};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

/// V8 opens its files as it starts, so they have low numbers; a server may have a million more.
const DESCRIPTORS_SEARCHED: usize = 256;

/// Reads a clock, in nanoseconds.
pub fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The clock of samples and of V8's records.
pub fn now() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// A process. It is held by descriptors, so a later one with the same pid is never read instead.
#[derive(Debug)]
pub struct Process {
    /// Its pid, in the agent's namespace.
    pub pid: u32,
    /// When it started, in clock ticks since boot.
    pub start: u64,
    /// Its pid in its own namespace, which V8 puts in the names of its files.
    pub own_pid: u32,
    pidfd: OwnedFd,
    directory: File,
}

/// A file that a process has open.
#[derive(Debug)]
pub struct OpenFile {
    /// Its descriptor in that process.
    pub descriptor: u32,
    /// Its name, without the folder.
    pub name: String,
}

/// Where a thread is blocked.
#[derive(Debug, PartialEq, Eq)]
pub struct Blocked {
    /// The number of its system call, if it is in one.
    pub call: Option<usize>,
    /// Its stack pointer.
    pub sp: u64,
}

impl Process {
    /// Finds the process `pid`.
    pub fn open(pid: u32) -> io::Result<Self> {
        let raw = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
        let pidfd = pidfd_open(raw, PidfdFlags::empty())?;
        let directory = File::open(format!("/proc/{pid}"))?;
        let mut process = Self { pid, start: 0, own_pid: pid, pidfd, directory };
        process.start = process.parse::<Stat>("stat")?.starttime;
        let nested = process.parse::<Status>("status")?.nspid.unwrap_or_default();
        process.own_pid = nested.last().map_or(pid, |&own| own as u32);
        Ok(process)
    }

    fn path(&self, entry: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{entry}", self.directory.as_raw_fd()).into()
    }

    /// Names and paths in `/proc` are arbitrary bytes.
    fn text(&self, entry: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(16 << 10);
        let file = openat(&self.directory, entry, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        File::from(file).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn parse<T: FromRead>(&self, entry: &str) -> io::Result<T> {
        T::from_read(self.text(entry)?.as_bytes()).map_err(io::Error::other)
    }

    /// The numbers in one of its folders, in order.
    fn numbers(&self, folder: &str) -> io::Result<impl Iterator<Item = u32>> {
        Ok(fs::read_dir(self.path(folder))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
    }

    /// A descriptor that becomes readable when the process exits.
    pub fn exit_descriptor(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// Its name, or that of its main thread.
    pub fn name(&self) -> String {
        self.thread_name(self.pid)
    }

    /// How long ago it started.
    pub fn age(&self) -> Duration {
        let started = self.start * (1_000_000_000 / procfs::ticks_per_second());
        Duration::from_nanos(nanoseconds(ClockId::Boottime).saturating_sub(started))
    }

    /// Its threads; none once it has exited.
    pub fn threads(&self) -> Vec<u32> {
        self.numbers("task").map(Iterator::collect).unwrap_or_default()
    }

    /// Its memory, until its next exec.
    pub fn memory(&self) -> io::Result<Memory> {
        File::open(self.path("mem")).map(Memory::new)
    }

    /// Its root folder and its user, as they are now.
    pub fn root(&self) -> io::Result<Root> {
        Root::new(&self.path("root"), &self.parse("status")?)
    }

    /// The first files that it has open.
    pub fn open_files(&self) -> Vec<OpenFile> {
        let named = |descriptor| {
            let link = fs::read_link(self.path(&format!("fd/{descriptor}"))).ok()?;
            let name = link.file_name()?.to_str()?;
            Some(OpenFile { descriptor, name: maps::without_deleted_mark(name).into() })
        };
        self.numbers("fd")
            .into_iter()
            .flatten()
            .take(DESCRIPTORS_SEARCHED)
            .filter_map(named)
            .collect()
    }

    /// Opens the regular file that it has open for reading as `descriptor`.
    pub fn reopen(&self, descriptor: u32) -> io::Result<File> {
        let Ok(theirs) = pidfd_getfd(&self.pidfd, descriptor as i32, PidfdGetfdFlags::empty())
        else {
            // Yama forbids that to a user's own processes, but not opening their files.
            let mut options = File::options();
            let file = options
                .read(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(self.path(&format!("fd/{descriptor}")))?;
            return if self.root()?.owns(&file) {
                regular(file)
            } else {
                Err(io::ErrorKind::PermissionDenied.into())
            };
        };
        // Checking the target's own descriptor, once it is ours, leaves it no moment to swap files.
        if fcntl_getfl(&theirs)?.intersects(OFlags::WRONLY | OFlags::PATH) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        // The offset is shared with the target, so this file is only ever read with `pread`.
        regular(theirs.into())
    }

    /// Its working folder.
    pub fn folder(&self) -> io::Result<PathBuf> {
        fs::read_link(self.path("cwd"))
    }

    /// Its arguments, each followed by a NUL.
    pub fn command_line(&self) -> String {
        self.text("cmdline").unwrap_or_default()
    }

    /// The file that it runs.
    pub fn program(&self) -> Option<String> {
        let path = fs::read_link(self.path("exe")).ok()?;
        Some(maps::without_deleted_mark(&path.to_string_lossy()).into())
    }

    /// Its real user id.
    pub fn user(&self) -> Option<u32> {
        Some(self.parse::<Status>("status").ok()?.ruid)
    }

    /// Its control group in each hierarchy, the unified one last.
    pub fn cgroups(&self) -> Vec<String> {
        let text = self.text("cgroup").unwrap_or_default();
        text.lines().filter_map(|line| Some(line.splitn(3, ':').nth(2)?.into())).collect()
    }

    /// Where one of its threads is blocked; `None` if it could run. Fails if the thread has gone.
    pub fn blocked(&self, thread: u32) -> io::Result<Option<Blocked>> {
        // `running`, or the number, the arguments, the stack pointer and the program counter.
        let text = self.text(&format!("task/{thread}/syscall"))?;
        let sp = text
            .split(' ')
            .nth_back(1)
            .and_then(|sp| u64::from_str_radix(sp.strip_prefix("0x")?, 16).ok());
        Ok(sp.map(|sp| Blocked {
            call: text.split(' ').next().and_then(|call| call.parse().ok()),
            sp,
        }))
    }

    /// The name of one of its threads.
    pub fn thread_name(&self, thread: u32) -> String {
        self.text(&format!("task/{thread}/comm")).unwrap_or_default().trim_end().into()
    }
}

/// Refuses devices, pipes and folders.
fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}
