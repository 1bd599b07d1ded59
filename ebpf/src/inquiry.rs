//! Answers the agent's question about a thread that no event would sample, as it is not running.
//!
//! The agent runs this program itself. It finds the thread in the kernel's lists, which may change
//! meanwhile: every read is one that can fail, and the agent checks the answer against `/proc`.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use v8tap_common::record::ThreadState;

use crate::kernel::{self, CONTINUE, STOP, Task, field, reload};
use crate::maps::{THREAD_STATE, settings};
use crate::{ARCH, lineage};

/// There are no more pids.
const MAX_TASKS: usize = 1 << 22;

/// A search through a circular list, which has come round when it is at `head` again.
struct Search<'a> {
    state: &'a mut ThreadState,
    head: u64,
    wanted: u32,
}

/// Its arguments are a pid and a tid. The answer is in `THREAD_STATE`.
#[raw_tracepoint]
#[allow(clippy::needless_pass_by_value, reason = "the macro passes it")]
fn on_inquiry(context: RawTracePointContext) -> i32 {
    answer(context.arg::<u64>(0) as u32, context.arg::<u64>(1) as u32);
    0
}

#[inline(always)]
fn answer(pid: u32, tid: u32) -> Option<()> {
    // SAFETY: the agent asks one question at a time.
    let state = unsafe { &mut *THREAD_STATE.get_ptr_mut(0)? };
    state.stack_top = 0;
    lineage::target(pid)?;
    let agent = Task::current();

    let head =
        field::<u64>(agent.0, settings().task_group_leader) + u64::from(settings().task_tasks);
    state.cursor = head;
    kernel::repeat(MAX_TASKS, &mut Search { state, head, wanted: pid }, next_process);
    let leader = task_at(state, settings().task_tasks);
    (leader.pid() == pid).then_some(())?;

    let head =
        field::<u64>(leader.0, settings().task_signal) + u64::from(settings().signal_thread_head);
    state.cursor = head;
    kernel::repeat(MAX_TASKS, &mut Search { state, head, wanted: tid }, next_thread);
    let thread = task_at(state, settings().task_thread_node);
    (thread.tid() == tid && thread.pid() == pid).then_some(())?;

    // Every task has its registers at one place in its kernel stack. Going through the map makes a
    // number of the pointer.
    state.cursor = kernel::user_registers();
    let place = reload(&state.cursor).wrapping_sub(field(agent.0, settings().task_stack));
    let registers = place.wrapping_add(field(thread.0, settings().task_stack));
    kernel::read_kernel(&mut state.registers[..ARCH.register_words], registers);
    state.stack_top = thread.stack_top(state.registers[usize::from(ARCH.sp)]);
    Some(())
}

#[inline(always)]
fn task_at(state: &ThreadState, link: u32) -> Task {
    Task(reload(&state.cursor).wrapping_sub(link.into()))
}

impl Search<'_> {
    #[inline(always)]
    fn step(&mut self, link: u32, number: impl FnOnce(Task) -> u32) -> i64 {
        let next: u64 = field(reload(&self.state.cursor), 0);
        self.state.cursor = next;
        let goes_on = next != self.head && next != 0;
        if goes_on && number(task_at(self.state, link)) != self.wanted { CONTINUE } else { STOP }
    }
}

extern "C" fn next_process(_: u32, search: &mut Search) -> i64 {
    search.step(settings().task_tasks, Task::pid)
}

extern "C" fn next_thread(_: u32, search: &mut Search) -> i64 {
    search.step(settings().task_thread_node, Task::tid)
}
