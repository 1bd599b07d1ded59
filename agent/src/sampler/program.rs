//! Loads the eBPF object that is built into the binary.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::programs::{PerfEvent, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use v8tap_common::tables::{MAX_ADDRESS_SPACES, MAX_TARGETS, Settings};
use zerocopy::{FromBytes, IntoBytes};

use super::btf::Btf;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/aarch64.o");

const THREAD_POINTER: &str = if cfg!(target_arch = "aarch64") {
    "task_struct.thread.uw.tp_value"
} else {
    "task_struct.thread.fsbase"
};
/// The kernel gives its first pid namespace this inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Lets aya copy a type that zerocopy has shown to be plain data.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bytes<T>(pub T);

// SAFETY: `FromBytes` and `IntoBytes` mean that any bits are valid and that there is no padding.
unsafe impl<T: FromBytes + IntoBytes + Copy + 'static> aya::Pod for Bytes<T> {}

pub(super) struct Program(Ebpf);

impl Program {
    /// `rate` is how many samples a CPU may take in a second, and `targets` the most that there will be.
    pub fn load(rate: u32, targets: u32) -> Result<Self> {
        let cpus = aya::util::nr_cpus()
            .map_err(|(_, error)| error)
            .context("cannot count the CPUs")? as u32;
        // Room for the stack copies of a cold start, which dwarf the samples.
        let ring_bytes =
            (rate * cpus.min(16)).saturating_mul(1024).clamp(2 << 20, 32 << 20).next_power_of_two();
        let settings = Bytes(settings(ring_bytes)?);
        let mut ebpf = loader_without_btf()?
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("SCRATCH", cpus)
            .map_max_entries("TARGETS", targets.min(MAX_TARGETS))
            .map_max_entries("ADDRESS_SPACES", targets.min(MAX_ADDRESS_SPACES))
            .map_max_entries("RECORDS", ring_bytes)
            .load(OBJECT)?;
        let program: &mut PerfEvent =
            ebpf.program_mut("on_sample").context("on_sample")?.try_into()?;
        program.load()?;
        let mut program = Self(ebpf);
        program.attach("on_fork", "task_newtask")?;
        program.attach("on_exec", "sched_process_exec")?;
        program.load_tracepoint("on_inquiry")?;
        program.load_tracepoint("on_symbol")?;
        Ok(program)
    }

    fn load_tracepoint(&mut self, name: &'static str) -> Result<&mut RawTracePoint> {
        let program: &mut RawTracePoint = self.0.program_mut(name).context(name)?.try_into()?;
        program.load()?;
        Ok(program)
    }

    pub fn attach(&mut self, name: &'static str, tracepoint: &str) -> Result<()> {
        self.load_tracepoint(name)?.attach(tracepoint)?;
        Ok(())
    }

    /// Runs one of the programs that answer a question.
    pub fn run(&self, name: &str, arguments: [u64; 2]) -> Option<()> {
        let program: &RawTracePoint = self.0.program(name)?.try_into().ok()?;
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&arguments);
        program.test_run(options).ok().map(drop)
    }

    pub fn sampling_program(&self) -> Result<OwnedFd> {
        Ok(self.0.program("on_sample").context("on_sample")?.fd()?.as_fd().try_clone_to_owned()?)
    }

    pub fn take_map<T: TryFrom<Map, Error = MapError>>(&mut self, name: &'static str) -> Result<T> {
        Ok(self.take_raw_map(name)?.try_into()?)
    }

    pub fn take_raw_map(&mut self, name: &'static str) -> Result<Map> {
        self.0.take_map(name).context(name)
    }
}

/// A new loader parses the kernel's BTF if it can open that, which takes more memory than a whole
/// recording does. The program has no use for it, and no other thread is at work yet.
fn loader_without_btf<'a>() -> Result<EbpfLoader<'a>> {
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..open_files })?;
    let loader = EbpfLoader::new();
    setrlimit(Resource::Nofile, open_files)?;
    Ok(loader)
}

fn settings(ring_bytes: u32) -> Result<Settings> {
    let btf = Btf::of_running_kernel()?;
    // A kernel without pid namespaces has no such file.
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").map_or(FIRST_PID_NAMESPACE, |file| file.ino());
    Ok(Settings {
        pid_namespace: if namespace == FIRST_PID_NAMESPACE { 0 } else { namespace as u32 },
        ring_bytes,
        task_tgid: btf.offset("task_struct.tgid")?,
        task_pid: btf.offset("task_struct.pid")?,
        task_tasks: btf.offset("task_struct.tasks")?,
        task_thread_node: btf.offset("task_struct.thread_node")?,
        task_signal: btf.offset("task_struct.signal")?,
        task_stack: btf.offset("task_struct.stack")?,
        signal_thread_head: btf.offset("signal_struct.thread_head")?,
        mm_exec_vm: btf.offset("mm_struct.exec_vm")?,
        task_group_leader: btf.offset("task_struct.group_leader")?,
        task_thread_pid: btf.offset("task_struct.thread_pid")?,
        task_mm: btf.offset("task_struct.mm")?,
        task_thread_pointer: btf.offset(THREAD_POINTER)?,
        mm_start_stack: btf.offset("mm_struct.start_stack")?,
        pid_level: btf.offset("pid.level")?,
        pid_numbers: btf.offset("pid.numbers")?,
        namespace_inode: btf.offset("pid_namespace.ns.inum")?,
    })
}
