//! Opens the paths that a target names: inside its root, and only if its own user could.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use procfs::process::Status;
use rustix::fs::{Gid, Mode, OFlags, ResolveFlags, Uid, openat2};
use rustix::thread;

use super::{Process, regular};

/// A target's root folder and credentials.
#[derive(Debug)]
pub struct Root {
    directory: OwnedFd,
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

/// Opens the paths that a process names, also after it has gone.
#[derive(Clone, Debug, Default)]
pub struct Opener {
    /// The process, unless it was gone before it could be opened.
    pub process: Option<Rc<Process>>,
    /// Its root when it was last looked at, or else its parent's.
    pub root: Option<Rc<Root>>,
}

impl Opener {
    /// Opens `path` as the user that the process has now: a server may have dropped its privileges.
    pub fn open(&self, path: &str) -> io::Result<File> {
        let current = self.process.as_ref().and_then(|process| process.root().ok());
        current.as_ref().or(self.root.as_deref()).ok_or(io::ErrorKind::NotFound)?.open(path)
    }
}

impl Root {
    pub(super) fn new(path: &Path, status: &Status) -> io::Result<Self> {
        Ok(Self {
            directory: rustix::fs::open(
                path,
                OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
                Mode::empty(),
            )?,
            user: Uid::from_raw(status.fuid),
            group: Gid::from_raw(status.fgid),
            groups: status.groups.iter().map(|&group| Gid::from_raw(group)).collect(),
        })
    }

    /// Whether the target's user owns `file`.
    pub fn owns(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|metadata| metadata.uid() == self.user.as_raw())
    }

    /// Opens the regular file at `path` for reading.
    pub fn open(&self, path: &str) -> io::Result<File> {
        // Most paths that are tried do not exist, which needs no change of user to find out.
        self.resolve(path, OFlags::PATH)?;
        // Credentials belong to a thread, so one that ends afterwards has none to restore.
        std::thread::scope(|scope| scope.spawn(|| self.open_as_user(path)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn open_as_user(&self, path: &str) -> io::Result<File> {
        // The real and saved ids stay, so the target's user cannot signal this thread.
        let became_user = thread::set_thread_groups(&self.groups)
            .and_then(|()| thread::set_thread_res_gid(None, self.group, None))
            .and_then(|()| thread::set_thread_res_uid(None, self.user, None))
            .is_ok();
        let mut capabilities = thread::capabilities(None)?;
        capabilities.effective = thread::CapabilitySet::empty();
        thread::set_capabilities(None, capabilities)?;

        let file = regular(
            self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?.into(),
        )?;
        let public = file.metadata()?.mode() & 0o004 != 0;
        if became_user || public || self.owns(&file) {
            Ok(file)
        } else {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }

    fn resolve(&self, path: &str, flags: OFlags) -> io::Result<OwnedFd> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(openat2(&self.directory, path, flags | OFlags::CLOEXEC, Mode::empty(), confined)?)
    }
}
