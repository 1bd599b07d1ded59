//! A process's executable mappings, and the files behind them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{major, minor};

use super::{Process, Root, regular};

/// A file, as the kernel reports it for a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// The device's major and minor numbers.
    pub device: (u32, u32),
    /// The inode; 0 for anonymous memory and the vDSO.
    pub inode: u64,
}

/// One executable mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    /// Where it is.
    pub range: Range<u64>,
    /// The file offset of its start.
    pub offset: u64,
    /// Its file.
    pub file: FileId,
    /// The file's path, or a name such as `[vdso]`.
    pub path: String,
}

impl Mapping {
    /// A mapping, from the kernel's fields.
    pub fn new(range: Range<u64>, offset: u64, file: FileId, path: &str) -> Self {
        Self { range, offset, file, path: without_deleted_mark(path).into() }
    }

    /// An empty mapping of the file at `path`.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        let file = FileId {
            device: (major(metadata.dev()), minor(metadata.dev())),
            inode: metadata.ino(),
        };
        Ok(Self::new(0..0, 0, file, &path.to_string_lossy()))
    }

    /// Parses a line of `/proc/PID/maps`, if it is an executable mapping's. Most are not, and a
    /// large heap has tens of thousands.
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|permissions| permissions.contains('x'))?;
        let offset = hex(fields.next()?)?;
        let (major, minor) = fields.next()?.split_once(':')?;
        let file = FileId {
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: fields.next()?.parse().ok()?,
        };
        Some(Self::new(
            hex(start)?..hex(end)?,
            offset,
            file,
            fields.next().unwrap_or_default().trim_start(),
        ))
    }

    /// Opens the file by its path, if that still leads to it.
    pub fn open_in(&self, root: &Root) -> io::Result<File> {
        self.confirm(root.open(&self.path)?)
    }

    /// Only the inode is compared: on overlayfs and btrfs, `stat` has another device than the maps.
    fn confirm(&self, file: File) -> io::Result<File> {
        if file.metadata()?.ino() == self.file.inode {
            Ok(file)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }
}

impl Process {
    /// Its executable mappings, as they are now.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        Ok(self.text("maps")?.lines().filter_map(Mapping::parse).collect())
    }

    /// Opens the very file behind `mapping`, even if it has been deleted or replaced.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let by_range = |Mapping { range, .. }: &Mapping| {
            let path = self.path(&format!("map_files/{:x}-{:x}", range.start, range.end));
            // Opening a device can have effects.
            if path.metadata()?.is_file() {
                regular(File::open(path)?)
            } else {
                Err(io::ErrorKind::InvalidInput.into())
            }
        };
        // The mapping may have been split since it was reported; `exe` needs fewer privileges.
        (self.mappings()?.iter().find(|current| current.file == mapping.file))
            .map_or_else(|| Err(io::ErrorKind::NotFound.into()), by_range)
            .or_else(|error| {
                File::open(self.path("exe"))
                    .and_then(|file| mapping.confirm(file))
                    .map_err(|_| error)
            })
    }
}

pub(super) fn without_deleted_mark(path: &str) -> &str {
    path.strip_suffix(" (deleted)").unwrap_or(path)
}
