//! One executable or library. Its tables are read when a sample first needs them.

use std::cell::OnceCell;
use std::ops::Range;

use v8tap_common::rule::Rule;

use super::Image;
use super::debug_file::Candidate;
use super::symbols::Symbols;
use super::unwind::UnwindInfo;

/// A mapped ELF file.
#[derive(Debug)]
pub struct ElfFile {
    /// Unique among the files of one run, and never 0.
    pub number: u32,
    /// Its path, as the first process to map it saw it.
    pub path: String,
    /// Its contents. `None` if it could not be opened; then only its path is known.
    pub image: Option<Image>,
    debug_files: Vec<Candidate>,
    symbols: OnceCell<Option<Symbols>>,
    unwind: OnceCell<UnwindInfo>,
}

/// The native function around some address.
#[derive(Debug)]
pub struct NativeFunction {
    /// Its demangled name, if the file has one for it.
    pub name: Option<String>,
    /// Its address in the file.
    pub address: u64,
    /// Its size; 0 if that is not known.
    pub size: u32,
    /// How far into it the address is.
    pub offset: u32,
}

impl PartialEq for ElfFile {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl ElfFile {
    pub(super) fn new(
        number: u32,
        path: String,
        image: Option<Image>,
        debug_files: Vec<Candidate>,
    ) -> Self {
        Self { number, path, image, debug_files, symbols: OnceCell::new(), unwind: OnceCell::new() }
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    fn symbols(&self) -> Option<&Symbols> {
        let read = || {
            let image = self.image.as_ref()?;
            let debug_file = self.debug_files.iter().find_map(|candidate| candidate.confirm(image));
            Symbols::read(debug_file.as_ref().unwrap_or(image))
        };
        self.symbols.get_or_init(read).as_ref()
    }

    /// Whether it, or its debug file, names more than what it exports.
    pub fn has_all_symbols(&self) -> bool {
        self.symbols().is_some_and(|symbols| symbols.complete)
    }

    fn unwind(&self) -> Option<(&UnwindInfo, &Image)> {
        let image = self.image.as_ref()?;
        Some((self.unwind.get_or_init(|| UnwindInfo::read(image)), image))
    }

    /// The unwind rule from each offset up to the next, in the block with this number.
    pub fn block(&self, number: u32) -> Vec<(u16, Rule)> {
        self.unwind().map_or_else(
            || vec![(0, Rule::FRAME_POINTER)],
            |(unwind, image)| unwind.block(image, number),
        )
    }

    /// The unwind rule at a file offset.
    pub fn rule(&self, offset: u64) -> Rule {
        self.unwind().map_or(Rule::FRAME_POINTER, |(unwind, image)| unwind.rule(image, offset))
    }

    /// The longest run of addresses that has no unwind information.
    pub fn largest_unwind_gap(&self) -> Option<Range<u64>> {
        self.unwind().and_then(|(unwind, image)| unwind.index.largest_gap(image))
    }

    /// The function at a file offset. In a stripped file, unwind information still gives its bounds.
    pub fn function(&self, offset: u64) -> NativeFunction {
        let address =
            self.image.as_ref().and_then(|image| image.address_of(offset)).unwrap_or(offset);
        let bounds = || {
            self.unwind().and_then(|(unwind, image)| unwind.index.function_bounds(image, address))
        };
        let (name, (start, size)) =
            match self.symbols().and_then(|symbols| symbols.find(address, bounds)) {
                Some(symbol) => (Some(symbol.name), (symbol.start, symbol.size)),
                None => (None, bounds().unwrap_or((address, 0))),
            };
        NativeFunction { name, address: start, size, offset: (address - start) as u32 }
    }
}
