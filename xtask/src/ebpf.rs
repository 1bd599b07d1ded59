//! `cargo xtask ebpf`: builds the committed eBPF objects, byte for byte the same on any machine.

use std::fs;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell};

use crate::install::rust;
use crate::workspace;

/// The machines that there is an object for.
pub const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// Rebuilds the objects in `agent/bpf`.
pub fn write(sh: &Shell) -> Result<()> {
    for arch in ARCHITECTURES {
        let (path, object) = (committed_path(arch), build(sh, arch)?);
        // The agent embeds the object, so touching it would rebuild the agent.
        if sh.read_binary_file(&path).is_ok_and(|old| old == object) {
            eprintln!("{path} is up to date");
        } else {
            sh.write_file(&path, &object)?;
            eprintln!("Wrote {path} ({} bytes)", object.len());
        }
    }
    Ok(())
}

/// Fails if the objects in `agent/bpf` are not what their source builds to.
pub fn check(sh: &Shell) -> Result<()> {
    for arch in ARCHITECTURES {
        let path = committed_path(arch);
        ensure!(
            sh.read_binary_file(&path)? == build(sh, arch)?,
            "{path} differs from its source: run `cargo xtask ebpf`"
        );
        eprintln!("{path} matches its source");
    }
    Ok(())
}

/// `cargo SUBCOMMAND` on the eBPF program, for kernels of `arch`.
pub fn cargo<'a>(sh: &'a Shell, subcommand: &str, arch: &str) -> Result<Cmd<'a>> {
    rust::require_pinned_rustc(sh)?;
    let for_arch = format!("--cfg=bpf_target_arch=\"{arch}\"");
    let flags = [&for_arch, "-Cdebuginfo=2", "-Clink-arg=--btf", "-Ctarget-cpu=v3"].join("\x1f");
    let wrapper = workspace::root().join("xtask/scripts/reproducible_rustc");
    Ok(rust::cargo_with_std(sh, subcommand, "bpfel-unknown-none", "core")?
        .args(["--package", "v8tap-ebpf", "--profile", "ebpf"])
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", rust::bpf_linker(sh)?)
        .env("RUSTC_WRAPPER", wrapper))
}

fn committed_path(arch: &str) -> String {
    format!("agent/bpf/{arch}.o")
}

fn build(sh: &Shell, arch: &str) -> Result<Vec<u8>> {
    let linked = workspace::build_artifact(cargo(sh, "build", arch)?, "v8tap_ebpf")?;
    let stripped = linked.with_file_name(format!("{arch}.o"));
    // Removes DWARF and keeps BTF.
    rust::objcopy(sh)?.arg("--strip-debug").args([&linked, &stripped]).quiet().run()?;
    Ok(fs::read(stripped)?)
}
