//! Keeps the set of targets true through forks and execs, before the new code can be sampled, and
//! tells the agent what becomes of their threads.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use v8tap_common::record::{ThreadEvent, kind};
use v8tap_common::tables::Target;

use crate::kernel::{self, Task};
use crate::maps::{RECORDS, TARGETS};

const CLONE_THREAD: u64 = 0x1_0000;

/// The target with this pid, if there is one.
#[inline(always)]
pub fn target(pid: u32) -> Option<Target> {
    // SAFETY: the entry is copied at once, and any bits are a valid `Target`.
    unsafe { TARGETS.get(pid) }.copied()
}

/// Tells the agent of `task`, if its process is sampled.
#[inline(always)]
fn tell(kind: u32, task: Task, wake: u32) {
    let pid = task.pid();
    if target(pid).is_some_and(|target| target.flags & Target::SAMPLED != 0) {
        let event = ThreadEvent { kind, pid, tid: task.tid().into(), time: kernel::now() };
        let _ = RECORDS.output::<ThreadEvent>(&event, wake.into());
    }
}

/// Attached only while time off the CPU is sampled.
#[raw_tracepoint(tracepoint = "sched_switch")]
#[allow(clippy::needless_pass_by_value, reason = "the macro passes it")]
fn on_switch(context: RawTracePointContext) -> i32 {
    tell(kind::RESUMED, Task(context.arg(2)), BPF_RB_NO_WAKEUP);
    0
}

#[raw_tracepoint(tracepoint = "task_newtask")]
#[allow(clippy::needless_pass_by_value, reason = "the macro passes it")]
fn on_fork(context: RawTracePointContext) -> i32 {
    if context.arg::<u64>(1) & CLONE_THREAD != 0 {
        tell(kind::STARTED, Task(context.arg(0)), BPF_RB_NO_WAKEUP);
        return 0;
    }
    let child = Task(context.arg(0)).pid();
    let _ = match target(kernel::current_pid()) {
        Some(parent) if parent.flags & Target::FOLLOWED != 0 => {
            TARGETS.insert(child, Target { image: kernel::now(), ..parent }, 0)
        }
        // A pid is reused only by a fork, so no stranger is ever sampled under a dead target's.
        _ => TARGETS.remove(child),
    };
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(_: RawTracePointContext) -> i32 {
    let pid = kernel::current_pid();
    if let Some(before) = target(pid) {
        let _ = TARGETS.insert(
            pid,
            Target { image: kernel::now(), flags: before.flags | Target::SAMPLED },
            0,
        );
        tell(kind::EXECUTED, Task::current(), BPF_RB_FORCE_WAKEUP);
    }
    0
}
