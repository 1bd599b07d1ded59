//! Decodes the tables that tie code to its source.

/// A place in the source, as V8 packs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct SourcePosition(pub u64);

impl SourcePosition {
    pub const UNKNOWN: Self = Self(0);

    /// The offset in its function's script.
    pub fn script_offset(self) -> Option<u32> {
        // The lowest bit marks a place in V8's own sources.
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    /// Which of the code's inlined calls it is in.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// The position from each code offset up to the next. A function's entry is at offset -1.
#[derive(Debug, Default, PartialEq)]
pub(super) struct PositionTable(Vec<(i32, SourcePosition)>);

/// Takes a number from `bytes`, seven bits at a time.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).ok()?;
    Some(value)
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

impl PositionTable {
    pub fn decode(mut bytes: &[u8], zigzag_offsets: bool) -> Option<Self> {
        let (mut rows, mut offset, mut position) = (Vec::new(), -1_i32, 0_u64);
        while !bytes.is_empty() {
            let step = varint(&mut bytes)?;
            // With zigzag, the sign says whether it is a statement; halving drops it.
            offset = offset
                .checked_add(i32::try_from(step >> if zigzag_offsets { 1 } else { 2 }).ok()?)?;
            position = position.wrapping_add_signed(unzigzag(varint(&mut bytes)?));
            rows.push((offset, SourcePosition(position)));
        }
        Some(Self::of(rows))
    }

    fn of(mut rows: Vec<(i32, SourcePosition)>) -> Self {
        rows.dedup_by_key(|row| row.1);
        rows.shrink_to_fit();
        Self(rows)
    }

    pub fn at(&self, offset: i32) -> SourcePosition {
        let before = &self.0[..self.0.partition_point(|row| row.0 <= offset)];
        before.last().map_or(SourcePosition::UNKNOWN, |row| row.1)
    }

    /// The offsets at which the position changes.
    pub fn offsets(&self) -> impl Iterator<Item = i32> {
        self.0.iter().map(|row| row.0)
    }

    /// Gives the code from `offset` on no position.
    pub fn end_at(&mut self, offset: i32) {
        self.0.retain(|row| row.0 < offset);
        self.0.reserve_exact(1);
        self.0.push((offset, SourcePosition::UNKNOWN));
    }

    /// The table of Sparkplug's code for `bytecode`, whose table this is. `lengths` has the length
    /// of the prologue, and then of each bytecode's machine code.
    pub fn for_sparkplug(
        &self,
        mut lengths: &[u8],
        bytecode: &[u8],
        sizes: &BytecodeSizes,
    ) -> Option<Self> {
        let mut rows = vec![(0, self.at(-1))];
        let (mut pc, mut offset) = (0_i32, 0);
        while offset < bytecode.len() {
            pc = pc.checked_add(varint(&mut lengths)?.try_into().ok()?)?;
            rows.push((pc, self.at(offset as i32)));
            offset += sizes.of(&bytecode[offset..])?;
        }
        // If both run out together, the sizes were the right ones.
        varint(&mut lengths)?;
        (lengths.is_empty() && offset == bytecode.len()).then(|| Self::of(rows))
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// The size of each bytecode, at each of the three scales of its operands.
#[derive(Debug)]
pub struct BytecodeSizes(Vec<u8>);

impl BytecodeSizes {
    /// How V8's table begins: the prefixes and the debugger's breaks, which no version has changed.
    pub(crate) const START: [u8; 11] = [1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6];
    const SECOND_SCALE: [u8; 11] = [1, 1, 1, 1, 1, 3, 5, 7, 9, 7, 9];
    /// The table is no longer.
    pub(crate) const MAX_BYTES: usize = 3 * 256;

    /// The table at the start of `bytes`.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let bytecodes = memchr::memmem::find(bytes, &Self::SECOND_SCALE)?;
        bytes.get(..bytecodes * 3).map(|table| Self(table.into()))
    }

    /// The size of the bytecode that starts `code`, with its prefix.
    fn of(&self, code: &[u8]) -> Option<usize> {
        let bytecodes = self.0.len() / 3;
        let (scale, prefix) = match code.first()? {
            0 | 2 => (1, 1),
            1 | 3 => (2, 1),
            _ => (0, 0),
        };
        let size =
            *self.0[scale * bytecodes..][..bytecodes].get(usize::from(*code.get(prefix)?))?;
        (size > 0).then_some(prefix + usize::from(size))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn table_comes_back_in_both_encodings(rows in prop::collection::vec((1..5000_i64, 0..1_u32 << 29, 0..9_u64, any::<bool>()), 0..30), zigzag: bool) {
            let (mut bytes, mut last, mut offset, mut expected) = (Vec::new(), 0, -1, Vec::new());
            for (step, script_offset, inlining, statement) in rows {
                let position = (u64::from(script_offset + 1) << 1 | inlining << 31).cast_signed();
                bytes = if zigzag {
                    postcard::to_extend(&if statement { step } else { -step - 1 }, bytes)
                } else {
                    postcard::to_extend(&(step.cast_unsigned() << 2 | u64::from(statement)), bytes)
                }.unwrap();
                bytes = postcard::to_extend(&(position - std::mem::replace(&mut last, position)), bytes).unwrap();
                offset += step as i32;
                expected.push((offset, script_offset, (inlining as usize).checked_sub(1)));
            }
            let table = PositionTable::decode(&bytes, zigzag).unwrap();
            for (offset, script_offset, inlining) in expected {
                prop_assert_eq!((table.at(offset).script_offset(), table.at(offset).inlining()), (Some(script_offset), inlining));
            }
        }

        #[test]
        fn any_bytes_give_an_ordered_table_or_none(table: Vec<u8>, lengths: Vec<u8>, bytecode: Vec<u8>, sizes: Vec<u8>) {
            let table = PositionTable::decode(&table, true).unwrap_or_default();
            let for_code = table.for_sparkplug(&lengths, &bytecode, &BytecodeSizes(sizes)).unwrap_or_default();
            prop_assert!(table.0.is_sorted_by_key(|row| row.0) && for_code.0.is_sorted_by_key(|row| row.0));
        }
    }
}
