//! Opens each mapped file once, however many processes map it.

use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::SystemTime;

use foldhash::HashMap;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{ElfFile, Image, debug_file};
use crate::process::{FileId, Mapping, Process, Root};

const VDSO: &str = "[vdso]";
/// Files that no process maps any more are kept up to this number, as the next one may want them.
const MAX_IDLE_FILES: usize = 128;

/// The files that targets have mapped. An open file's inode cannot be reused, so it is a safe key.
#[derive(Debug, Default)]
pub struct FileCache {
    files: HashMap<FileId, (Rc<ElfFile>, Option<SystemTime>)>,
    opened: u32,
}

impl FileCache {
    /// The file behind `mapping`; `None` for anonymous memory.
    pub fn open(
        &mut self,
        mapping: &Mapping,
        process: Option<&Process>,
        root: Option<&Root>,
    ) -> Option<Rc<ElfFile>> {
        if mapping.file.inode == 0 && mapping.path != VDSO {
            return None;
        }
        // Copying over a library keeps its inode.
        if let Some((file, modified)) = self.files.get(&mapping.file)
            && *modified == last_modified(file)
        {
            return Some(file.clone());
        }
        let gone = || io::Error::from(io::ErrorKind::NotFound);
        let opened = if mapping.path == VDSO {
            own_vdso()
        } else {
            (root.ok_or_else(gone).and_then(|root| mapping.open_in(root)))
                .or_else(|_| process.ok_or_else(gone)?.open_mapped(mapping))
        };
        let found = opened.is_ok();
        let image = opened.ok().and_then(|file| Image::parse(file).ok());
        // What is no ELF file is shared memory that holds JIT code, or a jitdump.
        if found && image.is_none() {
            return None;
        }
        let debug_files =
            image.as_ref().map(|image| debug_file::candidates(image, &mapping.path, root));
        self.opened += 1;
        let file = Rc::new(ElfFile::new(
            self.opened,
            mapping.path.clone(),
            image,
            debug_files.unwrap_or_default(),
        ));
        if found {
            self.files.insert(mapping.file, (file.clone(), last_modified(&file)));
        }
        Some(file)
    }

    /// Whether many files are open that nothing uses.
    pub fn is_crowded(&self) -> bool {
        self.files.values().filter(|(file, _)| Rc::strong_count(file) == 1).count() > MAX_IDLE_FILES
    }

    /// Closes the files that nothing uses.
    pub fn prune(&mut self) {
        self.files.retain(|_, (file, _)| Rc::strong_count(file) > 1);
    }
}

fn last_modified(file: &ElfFile) -> Option<SystemTime> {
    file.image.as_ref()?.file.metadata().ok()?.modified().ok()
}

/// Every 64-bit process has the same vDSO, so the agent's own serves for a target that has gone.
fn own_vdso() -> io::Result<File> {
    let myself = Process::open(std::process::id())?;
    let memory = myself.memory()?;
    let bytes = (myself.mappings()?.iter().find(|mapping| mapping.path == VDSO))
        .and_then(|Mapping { range, .. }| {
            memory.bytes(range.start, (range.end - range.start) as usize)
        })
        .ok_or(io::ErrorKind::NotFound)?;
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes)?;
    Ok(file)
}
