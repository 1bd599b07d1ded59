//! The headers of an ELF file, and reads from it. The file is never mapped: a target could
//! truncate it, and pages touched once would stay in the agent's memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};

/// The most that is read from a file at once. Chromium's largest table is a tenth of this.
const MAX_READ_BYTES: u64 = 512 << 20;
/// Most strings are shorter.
const USUAL_STRING_BYTES: usize = 256;
const SYMBOLS_AT_ONCE: usize = 2048;

/// A range of the file that has an address.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    /// Its address, before relocation.
    pub address: u64,
    /// Its place in the file.
    pub offset: u64,
    /// Its size in the file.
    pub size: u64,
}

impl Extent {
    /// Its offsets in the file.
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size)
    }

    /// The address of a file offset.
    pub fn address_of(&self, offset: u64) -> u64 {
        offset.wrapping_sub(self.offset).wrapping_add(self.address)
    }

    /// The file offset of an address.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.address).wrapping_add(self.offset)
    }
}

/// An open ELF file.
#[derive(Debug)]
pub struct Image {
    pub(super) file: File,
    /// Its GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// The addresses of its variables that start as zero.
    pub zeroed: Range<u64>,
    /// Each loaded segment, and whether it is executable.
    segments: Vec<(Extent, bool)>,
    sections: Vec<(Vec<u8>, Extent)>,
}

impl Image {
    pub(super) fn parse(file: File) -> object::Result<Self> {
        let data = &ReadCache::new(&file);
        let header = FileHeader64::<LE>::parse(data)?;
        let (mut segments, mut build_id, mut zeroed) = (Vec::new(), Vec::new(), 0..0);
        for segment in header.program_headers(LE, data)? {
            if segment.p_type(LE) == elf::PT_LOAD {
                let (offset, size) = segment.file_range(LE);
                let extent = Extent { address: segment.p_vaddr(LE), offset, size };
                let end = |size: u64| extent.address.saturating_add(size);
                if segment.p_memsz(LE).saturating_sub(size) > zeroed.end - zeroed.start {
                    zeroed = end(size)..end(segment.p_memsz(LE));
                }
                segments.push((extent, segment.p_flags(LE) & elf::PF_X != 0));
            }
        }
        let table = header.sections(LE, data)?;
        let mut sections = Vec::new();
        for section in table.iter() {
            let Some((offset, size)) = section.file_range(LE) else { continue };
            let name = table.section_name(LE, section)?;
            if name == b".note.gnu.build-id"
                && let Some(note) = section.notes(LE, data)?.into_iter().flatten().next()
            {
                build_id = note?.desc().to_vec();
            }
            sections.push((name.to_vec(), Extent { address: section.sh_addr(LE), offset, size }));
        }
        Ok(Self { file, build_id, zeroed, segments, sections })
    }

    /// Its executable segments.
    pub fn code(&self) -> impl Iterator<Item = &Extent> {
        self.segments.iter().filter(|(_, executable)| *executable).map(|(extent, _)| extent)
    }

    /// The address of the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code()
            .find(|extent| extent.offsets().contains(&offset))
            .map(|extent| extent.address_of(offset))
    }

    /// The file offset of an address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|(extent, _)| {
            Some(extent.offset_of(address)).filter(|offset| extent.offsets().contains(offset))
        })
    }

    /// The section of this name.
    pub fn section(&self, name: &str) -> Option<Extent> {
        self.sections.iter().find(|(other, _)| other == name.as_bytes()).map(|(_, extent)| *extent)
    }

    /// Reads what there is of `bytes` at `offset`, and returns that length.
    pub fn read_some(&self, offset: u64, bytes: &mut [u8]) -> usize {
        self.file.read_at(bytes, offset).unwrap_or(0)
    }

    /// The contents of the section of this name.
    pub fn read_section(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.section(name).filter(|section| section.size <= MAX_READ_BYTES)?;
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset).ok().map(|()| bytes)
    }

    /// Calls `visit` with each defined entry of the symbol table of this name.
    pub(super) fn for_each_symbol(&self, table: &str, mut visit: impl FnMut(&Sym64<LE>)) {
        let Some(table) = self.section(table).filter(|table| table.size <= MAX_READ_BYTES) else {
            return;
        };
        let mut bytes = vec![0; SYMBOLS_AT_ONCE * size_of::<Sym64<LE>>()];
        for offset in table.offsets().step_by(bytes.len()) {
            let length =
                self.read_some(offset, &mut bytes).min((table.offsets().end - offset) as usize);
            let symbols: &[Sym64<LE>] =
                object::slice_from_all_bytes(&bytes[..length]).unwrap_or_default();
            symbols
                .iter()
                .filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
                .for_each(&mut visit);
        }
    }

    /// The name and address of each exported variable whose name starts with one of `prefixes`.
    pub fn exported_variables(&self, prefixes: &[&str]) -> Vec<(String, u64)> {
        let names = self.read_section(".dynstr").unwrap_or_default();
        let mut found = Vec::new();
        self.for_each_symbol(".dynsym", |symbol| {
            let name = names.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
            if symbol.st_type() == elf::STT_OBJECT
                && prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
            {
                found.push((until_nul(name), symbol.st_value.get(LE)));
            }
        });
        found
    }

    /// The C string at `offset`, up to `limit` bytes of it.
    pub fn c_string(&self, offset: u64, limit: usize) -> String {
        c_string(&self.file, offset, limit)
    }
}

pub(super) fn c_string(file: &File, offset: u64, limit: usize) -> String {
    let read = |length: usize| {
        let mut bytes = vec![0; length];
        let _ = file.read_at(&mut bytes, offset);
        until_nul(&bytes)
    };
    let start = read(limit.min(USUAL_STRING_BYTES));
    if start.len() < USUAL_STRING_BYTES { start } else { read(limit) }
}

/// The C string at the start of `bytes`.
pub(super) fn until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]).into_owned()
}
