//! The files that v8tap writes. They can hold secrets, so they are private, never written through
//! a symlink, and under sudo belong to the user who called it.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// The user who ran v8tap through sudo.
#[derive(Clone, Copy, Debug)]
pub struct SudoCaller {
    /// Their user id.
    pub uid: u32,
    /// Their group id.
    pub gid: u32,
}

impl SudoCaller {
    /// The caller, if v8tap runs as root through sudo.
    pub fn find() -> Option<Self> {
        let id = |variable| std::env::var(variable).ok()?.parse().ok();
        let caller = Self { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? };
        (rustix::process::geteuid().is_root() && caller.uid != 0).then_some(caller)
    }
}

/// A file that has no name until it is published, so that a failure leaves the old one alone.
#[derive(Debug)]
pub struct Output {
    file: NamedTempFile,
    path: PathBuf,
    replace: bool,
}

impl Output {
    /// A file that will replace any regular file at `path`.
    pub fn replacing(path: &Path) -> Result<Self> {
        if let Ok(existing) = path.symlink_metadata() {
            let what = if existing.is_symlink() {
                "a symlink"
            } else if existing.is_dir() {
                "a folder"
            } else {
                "no regular file"
            };
            ensure!(
                existing.is_file(),
                "cannot write {}: it is {what}; name a file with -o",
                path.display()
            );
        }
        Self::create(path, true)
    }

    /// A file that will be at `path` or, if that is taken, at `path` with a number added.
    pub fn beside_others(path: &Path) -> Result<Self> {
        Self::create(path, false)
    }

    fn create(path: &Path, replace: bool) -> Result<Self> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let private = |path: &Path| {
            File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
        };
        let file = (tempfile::Builder::new().prefix(".v8tap-").make_in(folder, private))
            .with_context(|| {
                format!("cannot write {}; name a file in a writable folder with -o", path.display())
            })?;
        if let Some(SudoCaller { uid, gid }) = SudoCaller::find() {
            // FAT, and NFS with root squashed, have owners of their own.
            let _ = fchown(file.as_file(), Some(uid), Some(gid));
        }
        Ok(Self { file, path: path.into(), replace })
    }

    /// The file, to write to.
    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// The name that it will have.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file its name.
    pub fn publish(self) -> Result<(File, PathBuf)> {
        let Self { mut file, path, replace } = self;
        let mut name = path.clone();
        for number in 2.. {
            let published =
                if replace { file.persist(&name) } else { file.persist_noclobber(&name) };
            match published {
                Ok(file) => return Ok((file, name)),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists && !replace => {
                    file = failure.file;
                }
                Err(failure) => {
                    return Err(failure.error)
                        .with_context(|| format!("cannot write {}", name.display()));
                }
            }
            name = with_suffix(&path, &number.to_string());
        }
        unreachable!("a folder cannot hold every number")
    }
}

/// `a.v8tap` as `a-suffix.v8tap`.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{suffix}"));
    path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
}

/// The local date and time, for a file's name.
pub fn time_stamp() -> String {
    jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string()
}

/// The name of a recording for which the user has given none.
pub fn dated_recording() -> PathBuf {
    format!("v8tap-{}.v8tap", time_stamp()).into()
}

/// Makes a private folder, unless there is one.
pub fn make_folder(path: &Path) -> std::io::Result<()> {
    if !path.is_dir() {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        if let Some(SudoCaller { uid, gid }) = SudoCaller::find() {
            let _ = lchown(path, Some(uid), Some(gid));
        }
    }
    Ok(())
}
