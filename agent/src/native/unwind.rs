//! A file's `.eh_frame`, turned into rules one block at a time. Node has half a million rows, and
//! a profile needs a fraction of them.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, UnwindContext,
    UnwindSection,
};
use v8tap_common::rule::Rule;
use v8tap_common::tables::BLOCK_BITS;

use super::Image;
use super::image::Extent;
use super::rules::{self, Converted};
use crate::code_map::{Symbol, SymbolTable};

/// The rule from each offset in a block up to the next. The first offset is 0.
pub type Block = Rc<[(u16, Rule)]>;

pub(super) type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

#[derive(Debug, Default)]
pub(super) struct UnwindInfo {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's name is the offset of its entry in `bytes`.
    functions: SymbolTable<u32>,
    blocks: RefCell<HashMap<u32, Block>>,
}

impl UnwindInfo {
    pub fn read(image: &Image) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(image.section(".eh_frame")?.address);
        let mut info = Self { bytes: image.read_section(".eh_frame")?, bases, ..Self::default() };
        let section = info.section();
        let (mut entries, mut shared, mut functions) =
            (section.entries(&info.bases), HashMap::default(), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            match entry {
                CieOrFde::Cie(cie) => drop(shared.insert(cie.offset(), cie)),
                CieOrFde::Fde(partial) => {
                    let cie = |_: &_, _: &_, at: EhFrameOffset| {
                        shared.get(&at.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                    };
                    if let Ok(fde) = partial.parse(cie) {
                        functions.push(Symbol {
                            start: fde.initial_address(),
                            size: fde.len() as u32,
                            name: fde.offset() as u32,
                        });
                    }
                }
            }
        }
        info.functions = SymbolTable::new(functions);
        Some(info)
    }

    fn section(&self) -> Section<'_> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(rules::VENDOR);
        section
    }

    /// The start and size of the function at `address`.
    pub fn function_bounds(&self, address: u64) -> Option<(u64, u32)> {
        self.functions.containing(address).next().map(|function| (function.start, function.size))
    }

    pub fn largest_gap(&self) -> Option<Range<u64>> {
        let neighbours = self.functions.around(0..u64::MAX).array_windows();
        let gaps = neighbours
            .map(|[first, next]| first.start.saturating_add(first.size.into())..next.start);
        // A linker leaves the entries of functions that it has dropped at address 0.
        gaps.filter(|gap| gap.start > 4096).max_by_key(|gap| gap.end.saturating_sub(gap.start))
    }

    pub fn block<'a>(&self, number: u32, segments: impl Iterator<Item = &'a Extent>) -> Block {
        self.blocks
            .borrow_mut()
            .entry(number)
            .or_insert_with(|| self.build_block(number, segments))
            .clone()
    }

    fn build_block<'a>(&self, number: u32, segments: impl Iterator<Item = &'a Extent>) -> Block {
        let block = u64::from(number) << BLOCK_BITS..(u64::from(number) + 1) << BLOCK_BITS;
        let mut rows = vec![(0, Rule::FRAME_POINTER)];
        let mut context = UnwindContext::new();
        for segment in segments {
            let (first, end) =
                (block.start.max(segment.offset), block.end.min(segment.offsets().end));
            if first >= end {
                continue;
            }
            let addresses = segment.address_of(first)..segment.address_of(end);
            let mut set_rule = |from: u64, rule: Rule| {
                if from < addresses.end {
                    let offset = segment.offset_of(from.max(addresses.start)) as u16;
                    rows.truncate(rows.partition_point(|row| row.0 < offset));
                    if rows.last().is_none_or(|last| last.1 != rule) {
                        rows.push((offset, rule));
                    }
                }
            };
            for function in self.functions.around(addresses.clone()) {
                if self.convert(function.name, &mut context, addresses.end, &mut set_rule).is_err()
                {
                    set_rule(function.start, Rule::FRAME_POINTER);
                }
                set_rule(function.start.saturating_add(function.size.into()), Rule::FRAME_POINTER);
            }
        }
        rows.into()
    }

    fn convert(
        &self,
        entry: u32,
        context: &mut UnwindContext<usize>,
        limit: u64,
        set_rule: &mut impl FnMut(u64, Rule),
    ) -> gimli::Result<()> {
        let section = self.section();
        let function = section.fde_from_offset(
            &self.bases,
            EhFrameOffset(entry as usize),
            Section::cie_from_offset,
        )?;
        let mut table = function.rows(&section, &self.bases, context)?;
        while let Some(row) = table.next_row()? {
            match rules::convert(row, function.cie(), &section) {
                Converted::Rule(rule) => set_rule(row.start_address(), rule),
                Converted::Stubs { rule, push_end } => {
                    let end = row.end_address().min(limit);
                    let first = row.start_address().max(end.saturating_sub(1 << BLOCK_BITS) & !15);
                    for stub in (first..end).step_by(16) {
                        set_rule(stub, rule);
                        set_rule(
                            stub + push_end,
                            Rule { offset: rule.offset.wrapping_add(8), ..rule },
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
