//! Finds a function's entry in `.eh_frame`, which stays on disk, through the linker's index of it.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, EhFrame, EhFrameOffset, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};
use zerocopy::IntoBytes;

use super::image::Extent;
use super::{Image, rules};

/// The version and the encodings of `.eh_frame_hdr`, as every linker writes them.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const MAX_FUNCTIONS: u32 = 1 << 24;
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_SHARED_ENTRIES: usize = 256;
/// Neighbouring functions mostly have neighbouring entries, so this much is read at once.
const WINDOW_BYTES: usize = 4 << 10;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Section<'a> = EhFrame<Reader<'a>>;

/// The index of one file.
#[derive(Debug, Default)]
pub(super) struct Index {
    header: u64,
    frames: Extent,
    /// By address: where each function and its entry are, counted from `header`.
    functions: Vec<[i32; 2]>,
    /// A file offset, and what is there.
    window: RefCell<(u64, Vec<u8>)>,
    /// By file offset, the entries that functions share.
    shared: RefCell<HashMap<u64, Vec<u8>>>,
}

/// One function's entry after the one that it shares with others, as a section of their own.
pub(super) struct Entry {
    bytes: Vec<u8>,
    own: usize,
    pub bases: BaseAddresses,
}

impl Entry {
    pub fn parse(&self) -> Option<(Section<'_>, FrameDescriptionEntry<Reader<'_>>)> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(rules::VENDOR);
        let function = section
            .fde_from_offset(&self.bases, EhFrameOffset(self.own), Section::cie_from_offset)
            .ok()?;
        Some((section, function))
    }
}

impl Index {
    pub fn read(image: &Image) -> Option<Self> {
        let (header, frames) = (image.section(".eh_frame_hdr")?, image.section(".eh_frame")?);
        let mut start = [0_u32; 3];
        image.read_some(header.offset, start.as_mut_bytes());
        let [format, _, count] = start;
        (format.to_le_bytes() == INDEX_FORMAT && count <= MAX_FUNCTIONS).then_some(())?;
        let mut functions = vec![[0; 2]; count as usize];
        let length =
            image.read_some(header.offset + size_of_val(&start) as u64, functions.as_mut_bytes());
        functions.truncate(length / size_of::<[i32; 2]>());
        Some(Self { header: header.address, frames, functions, ..Self::default() })
    }

    fn address(&self, relative: i32) -> u64 {
        self.header.wrapping_add_signed(relative.into())
    }

    /// The numbers of the functions that start in `range`, and of the one before them.
    pub fn around(&self, range: Range<u64>) -> Range<usize> {
        let number =
            |address| self.functions.partition_point(|&[start, _]| self.address(start) < address);
        number(range.start).saturating_sub(1)..number(range.end)
    }

    pub fn entry(&self, image: &Image, number: usize) -> Option<Entry> {
        let address = self.address(self.functions.get(number)?[1]);
        let offset = self.frames.offset_of(address);
        let mut own = self.record(image, offset)?;
        let pointer = own.get_mut(4..)?.first_chunk_mut()?;
        let shared_at = offset.checked_add(4)?.checked_sub(u32::from_le_bytes(*pointer).into())?;
        let mut shared = self.shared.borrow_mut();
        let mut bytes =
            shared.get(&shared_at).cloned().or_else(|| self.record(image, shared_at))?;
        if shared.len() < MAX_SHARED_ENTRIES {
            shared.entry(shared_at).or_insert_with(|| bytes.clone());
        }
        let at = bytes.len();
        *pointer = (at as u32 + 4).to_le_bytes();
        bytes.extend(own);
        Some(Entry {
            bytes,
            own: at,
            bases: BaseAddresses::default().set_eh_frame(address.wrapping_sub(at as u64)),
        })
    }

    fn record(&self, image: &Image, offset: u64) -> Option<Vec<u8>> {
        let (start, window) = &mut *self.window.borrow_mut();
        let mut read = |length: usize| {
            let within = |start: u64| {
                let at = offset.checked_sub(start)? as usize;
                Some(at..at.checked_add(length)?)
            };
            if within(*start).is_none_or(|range| range.end > window.len()) {
                window.resize(length.max(WINDOW_BYTES), 0);
                let length = image.read_some(offset, window);
                window.truncate(length);
                *start = offset;
            }
            window.get(within(*start)?).map(<[u8]>::to_vec)
        };
        let length = 4 + u32::from_le_bytes(*read(4)?.first_chunk()?) as usize;
        read(Some(length).filter(|&length| length <= MAX_ENTRY_BYTES)?)
    }

    fn bounds(&self, image: &Image, number: usize) -> Option<Range<u64>> {
        let entry = self.entry(image, number)?;
        let (_, function) = entry.parse()?;
        Some(function.initial_address()..function.end_address())
    }

    /// The start and size of the function at `address`.
    pub fn function_bounds(&self, image: &Image, address: u64) -> Option<(u64, u32)> {
        let bounds = self.bounds(image, self.around(0..address.checked_add(1)?).last()?)?;
        bounds.contains(&address).then(|| (bounds.start, (bounds.end - bounds.start) as u32))
    }

    /// What lies between the two functions that start furthest apart.
    pub fn largest_gap(&self, image: &Image) -> Option<Range<u64>> {
        let neighbours =
            self.functions.array_windows().map(|pair| pair.map(|[start, _]| self.address(start)));
        // A linker leaves the entries of functions that it has dropped at address 0.
        let (number, [_, next]) = (neighbours.enumerate().filter(|(_, [first, _])| *first > 4096))
            .max_by_key(|(_, [first, next])| next.saturating_sub(*first))?;
        Some(self.bounds(image, number)?.end..next)
    }
}
