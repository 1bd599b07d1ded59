//! What stable Rust lacks for building to BPF and to arm64.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use super::{cache, conda};

/// The compiler that the committed eBPF objects come from.
const RUSTC: &str = "1.95.0";
/// Uses rustc's own LLVM, where later versions need the system's.
const BPF_LINKER: &str = "0.10.3";

/// Fails unless rustc is the pinned one.
pub fn require_pinned_rustc(sh: &Shell) -> Result<()> {
    let found = rustc_version(sh)?;
    ensure!(
        found == RUSTC,
        "the eBPF objects are built with rustc {RUSTC}, and this is {found}: \
         run `rustup toolchain install {RUSTC}`, then `cargo +{RUSTC} xtask ...`"
    );
    Ok(())
}

/// The bpf-linker executable.
pub fn bpf_linker(sh: &Shell) -> Result<PathBuf> {
    tool(sh, "bpf-linker", BPF_LINKER)
}

/// The executable of the crate `name`.
pub fn tool(sh: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let root = cache::root()?.join(format!("{name}-{version}"));
    let program = root.join("bin").join(name);
    // `cargo install` renames the finished binary into place, so it needs no marker.
    if !program.exists() {
        cmd!(sh, "cargo install {name}@{version} --locked --root {root}").run()?;
    }
    Ok(program)
}

/// The llvm-objcopy that comes with rustc. Unlike binutils, it knows BPF.
pub fn objcopy(sh: &Shell) -> Result<Cmd<'_>> {
    let libdir = PathBuf::from(cmd!(sh, "rustc --print target-libdir").read()?);
    let objcopy = sh.cmd(libdir.with_file_name("bin").join("rust-objcopy"));
    // Only under rustup does it find LLVM by itself.
    Ok(objcopy.env("LD_LIBRARY_PATH", sysroot(sh)?.join("lib")))
}

/// `cargo SUBCOMMAND` for a target whose standard `crates` are built from source.
pub fn cargo_with_std<'a>(
    sh: &'a Shell,
    subcommand: &str,
    target: &str,
    crates: &str,
) -> Result<Cmd<'a>> {
    Ok(cmd!(sh, "cargo {subcommand} --target {target} -Zbuild-std={crates}")
        .env("RUSTC_BOOTSTRAP", "1")
        // Cargo's only way to take the source from outside the toolchain's folder.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library_source(sh)?))
}

/// The standard library's source: rustup's, or conda-forge's where rustup cannot provide it.
fn library_source(sh: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_toolchain = sysroot(sh)?.join(LIBRARY);
    let version = rustc_version(sh)?;
    let name = format!("rust-src-{version}");

    if !in_toolchain.exists() && !cache::root()?.join(&name).exists() {
        let rustup = cmd!(sh, "rustup component add rust-src").ignore_stderr();
        if rustup.run().is_err() {
            eprintln!("rustup could not add rust-src; taking conda-forge's");
        }
    }
    if in_toolchain.exists() {
        return Ok(in_toolchain);
    }
    Ok(conda::prefix(sh, &name, &format!("rust-src=={version}"))?.join(LIBRARY))
}

fn rustc_version(sh: &Shell) -> Result<String> {
    let line = cmd!(sh, "rustc --version").read()?;
    Ok(line.split(' ').nth(1).unwrap_or(&line).to_owned())
}

fn sysroot(sh: &Shell) -> Result<PathBuf> {
    Ok(cmd!(sh, "rustc --print sysroot").read()?.into())
}
