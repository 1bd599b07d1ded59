//! The perf events and eBPF objects of a v8tap that we started, reached through its descriptors.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::ioctls;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Copies of a process's perf events.
pub struct PerfEvents(Vec<OwnedFd>);

impl PerfEvents {
    pub fn of(pid: Pid) -> Result<Self> {
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        let copies = descriptors(pid, "[perf_event]")?
            .into_iter()
            .map(|fd| pidfd_getfd(&pidfd, fd, PidfdGetfdFlags::empty()));
        Ok(Self(copies.collect::<Result<_, _>>()?))
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        let ioctl = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.0 {
            // SAFETY: the descriptor is an open perf event, and neither request takes a pointer.
            let result = unsafe { ioctl(event.as_raw_fd(), 0) };
            ensure!(result == 0, io::Error::last_os_error());
        }
        Ok(())
    }
}

/// Makes the kernel time eBPF programs until the result is dropped.
pub fn enable_bpf_statistics() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: libc::c_int = 32;
    const RUN_TIME: u32 = 0;
    let kind = RUN_TIME;
    // SAFETY: this command's attributes are one `u32`.
    let fd = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const kind, size_of::<u32>())
    };
    ensure!(fd >= 0, "could not enable eBPF statistics: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// The sum of a statistic, such as `run_time_ns`, over a process's eBPF programs.
pub fn program_total(pid: Pid, field: &str) -> Result<f64> {
    total(pid, "bpf-prog", "prog_id", field)
}

/// The kernel memory that a process's eBPF maps take.
pub fn map_bytes(pid: Pid) -> Result<f64> {
    total(pid, "bpf-map", "map_id", "memlock")
}

/// What to add to a process's resident size for its maps: that has the mapped ones already, and the
/// ring buffer twice.
pub fn unmapped_map_bytes(pid: Pid) -> Result<f64> {
    let (maps, mut is_map, mut resident) =
        (fs::read_to_string(format!("/proc/{pid}/smaps"))?, false, 0.0);
    for line in maps.lines() {
        is_map |= line.ends_with("anon_inode:bpf-map");
        if let Some(size) = line.strip_prefix("Rss:").filter(|_| std::mem::take(&mut is_map)) {
            resident += size.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0;
        }
    }
    Ok(map_bytes(pid)? - resident)
}

/// How many entries the maps have whose key is a pid.
pub fn entries_by_pid(pid: Pid) -> Result<usize> {
    const BPF_MAP_GET_NEXT_KEY: libc::c_int = 4;
    let (pidfd, mut entries) = (pidfd_open(pid, PidfdFlags::empty())?, 0);
    for fd in descriptors(pid, "bpf-map")? {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}"))?;
        if info.contains("map_type:\t1\n") && info.contains("key_size:\t4\n") {
            // No process has the pid 0, and a key that is not there leads to the first.
            let (map, mut key) = (pidfd_getfd(&pidfd, fd, PidfdGetfdFlags::empty())?, 0_u32);
            let attributes = [map.as_raw_fd() as u64, &raw mut key as u64, &raw mut key as u64];
            // SAFETY: the attributes are the map, and the places of a key and of the next one.
            while unsafe {
                libc::syscall(
                    libc::SYS_bpf,
                    BPF_MAP_GET_NEXT_KEY,
                    &raw const attributes,
                    size_of_val(&attributes),
                )
            } == 0
            {
                entries += 1;
            }
        }
    }
    Ok(entries)
}

/// Sums a field of `fdinfo`, once for each object however many descriptors lead to it.
fn total(pid: Pid, kind: &str, id_field: &str, field: &str) -> Result<f64> {
    let mut by_id = HashMap::new();
    for fd in descriptors(pid, kind)? {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}"))?;
        let value = |name: &str| {
            info.lines()
                .find_map(|line| {
                    line.strip_prefix(name)?.strip_prefix(':')?.trim().parse::<u64>().ok()
                })
                .with_context(|| format!("no {name} in the fdinfo of a {kind}"))
        };
        by_id.insert(value(id_field)?, value(field)?);
    }
    Ok(by_id.values().sum::<u64>() as f64)
}

/// A process's descriptors of one kind of anonymous inode. It must have some.
fn descriptors(pid: Pid, kind: &str) -> Result<Vec<RawFd>> {
    let wanted = format!("anon_inode:{kind}");
    let mut found = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        if fs::read_link(entry.path()).is_ok_and(|link| link.as_os_str() == wanted.as_str()) {
            found.push(entry.file_name().to_string_lossy().parse()?);
        }
    }
    ensure!(!found.is_empty(), "process {pid} has no {kind} open");
    Ok(found)
}
