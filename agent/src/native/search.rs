//! Finds data in a file that has no symbol for it, a piece at a time.

use memchr::memmem::Finder;
use object::LittleEndian as LE;
use object::elf::{self, Rela64};
use zerocopy::IntoBytes;

use super::Image;

const PIECE_BYTES: usize = 128 << 10;
/// Pieces overlap by this much, so that anything shorter is whole in one of them.
const OVERLAP: usize = 64;
const MAX_PIECES: usize = 8192;

impl Image {
    /// The contents of a section, as overlapping pieces with their file offsets.
    pub fn pieces(&self, section: &str) -> impl Iterator<Item = (u64, Vec<u8>)> + use<'_> {
        let offsets = self.section(section).unwrap_or_default().offsets();
        offsets.step_by(PIECE_BYTES).take(MAX_PIECES).map(|offset| {
            let mut bytes = vec![0; PIECE_BYTES + OVERLAP];
            let length = self.read_some(offset, &mut bytes);
            bytes.truncate(length);
            (offset, bytes)
        })
    }

    /// The file offsets at which a section has `needle`.
    pub fn find(&self, section: &str, needle: &[u8]) -> impl Iterator<Item = u64> + use<'_> {
        let finder = Finder::new(needle).into_owned();
        self.pieces(section).flat_map(move |(offset, bytes)| {
            finder
                .find_iter(&bytes)
                .take_while(|&at| at < PIECE_BYTES)
                .map(|at| offset + at as u64)
                .collect::<Vec<_>>()
        })
    }

    /// The address of a file offset in a section.
    pub fn address_in(&self, section: &str, offset: u64) -> Option<u64> {
        Some(self.section(section)?.address_of(offset))
    }

    /// For each constant pointer to `target`, the `words` words from it on, as they are once loaded.
    pub fn data_from_pointer_to(
        &self,
        target: u64,
        words: usize,
    ) -> impl Iterator<Item = Vec<u64>> {
        // In a position-independent file, a pointer's value may be only in its relocation.
        let bytes = self.read_section(".rela.dyn").unwrap_or_default();
        let relocations: &[Rela64<LE>] = object::slice_from_all_bytes(&bytes).unwrap_or_default();
        let relative: Vec<(u64, u64)> = (relocations.iter())
            .filter(|entry| {
                matches!(entry.r_type(LE, false), elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE)
            })
            .map(|entry| (entry.r_offset.get(LE), entry.r_addend.get(LE).cast_unsigned()))
            .collect();
        let relocated: Vec<u64> =
            relative.iter().filter(|entry| entry.1 == target).map(|entry| entry.0).collect();
        let in_place = [".data.rel.ro", ".data", ".rodata"].into_iter().flat_map(move |section| {
            self.find(section, target.as_bytes())
                .filter_map(move |offset| self.address_in(section, offset))
        });
        relocated.into_iter().chain(in_place).filter_map(move |address| {
            let mut data = vec![0_u64; words];
            self.read_some(self.offset_of(address)?, data.as_mut_bytes());
            for &(at, value) in &relative {
                if let Some(word) = data.get_mut(at.wrapping_sub(address) as usize / 8) {
                    *word = value;
                }
            }
            Some(data)
        })
    }
}
