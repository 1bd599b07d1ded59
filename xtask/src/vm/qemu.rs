//! Boots the guest and follows its console.

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use super::image::BootFiles;
use crate::workspace;

/// How `scripts/guest_init` reports the command's outcome.
const STATUS_PREFIX: &str = "guest exit status: ";
/// The exit status of `timeout` when the time is up.
const TIMED_OUT: i32 = 124;

/// Runs the guest to its end, echoing the console, and returns the console's lines. Fails unless
/// the guest's command succeeded within `time_limit` seconds.
pub fn boot(sh: &Shell, files: &BootFiles, time_limit: u32) -> Result<Vec<String>> {
    let BootFiles { kernel, initramfs } = files;
    let seconds = time_limit.to_string();
    let qemu = cmd!(sh, "timeout --foreground --kill-after=10 {seconds} qemu-system-aarch64")
        // QEMU's own signing algorithm is many times faster to emulate than the architected one.
        .args(["-M", "virt", "-cpu", "max,pauth-impdef=on", "-smp", "2", "-m", "2G"])
        .args(["-nic", "none", "-display", "none", "-monitor", "none", "-serial", "stdio"])
        .args(["-no-reboot", "-append", "console=ttyAMA0 quiet panic=-1"])
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs);
    let (status, console) = workspace::run_echoing(qemu)?;
    ensure!(status.code() != Some(TIMED_OUT), "the guest was still running after {time_limit} s");
    ensure!(status.success(), "QEMU failed ({status})");
    match console.iter().rev().find_map(|line| line.strip_prefix(STATUS_PREFIX)) {
        Some("0") => Ok(console),
        Some(status) => bail!("the guest's command failed with status {status}"),
        None => bail!("the guest stopped before its command ended"),
    }
}
