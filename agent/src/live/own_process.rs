//! What sampling needs of the agent's own process.

use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};

/// The scheduler weighs this as 28 ordinary threads.
const NICENESS: i32 = -15;

/// Prepares the process, and the calling thread, to sample.
pub(super) fn prepare() -> std::io::Result<()> {
    // Without eBPF, each of a target's threads takes a descriptor for each CPU.
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files })?;
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take two numbers.
    unsafe {
        // Left alone, glibc raises this to the largest block that was freed, and then keeps such blocks.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        // Each drain would give back the pages that the next one takes.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        // Each stack is a large block, which would have all fast bins merged first.
        libc::mallopt(libc::M_MXFAST, 0);
    }
    keep_up();
    Ok(())
}

/// Among many busy targets, an ordinary share of the CPU is too little to drain their samples. A
/// priority that the user has chosen stays, and no command or other thread inherits this one.
fn keep_up() {
    let (policy, parameters) = (libc::SCHED_OTHER, libc::sched_param { sched_priority: 0 });
    // SAFETY: the calls take numbers, and a pointer to `parameters`.
    let is_not_inherited = || unsafe {
        libc::sched_getscheduler(0) == policy
            && libc::sched_setscheduler(
                0,
                policy | libc::SCHED_RESET_ON_FORK,
                &raw const parameters,
            ) == 0
    };
    if getpriority_process(None) == Ok(0) && is_not_inherited() {
        // Only root may.
        let _ = setpriority_process(None, NICENESS);
    }
}
