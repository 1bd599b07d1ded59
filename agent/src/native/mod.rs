//! Native code: ELF files with their symbols and unwind rules. One file is shared by every process
//! that maps it.

mod cache;
mod debug_file;
mod derived;
mod eh_frame;
mod elf;
pub mod frameless;
mod image;
mod logged;
mod rules;
mod search;
mod symbols;
mod unwind;

use std::rc::Rc;

pub use cache::FileCache;
pub use elf::{ElfFile, NativeFunction};
pub use image::Image;
pub use logged::LoggedLibraries;

/// A process's executable memory, with the ELF files behind it.
pub type Libraries = crate::code_map::Mappings<Rc<ElfFile>>;

/// The file that is mapped at `range`, and what was added to its addresses as it was loaded.
pub fn loaded<'a>(
    range: &std::ops::Range<u64>,
    backing: &'a crate::code_map::Backing<Rc<ElfFile>>,
) -> Option<(&'a Image, u64)> {
    let image = backing.file.image.as_ref()?;
    Some((image, range.start.wrapping_sub(image.address_of(backing.offset_of(range.start))?)))
}
