//! A file's `.eh_frame`, turned into rules one block at a time. Node has half a million rows, and
//! a profile needs a fraction of them.

use std::cell::{Ref, RefCell};

use foldhash::HashMap;
use gimli::UnwindContext;
use indexmap::IndexSet;
use object::{LittleEndian, elf};
use v8tap_common::rule::Rule;
use v8tap_common::tables::BLOCK_BITS;

use super::eh_frame::{Entry, Index};
use super::rules::{self, Converted};
use super::{Image, derived};

/// A file has no unwind information if it has fewer entries, and exports several times as many functions.
const FEW_ENTRIES: usize = 16;
/// musl has half of this.
const MAX_DERIVED_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct UnwindInfo {
    pub index: Index,
    /// By address, the rules that stand in for an index which has next to nothing.
    derived: Vec<(u64, Rule)>,
    converted: RefCell<Blocks>,
}

#[derive(Debug, Default)]
struct Blocks {
    /// The number of the rule from each offset in a block up to the next. The first offset is 0.
    rows: HashMap<u32, Box<[(u16, u16)]>>,
    rules: IndexSet<Rule, foldhash::fast::RandomState>,
}

impl UnwindInfo {
    pub fn read(image: &Image) -> Self {
        let index = Index::read(image).unwrap_or_default();
        Self { derived: derive(image, &index).unwrap_or_default(), index, ..Self::default() }
    }

    /// The rule from each offset in a block up to the next.
    pub fn block(&self, image: &Image, number: u32) -> Vec<(u16, Rule)> {
        let blocks = self.with_block(image, number);
        blocks.rows[&number]
            .iter()
            .map(|&(offset, rule)| (offset, blocks.rules[usize::from(rule)]))
            .collect()
    }

    /// The rule at a file offset.
    pub fn rule(&self, image: &Image, offset: u64) -> Rule {
        let number = (offset >> BLOCK_BITS) as u32;
        let blocks = self.with_block(image, number);
        let rows = &blocks.rows[&number];
        blocks.rules
            [rows[rows.partition_point(|&(start, _)| start <= offset as u16) - 1].1 as usize]
    }

    fn with_block(&self, image: &Image, number: u32) -> Ref<'_, Blocks> {
        if !self.converted.borrow().rows.contains_key(&number) {
            let Blocks { rows, rules } = &mut *self.converted.borrow_mut();
            rules.insert(Rule::FRAME_POINTER);
            let numbered =
                |(offset, rule)| (offset, rules.insert_full(rule).0.try_into().unwrap_or(0));
            rows.insert(
                number,
                self.build_block(image, number).into_iter().map(numbered).collect(),
            );
        }
        self.converted.borrow()
    }

    fn build_block(&self, image: &Image, number: u32) -> Vec<(u16, Rule)> {
        let block = u64::from(number) << BLOCK_BITS..(u64::from(number) + 1) << BLOCK_BITS;
        let mut rows = vec![(0, Rule::FRAME_POINTER)];
        let mut context = UnwindContext::new();
        for segment in image.code() {
            let (first, end) =
                (block.start.max(segment.offset), block.end.min(segment.offsets().end));
            if first >= end {
                continue;
            }
            let addresses = segment.address_of(first)..segment.address_of(end);
            let mut set_rule = |from: u64, rule: Rule| {
                if from < addresses.end {
                    let offset = segment.offset_of(from.max(addresses.start)) as u16;
                    while rows.pop_if(|row| row.0 >= offset).is_some() {}
                    if rows.last().is_none_or(|last| last.1 != rule) {
                        rows.push((offset, rule));
                    }
                }
            };
            if self.derived.is_empty() {
                let entries = self.index.around(addresses.clone());
                for entry in entries.filter_map(|number| self.index.entry(image, number)) {
                    convert(&entry, &mut context, addresses.end, &mut set_rule);
                }
            } else {
                let after = self.derived.partition_point(|row| row.0 <= addresses.start);
                let derived = self.derived[after.saturating_sub(1)..].iter();
                derived.for_each(|&(address, rule)| set_rule(address, rule));
            }
        }
        rows
    }
}

fn derive(image: &Image, index: &Index) -> Option<Vec<(u64, Rule)>> {
    let text = image.section(".text").filter(|text| text.size <= MAX_DERIVED_BYTES)?;
    (cfg!(target_arch = "x86_64") && index.around(0..u64::MAX).len() < FEW_ENTRIES).then_some(())?;
    let mut exported = Vec::new();
    image.for_each_symbol(".dynsym", |symbol| {
        exported
            .extend((symbol.st_type() == elf::STT_FUNC).then(|| symbol.st_value.get(LittleEndian)));
    });
    (exported.len() > 4 * FEW_ENTRIES).then_some(())?;
    Some(derived::rules(&image.read_section(".text")?, text.address, &exported))
}

/// Sets the rules of one function, up to `limit`. One that cannot be read is left to the frame pointer.
fn convert(
    entry: &Entry,
    context: &mut UnwindContext<usize>,
    limit: u64,
    set_rule: &mut impl FnMut(u64, Rule),
) {
    let Some((section, function)) = entry.parse() else { return };
    let mut each_row = || -> gimli::Result<()> {
        let mut table = function.rows(&section, &entry.bases, context)?;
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
    };
    if each_row().is_err() {
        set_rule(function.initial_address(), Rule::FRAME_POINTER);
    }
    set_rule(function.end_address(), Rule::FRAME_POINTER);
}
