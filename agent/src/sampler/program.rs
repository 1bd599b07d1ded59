//! Loads the eBPF object that is built into the binary.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use aya::maps::{Map, MapError};
use aya::programs::{PerfEvent, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use v8tap_common::tables::Settings;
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
    pub fn load(frequency: u32) -> Result<Self> {
        let cpus = aya::util::nr_cpus()
            .map_err(|(_, error)| error)
            .context("cannot count the CPUs")? as u32;
        // Room for the stack copies of a cold start, which dwarf the samples.
        let ring_bytes = (frequency * cpus.min(16))
            .saturating_mul(2048)
            .clamp(2 << 20, 32 << 20)
            .next_power_of_two();
        let settings = Bytes(settings(ring_bytes)?);
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("SCRATCH", cpus)
            .map_max_entries("RECORDS", ring_bytes)
            .load(OBJECT)?;
        for (name, tracepoint) in [("on_fork", "task_newtask"), ("on_exec", "sched_process_exec")] {
            let program: &mut RawTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
            program.load()?;
            program.attach(tracepoint)?;
        }
        let program: &mut PerfEvent =
            ebpf.program_mut("on_sample").context("on_sample")?.try_into()?;
        program.load()?;
        Ok(Self(ebpf))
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

fn settings(ring_bytes: u32) -> Result<Settings> {
    let btf = Btf::of_running_kernel()?;
    // A kernel without pid namespaces has no such file.
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").map_or(FIRST_PID_NAMESPACE, |file| file.ino());
    Ok(Settings {
        pid_namespace: if namespace == FIRST_PID_NAMESPACE { 0 } else { namespace as u32 },
        ring_bytes,
        task_tgid: btf.offset("task_struct.tgid")?,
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
