//! What sampling needs of the machine, and what to do where it is missing.

use std::os::unix::fs::MetadataExt;

use anyhow::{Error, Result, ensure};
use aya::util::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

/// The kernel gives its first user namespace this inode.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// What to do when a target's memory and files cannot be read.
pub const MISSING_PTRACE: &str =
    "run v8tap with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

/// What eBPF needs.
pub(super) fn check_privileges() -> Result<()> {
    let missing = missing_capabilities(capabilities(None)?.effective).join(" and ");
    ensure!(
        missing.is_empty(),
        "eBPF needs {missing}: run v8tap with sudo, or in a container add them with --cap-add"
    );
    Ok(())
}

/// What any sampling needs.
pub(super) fn check(frequency: u32) -> Result<()> {
    ensure!(
        std::fs::read_link("/proc/self")
            .is_ok_and(|pid| pid.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is not that of v8tap's pid namespace: mount it again (unshare --mount-proc)"
    );
    if let Ok(Ok(most)) = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate")
        .map(|text| text.trim().parse())
    {
        ensure!(
            frequency <= most,
            "the kernel allows {most} samples a second: lower -F, or raise kernel.perf_event_max_sample_rate"
        );
    }
    Ok(())
}

fn missing_capabilities(held: CapabilitySet) -> Vec<&'static str> {
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing =
        needed.into_iter().filter(|&(one, _)| !held.intersects(one | CapabilitySet::SYS_ADMIN));
    missing.map(|(_, name)| name).collect()
}

/// Adds the likely cause to a failure to load the program. The version is looked at only now, as
/// distributions backport what is needed.
pub(super) fn explain(error: Error) -> Error {
    let contained = std::fs::metadata("/proc/self/ns/user")
        .is_ok_and(|file| file.ino() != FIRST_USER_NAMESPACE);
    error.context(cause(KernelVersion::current().ok(), contained))
}

fn cause(kernel: Option<KernelVersion>, in_user_namespace: bool) -> String {
    match kernel {
        Some(kernel) if kernel < KernelVersion::new(5, 17, 0) => {
            format!("Linux {kernel} is too old: v8tap needs 5.17 or later, so upgrade the kernel")
        }
        _ if in_user_namespace => {
            "the kernel allows no eBPF from a user namespace: run v8tap on the host, \
             or in a container that shares the host's users (--userns=host)"
                .into()
        }
        _ => "cannot load the eBPF program (seccomp, lockdown or a security module may forbid bpf)"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_named_with_the_version_needed() {
        let message = cause(Some(KernelVersion::new(5, 15, 90)), false);
        assert!(message.contains("5.15.90 is too old") && message.contains("5.17"), "{message}");
        assert!(!cause(Some(KernelVersion::new(6, 1, 0)), false).contains("too old"));
    }
}
