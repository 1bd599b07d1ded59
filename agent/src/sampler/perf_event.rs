//! Opens perf events.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// What an event watches.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    /// Whatever runs.
    Everything,
    /// A thread, and the threads that it starts.
    Thread(u32),
    /// The programs that the calling thread starts, from their exec on, and their descendants.
    Children,
}

pub(super) fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the CPUs")
}

/// A software event of the kind `config`.
pub(super) fn software(config: u32) -> perf_event_attr {
    perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: sys::PERF_TYPE_SOFTWARE,
        config: config.into(),
        ..Default::default()
    }
}

/// A timer that fires `frequency` times in each second of CPU time.
pub(super) fn timer(frequency: u32) -> perf_event_attr {
    let mut attributes = software(sys::PERF_COUNT_SW_CPU_CLOCK);
    attributes.__bindgen_anon_1.sample_period = period(frequency);
    attributes.set_exclude_idle(1);
    attributes
}

/// The nanoseconds between two samples.
pub(super) fn period(frequency: u32) -> u64 {
    1_000_000_000 / u64::from(frequency)
}

/// Opens an event on one CPU, or on any. `None` if the thread has exited.
pub(super) fn open(
    mut attributes: perf_event_attr,
    scope: Scope,
    cpu: Option<u32>,
) -> Result<Option<OwnedFd>> {
    let pid = match scope {
        Scope::Everything => -1,
        Scope::Thread(thread) => {
            attributes.set_inherit(1);
            attributes.set_inherit_thread(1);
            thread as i32
        }
        Scope::Children => {
            attributes.set_inherit(1);
            attributes.set_disabled(1);
            attributes.set_enable_on_exec(1);
            0
        }
    };
    open_as(attributes, pid, cpu)
}

fn open_as(mut attributes: perf_event_attr, pid: i32, cpu: Option<u32>) -> Result<Option<OwnedFd>> {
    let (on_cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), sys::PERF_FLAG_FD_CLOEXEC.into());
    // SAFETY: `attributes` is initialized, and states its own size.
    match checked(unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, pid, on_cpu, -1, flags) }) {
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(descriptor) => Ok(Some(unsafe { OwnedFd::from_raw_fd(descriptor) })),
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        // Before Linux 5.13, what follows a thread's threads follows its children too.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) && attributes.inherit_thread() == 1 => {
            attributes.set_inherit_thread(0);
            open_as(attributes, pid, cpu)
        }
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            Err(error).context("watching a target takes a descriptor for each thread and CPU: raise `ulimit -Hn`")
        }
        Err(error) => Err(error).context("cannot open a perf event (seccomp may forbid it, and kernel.perf_event_paranoid above 2 does without CAP_SYS_ADMIN): run v8tap with sudo"),
    }
}

/// Runs `program` whenever `event` fires.
pub(super) fn attach_program(event: &OwnedFd, program: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes two descriptors, which are open.
    checked(unsafe {
        perf_event_open_sys::ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32)
    })
    .map(drop)
}

/// The same, with a `cookie` by which the program tells events apart. The link keeps the event open.
pub(super) fn link_program(event: &OwnedFd, program: &OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    const LINK_CREATE: i32 = 28;
    const PERF_EVENT: u32 = 41;
    // aya links a program only to an event that it has opened itself, and gives that no cookie.
    let (program, event) = (program.as_raw_fd() as u32, event.as_raw_fd() as u32);
    let attributes = [program, event, PERF_EVENT, 0, cookie as u32, (cookie >> 32) as u32];
    // SAFETY: `attributes` is the start of the kernel's `link_create`, and its size is given.
    let link = unsafe {
        libc::syscall(libc::SYS_bpf, LINK_CREATE, &raw const attributes, size_of_val(&attributes))
    };
    // SAFETY: the descriptor is new, and nothing else owns it.
    checked(link as i32).map(|link| unsafe { OwnedFd::from_raw_fd(link) })
}

/// Sends the records of `event` to the buffer of `owner`.
pub(super) fn share_buffer(event: &OwnedFd, owner: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes two descriptors, which are open.
    checked(unsafe {
        perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd())
    })
    .map(drop)
}

pub(super) fn disable(event: &OwnedFd) {
    // SAFETY: the call takes a descriptor, which is open.
    unsafe { perf_event_open_sys::ioctls::DISABLE(event.as_raw_fd(), 0) };
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
