//! The libraries that a log lists, as far as they are on this machine.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;

use super::image::Extent;
use super::{ElfFile, FileCache, Libraries};
use crate::code_map::{Backing, Mappings};
use crate::process::{Mapping, Root};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// The libraries of one log.
#[derive(Default)]
pub struct LoggedLibraries {
    present: Libraries,
    absent: Mappings<Rc<str>>,
    starts: HashMap<String, u64>,
}

impl LoggedLibraries {
    /// Adds the file at `path`, which would begin at `range.start`, and whose code ends at
    /// `range.end`. A log has no build ids, so that length is what tells another build.
    pub fn add(
        &mut self,
        path: &str,
        range: Range<u64>,
        files: &mut FileCache,
        root: Option<&Root>,
    ) {
        let length = range.end.wrapping_sub(range.start);
        let mapping = Mapping::of_file(Path::new(path)).ok();
        let found = mapping.and_then(|mapping| files.open(&mapping, None, root)).and_then(|file| {
            let ends_there = |code: &Range<u64>| {
                PAGE_SIZES
                    .iter()
                    .any(|&page| code.end.checked_next_multiple_of(page) == Some(length))
            };
            let code = file.image.as_ref()?.code().map(Extent::offsets).find(ends_there)?;
            Some((file, range.start.checked_add(code.start)?))
        });
        // V8 maps its builtins once more, amid JIT code that must not be taken for the file.
        let is_first = *self.starts.entry(path.into()).or_insert(range.start) == range.start;
        if let Some((file, start)) = found {
            self.present.map(start..range.end, Some(Backing::new(file, range.start, 0)));
        } else if is_first {
            self.absent.map(range, Some(Backing::new(path.into(), 0, 0)));
        }
    }

    /// The file and the offset at `address`, or only the path if that file is not here.
    pub fn at(&self, address: u64) -> Option<Result<(&ElfFile, u64), &str>> {
        match self.present.backing(address) {
            Some(backing) => Some(Ok((&*backing.file, backing.offset_of(address)))),
            None => Some(Err(&*self.absent.backing(address)?.file)),
        }
    }
}
