//! The kernel's helpers and structures, behind safe functions.

use core::ffi::c_void;

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, bpf_probe_read_kernel, generated as helper};

use crate::maps::settings;

/// Pid namespaces nest at most this deep.
const MAX_NAMESPACE_LEVEL: u32 = 32;
/// The size of `struct upid`: a number, then a pointer to its namespace.
const UPID_BYTES: u32 = 16;

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    /// The task's process as the agent numbers it; 0 if the agent cannot see it.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        if settings().pid_namespace == 0 {
            field(self.0, settings().task_tgid)
        } else {
            number_in_agents_namespace(field(self.0, settings().task_group_leader))
        }
    }

    /// The task as the agent numbers it.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        if settings().pid_namespace == 0 {
            field(self.0, settings().task_pid)
        } else {
            number_in_agents_namespace(self.0)
        }
    }

    /// The address of the task's `mm_struct`; 0 once it is exiting.
    #[inline(always)]
    pub fn memory(self) -> u64 {
        field(self.0, settings().task_mm)
    }

    /// An address at or above the first frame of the stack that `sp` is in. The main thread's is
    /// recorded, and glibc and musl put every other thread's local storage just above its stack.
    #[inline(always)]
    pub fn stack_top(self, sp: u64) -> u64 {
        let thread_pointer: u64 = field(self.0, settings().task_thread_pointer);
        let main: u64 = field(self.memory(), settings().mm_start_stack);
        if thread_pointer > sp && (thread_pointer < main || main < sp) {
            thread_pointer
        } else {
            main
        }
    }
}

/// The running process, as the agent numbers it.
#[inline(always)]
pub fn current_pid() -> u32 {
    if settings().pid_namespace == 0 {
        (bpf_get_current_pid_tgid() >> 32) as u32
    } else {
        Task::current().pid()
    }
}

/// The running thread, as the agent numbers it.
#[inline(always)]
pub fn current_tid() -> u32 {
    if settings().pid_namespace == 0 {
        bpf_get_current_pid_tgid() as u32
    } else {
        number_in_agents_namespace(Task::current().0)
    }
}

/// A task has a number in each namespace from the first down to its own; the pid helpers give only
/// those two.
#[inline(never)]
fn number_in_agents_namespace(task: u64) -> u32 {
    let pid: u64 = field(task, settings().task_thread_pid);
    let innermost: u32 = field(pid, settings().pid_level);
    for level in 1..=MAX_NAMESPACE_LEVEL {
        if level > innermost {
            break;
        }
        let upid = settings().pid_numbers + level * UPID_BYTES;
        if field::<u32>(field(pid, upid + 8), settings().namespace_inode)
            == settings().pid_namespace
        {
            return field(pid, upid);
        }
    }
    0
}

/// An integer field of a kernel structure; 0 if it cannot be read.
#[inline(always)]
pub fn field<T: Default>(structure: u64, offset: u32) -> T {
    // SAFETY: the helper checks the address, and `T` is an integer.
    unsafe { bpf_probe_read_kernel(structure.wrapping_add(offset.into()) as *const T) }
        .unwrap_or_default()
}

/// Fills `words` from the running process's memory, all or nothing.
#[inline(always)]
pub fn read_user(words: &mut [u64], address: u64) -> bool {
    let bytes = size_of_val(words) as u32;
    // SAFETY: the helper checks the address and writes no more than `bytes`.
    unsafe {
        helper::bpf_probe_read_user(words.as_mut_ptr().cast(), bytes, address as *const c_void) == 0
    }
}

/// The address of the registers that the running thread had when it last left user mode.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the helper is given the running task.
    unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) as u64 }
}

/// Fills `words` from the kernel's memory.
#[inline(always)]
pub fn read_kernel(words: &mut [u64], address: u64) {
    let bytes = size_of_val(words) as u32;
    // SAFETY: the helper checks the address and writes no more than `bytes`.
    unsafe {
        helper::bpf_probe_read_kernel(words.as_mut_ptr().cast(), bytes, address as *const c_void)
    };
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

/// Calls `body` with 0, 1, ... until it returns [`STOP`], at most `limit` times.
#[inline(always)]
pub fn repeat<T>(limit: usize, state: &mut T, body: extern "C" fn(u32, &mut T) -> i64) {
    // SAFETY: the kernel calls `body` with the index and `state`, and only during this call.
    unsafe {
        helper::bpf_loop(limit as u32, body as *mut c_void, core::ptr::from_mut(state).cast(), 0)
    };
}

/// What the body of [`repeat`] returns to go on.
pub const CONTINUE: i64 = 0;
/// What the body of [`repeat`] returns to stop.
pub const STOP: i64 = 1;

/// Reads `place` from memory, so that neither the compiler nor the verifier knows its value.
#[inline(always)]
pub fn reload<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

/// An index of `bits` bits that depends on all of `key`.
#[inline(always)]
pub fn hash(key: u64, bits: u32) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize
}
