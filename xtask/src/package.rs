//! `cargo xtask package`: a .deb and an archive, for this machine or for arm64.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::install::apt;
use crate::{vm, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const FILES: [(&str, &str); 5] = [
    ("agent/package/v8tap.service", "lib/systemd/system/v8tap.service"),
    ("agent/package/v8tap.toml", "etc/v8tap/v8tap.toml"),
    ("README.md", "usr/share/doc/v8tap/README.md"),
    ("LICENSE-MIT", "usr/share/doc/v8tap/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/v8tap/LICENSE-APACHE"),
];
/// When, and what `systemctl` is then told. The package starts nothing that is not running.
const SCRIPTS: [(&str, &str, &[&str]); 3] = [
    ("postinst", "configure", &["daemon-reload", "try-restart v8tap.service"]),
    ("prerm", "remove", &["disable --now v8tap.service"]),
    ("postrm", "remove", &["daemon-reload"]),
];

/// Builds both into `target/package`.
pub fn run(sh: &Shell, arm64: bool) -> Result<()> {
    let own = workspace::build_v8tap(sh)?;
    let (binary, architecture) = if arm64 || cfg!(target_arch = "aarch64") {
        (
            if cfg!(target_arch = "aarch64") { own.clone() } else { vm::release_for_arm64(sh)? },
            "arm64",
        )
    } else {
        (own.clone(), "amd64")
    };
    let deb = build(sh, &binary, &own, architecture)?;
    println!("{}\n{}", deb.display(), deb.with_extension("tar.gz").display());
    Ok(())
}

/// Packs `binary`, and returns the .deb. `own` is the same program for this machine.
pub fn build(sh: &Shell, binary: &Path, own: &Path, architecture: &str) -> Result<PathBuf> {
    apt::require(sh, &[("dpkg-deb", "dpkg")])?;
    let name = format!("v8tap_{VERSION}_{architecture}");
    let tree = workspace::fresh_output_dir(sh, &format!("package/{name}"))?;
    let docs = sh.read_dir("docs")?.into_iter().filter_map(|page| {
        Some((page.clone(), Path::new("usr/share/doc/v8tap/docs").join(page.file_name()?)))
    });
    for (from, to) in FILES
        .map(|(from, to)| (from.into(), to.into()))
        .into_iter()
        .chain(docs)
        .chain([(binary.into(), "usr/bin/v8tap".into())])
    {
        sh.create_dir(tree.join(&to).with_file_name(""))?;
        sh.copy_file(from, tree.join(to))?;
    }
    cmd!(sh, "{own} manual {tree}/usr/share").run()?;
    cmd!(sh, "gzip -9nr {tree}/usr/share/man").run()?;
    cmd!(sh, "chmod -R u=rwX,go=rX {tree}").run()?;
    let (folder, deb) = (tree.with_file_name(""), tree.with_file_name(format!("{name}.deb")));
    cmd!(sh, "tar -C {folder} --owner=0 --group=0 -czf {folder}{name}.tar.gz {name}").run()?;

    let control = format!(
        "Package: v8tap\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The v8tap project\n\
         Depends: libc6 (>= 2.34), libgcc-s1\nRecommends: ca-certificates\nSection: devel\nPriority: optional\n\
         Description: profiler for node and other V8 processes\n \
         Samples running processes through eBPF, with no restart and no pause.\n"
    );
    sh.write_file(tree.join("DEBIAN/control"), control)?;
    sh.write_file(tree.join("DEBIAN/conffiles"), "/etc/v8tap/v8tap.toml\n")?;
    for (script, action, orders) in SCRIPTS {
        let (path, orders) =
            (tree.join("DEBIAN").join(script), orders.join(" || true\n  systemctl "));
        sh.write_file(&path, format!("#!/bin/sh\nif [ \"$1\" = {action} ] && [ -d /run/systemd/system ]; then\n  systemctl {orders} || true\nfi\n"))?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    cmd!(sh, "chmod 755 {tree}/DEBIAN").run()?;
    cmd!(sh, "dpkg-deb --root-owner-group -Zgzip --build {tree} {deb}").ignore_stdout().run()?;
    sh.remove_path(tree)?;
    Ok(deb)
}
