//! The files and the runtimes that all targets share.

use std::ffi::OsStr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::leaf::Places;
use crate::native::{ElfFile, FileCache};
use crate::process::{FileId, Mapping, Process};
use crate::v8::Runtime;

/// Files that nothing maps are closed this often, as an open one pins its disk space and its mount.
const PRUNE_INTERVAL: Duration = Duration::from_mins(5);
const MAX_OTHER_PROGRAMS: usize = 4096;

/// What all targets share.
#[derive(Default)]
pub(super) struct Shared {
    pub files: FileCache,
    pub places: Places,
    /// Whether V8's heap is to be left unread.
    pub no_heap: bool,
    /// Whether a target's files are followed only if its heap cannot be read.
    pub heap_suffices: bool,
    runtimes: HashMap<u32, Option<Rc<Runtime>>>,
    /// The large files that hold no V8, with their paths: a later file can have the same inode.
    others: HashMap<FileId, String>,
    pruned: Option<Instant>,
}

impl Shared {
    pub fn runtime(&mut self, file: &Rc<ElfFile>) -> Option<Rc<Runtime>> {
        self.runtimes
            .entry(file.number)
            .or_insert_with(|| Runtime::recognise(file).map(Rc::new))
            .clone()
    }

    /// Reads the tables of the V8 that `program` is or, as a script or npm would, may start. A short
    /// run would be over before they were read, and its heap gone.
    pub fn warm_up_for(&mut self, program: &OsStr) -> Option<()> {
        let root = Process::open(std::process::id()).ok()?.root().ok()?;
        let runtime = [program, OsStr::new("node")].into_iter().find_map(|program| {
            let mapping =
                Mapping::of_file(&which::which(program).ok()?.canonicalize().ok()?).ok()?;
            let file = self.files.open(&mapping, None, Some(&root))?;
            self.runtime(&file)
        })?;
        runtime.warm_up();
        Some(())
    }

    /// The V8 that `process` has mapped. Only files that are large enough to hold one are opened.
    pub fn runtime_in(&mut self, process: &Process) -> Option<Rc<Runtime>> {
        let mappings = process.mappings().ok()?;
        let size = |mapping: &Mapping| mapping.range.end - mapping.range.start;
        let files = mappings.chunk_by(|a, b| a.file == b.file);
        let large =
            files.filter(|parts| parts.iter().map(size).sum::<u64>() >= Runtime::MIN_CODE_BYTES);
        large.map(|parts| &parts[0]).find_map(|mapping| {
            if self.others.get(&mapping.file) == Some(&mapping.path) {
                return None;
            }
            let file = self.files.open(mapping, Some(process), process.root().ok().as_ref())?;
            let runtime = self.runtime(&file);
            if runtime.is_none() && file.image.is_some() {
                self.others.insert(mapping.file, mapping.path.clone());
            }
            runtime
        })
    }

    /// Lets go of what no target uses.
    pub fn prune(&mut self) {
        if self.files.is_crowded()
            || self.pruned.get_or_insert_with(Instant::now).elapsed() > PRUNE_INTERVAL
        {
            self.runtimes.retain(|_, runtime| {
                runtime.as_ref().is_some_and(|runtime| Rc::strong_count(runtime) > 1)
            });
            self.files.prune();
            self.pruned = None;
        }
        if self.others.len() > MAX_OTHER_PROGRAMS {
            self.others.clear();
        }
    }
}
