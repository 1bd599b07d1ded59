//! The guest's kernel and root file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, TempDir, cmd};

use crate::install::{debian, runtimes};

const PACKAGES: &str = "linux-image-cloud-arm64,busybox-static";
const SYSTEMD_PACKAGES: &str =
    "systemd,dpkg,dash,coreutils,tar,diffutils,libc-bin,libstdc++6,libatomic1";

/// The cross compiler's libraries, which the binaries were linked against.
const LIBRARY_DIR: &str = "/usr/aarch64-linux-gnu/lib";
const LIBRARIES: [&str; 9] = [
    "ld-linux-aarch64.so.1",
    "libatomic.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libstdc++.so.6",
];

/// A root file system being put together.
pub struct Image<'a> {
    sh: &'a Shell,
    debian: PathBuf,
    scratch: TempDir,
}

/// What QEMU boots. The initramfs lasts as long as its [`Image`].
pub struct BootFiles {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
}

impl<'a> Image<'a> {
    /// An image with busybox, the C and C++ libraries, and node.
    pub fn new(sh: &'a Shell) -> Result<Self> {
        let image = Self {
            sh,
            debian: debian::tree(sh, "guest/debian", debian::BOOKWORM, Some("arm64"), PACKAGES)?,
            scratch: sh.create_temp_dir()?,
        };
        image.add(Path::new("xtask/scripts/guest_init"), "init")?;
        image.add(&image.debian.join("bin/busybox"), "bin/busybox")?;
        image.add(&runtimes::main_node_arm64(sh)?, "runtimes/node-24/bin/node")?;
        for library in LIBRARIES {
            image.add(&Path::new(LIBRARY_DIR).join(library), format!("lib/{library}"))?;
        }
        Ok(image)
    }

    /// An image with node and Debian's systemd, which runs the command as a service.
    pub fn with_systemd(sh: &'a Shell) -> Result<Self> {
        let image = Self {
            sh,
            debian: debian::tree(sh, "guest/debian", debian::BOOKWORM, Some("arm64"), PACKAGES)?,
            scratch: sh.create_temp_dir()?,
        };
        let (tree, root) = (
            debian::tree(sh, "guest/systemd", debian::BOOKWORM, Some("arm64"), SYSTEMD_PACKAGES)?,
            image.root(),
        );
        cmd!(sh, "cp -a {tree} {root}").run()?;
        ["doc", "locale", "man"]
            .iter()
            .try_for_each(|unused| sh.remove_path(root.join("usr/share").join(unused)))?;
        image.add(Path::new("xtask/scripts/systemd_init"), "init")?;
        image.add(&image.debian.join("bin/busybox"), "busybox")?;
        image.add(&runtimes::main_node_arm64(sh)?, "opt/runtime")?;
        Ok(image)
    }

    /// Copies `file` to `destination`, which is relative to the guest's root.
    pub fn add(&self, file: &Path, destination: impl AsRef<Path>) -> Result<()> {
        let destination = self.root().join(destination);
        if let Some(dir) = destination.parent() {
            self.sh.create_dir(dir)?;
        }
        Ok(self.sh.copy_file(file, destination)?)
    }

    /// Makes an initramfs that runs the shell command `command`.
    pub fn pack(&self, command: &str) -> Result<BootFiles> {
        let sh = self.sh;
        let _in_root = sh.push_dir(self.root());
        sh.write_file("command", command)?;
        let initramfs = self.scratch.path().join("initramfs.cpio");
        cmd!(sh, "cpio --create --quiet --format=newc --owner=0:0 -O {initramfs}")
            .stdin(cmd!(sh, "find .").read()?)
            .quiet()
            .run()?;
        Ok(BootFiles { kernel: kernel_in(sh, &self.debian)?, initramfs })
    }

    fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }
}

fn kernel_in(sh: &Shell, tree: &Path) -> Result<PathBuf> {
    let mut files = sh.read_dir(tree.join("boot"))?.into_iter();
    files
        .find(|file| file.to_string_lossy().contains("/boot/vmlinuz-"))
        .context("the kernel's package has no vmlinuz")
}
