//! Finds the code object around an address, and reads its tables. The code comes from the address,
//! never from the function, whose own code is another after tiering up or entering a loop.

use std::cell::Cell;
use std::ops::Range;

use v8tap_common::identity::untag;
use v8tap_common::record::PAGE_BYTES;
use zerocopy::{FromBytes, IntoBytes};

use super::objects::{Object, Objects};
use super::positions::{BytecodeSizes, PositionTable, SourcePosition};
use crate::process::now;
use crate::profile::Tier;

/// Code objects start at multiples of this.
const ALIGNMENT: usize = 16;
/// How far before an address its code may start.
const MAX_CODE_BYTES: u64 = 8 << 20;
/// Memory without code objects is not searched again for so long.
const BARREN_NANOSECONDS: u64 = 100_000_000;
/// The first field of a function holds its bytecode, its Sparkplug code or its interpreter's data,
/// and the first field of that last its bytecode.
const FIRST_FIELD: u64 = 8;
const MAX_PATTERN: u32 = 1024;

/// What made a code object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CodeKind {
    Js(Tier),
    Regexp,
    /// A wrapper, or a function's own copy of the interpreter.
    Stub,
}

/// One call that optimized code has inlined.
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub(super) struct Inlining {
    call: u64,
    /// The index of the callee among the code's literals; -1 for the code's own function.
    pub literal: i32,
    padding: u32,
}

impl Inlining {
    pub fn call(self) -> SourcePosition {
        SourcePosition(self.call)
    }
}

/// A `Code` object.
pub(super) struct CodeObject {
    code: Object,
    pub range: Range<u64>,
    pub kind: CodeKind,
}

/// Finds code objects.
#[derive(Default)]
pub(super) struct Finder {
    /// The word with which they start, once one has been found.
    map_word: Cell<u64>,
    /// The last run of memory in which none started, such as wasm's code, and when that was found.
    barren: Cell<(u64, u64, u64)>,
}

impl Finder {
    /// The code that holds `address` now.
    pub fn around(&self, objects: &Objects, address: u64) -> Option<CodeObject> {
        let starts_code = |word: u64| match self.map_word.get() {
            0 => objects.instance_type(word) == Some(objects.layout.types.instructions),
            known => word == known,
        };
        let (barren_start, barren_end, found_at) = self.barren.get();
        let barren =
            if now() - found_at < BARREN_NANOSECONDS { barren_start..=barren_end } else { 0..=0 };
        let (mut page, mut end) = ([0_u64; PAGE_BYTES / 8], address - address % ALIGNMENT as u64);
        while !barren.contains(&end) {
            // A read that starts in an unmapped page gives nothing, so they go one at a time.
            let start = end.checked_sub(1)? & !(PAGE_BYTES as u64 - 1);
            let words = &mut page[..(end - start) as usize / 8];
            let readable =
                objects.memory.read_some(start, words.as_mut_bytes()) == size_of_val(words);
            // No code has a page of zeros, and reading on would fault in the target's unused pages.
            let unused = size_of_val(words) == PAGE_BYTES && words.iter().all(|&word| word == 0);
            if !readable || unused || address - start > MAX_CODE_BYTES {
                self.barren.set((end, address, now()));
                return None;
            }
            if let Some(index) =
                words.iter().step_by(ALIGNMENT / 8).rposition(|&word| starts_code(word))
            {
                let code = CodeObject::at(objects, start + (index * ALIGNMENT) as u64)?;
                self.map_word.set(words[index * ALIGNMENT / 8]);
                return code.range.contains(&address).then_some(code);
            }
            end = start;
        }
        self.barren.set((barren_start, barren_end.max(address), found_at));
        None
    }
}

impl CodeObject {
    /// The code whose instructions are in the object at `holder`.
    pub fn at(objects: &Objects, holder: u64) -> Option<Self> {
        let (layout, version) = (&objects.layout, objects.layout.version);
        let (mut code, start) = (
            objects.typed(holder, layout.types.instructions)?,
            holder + layout.instructions_header,
        );
        if let Some(offset) = version.code_start {
            code = objects
                .typed(code.pointer(FIRST_FIELD)?, layout.types.code)
                .filter(|code| code.word(offset) == start)?;
        }
        let kind = match code.half(version.code_flags) & 15 {
            kind if kind == layout.sparkplug_kind => CodeKind::Js(Tier::Sparkplug),
            kind if Some(kind) == version.maglev_kind => CodeKind::Js(Tier::Maglev),
            kind if kind == version.turbofan_kind => CodeKind::Js(Tier::Turbofan),
            kind if kind == version.regexp_kind => CodeKind::Regexp,
            _ => CodeKind::Stub,
        };
        let size =
            Some(u64::from(code.half(version.code_size))).filter(|&size| size <= MAX_CODE_BYTES)?;
        Some(Self { code, range: start..start + size, kind })
    }

    /// An entry of its deoptimization data, counted from the literals.
    fn deopt_entry(&self, objects: &Objects, index: u64) -> Option<u64> {
        let version = objects.layout.version;
        objects
            .element(&objects.field(&self.code, version.code_data)?, version.deopt_literals + index)
    }

    /// Whether it is code of the `SharedFunctionInfo` at `shared`.
    pub fn belongs_to(&self, objects: &Objects, shared: u64) -> bool {
        let owner = || match objects.layout.types.shared_wrapper {
            Some(wrapper) => {
                objects.typed(untag(self.deopt_entry(objects, 4)?)?, wrapper)?.pointer(FIRST_FIELD)
            }
            None => untag(self.deopt_entry(objects, 4)?),
        };
        match self.kind {
            CodeKind::Js(Tier::Sparkplug) => {
                objects.memory.value(shared + FIRST_FIELD) == Some(self.code.address | 1)
            }
            CodeKind::Js(_) => owner() == Some(shared),
            CodeKind::Regexp | CodeKind::Stub => false,
        }
    }

    /// The `SharedFunctionInfo` that is this one of its literals.
    pub fn literal(&self, objects: &Objects, index: u64) -> Option<u64> {
        untag(objects.element(&objects.any(untag(self.deopt_entry(objects, 0)?)?)?, index)?)
    }

    /// The positions of optimized code, and the calls that it has inlined.
    pub fn optimized_tables(&self, objects: &Objects) -> Option<(PositionTable, Vec<Inlining>)> {
        let version = objects.layout.version;
        let table = objects.byte_array(self.code.word(version.code_data + 8))?;
        let mut positions = PositionTable::decode(&table, version.zigzag_offsets)?;
        // A frame that is deoptimized returns to an exit at the end, which tells nothing of its place.
        if let exits @ 1.. = (self.deopt_entry(objects, 6)? >> 32) as i32 {
            positions.end_at(exits - 1);
        }
        let inlinings = objects.byte_array(self.deopt_entry(objects, 5)?)?;
        Some((
            positions,
            inlinings.chunks(size_of::<Inlining>()).flat_map(Inlining::read_from_bytes).collect(),
        ))
    }

    /// The positions of Sparkplug's code.
    pub fn sparkplug_positions(
        &self,
        objects: &Objects,
        sizes: &BytecodeSizes,
    ) -> Option<PositionTable> {
        let bytecode = BytecodeObject::held_by(objects, self.code)?;
        let lengths = objects.byte_array(self.code.word(objects.layout.version.code_data + 8))?;
        let bytes = objects.bytes_of(&bytecode.0, objects.layout.bytecode_header)?;
        bytecode.positions(objects)?.for_sparkplug(&lengths, &bytes, sizes)
    }

    /// The pattern of the regexp at `tagged`, if this is its code.
    pub fn pattern(&self, objects: &Objects, tagged: u64) -> Option<String> {
        let (types, regexp) = (&objects.layout.types, objects.any(untag(tagged)?)?);
        // Up to V8 12 the argument is the JS object, whose data is an array with the source second.
        let (data, source) = match regexp.instance_type {
            found if found == types.js_regexp => {
                (objects.field(&regexp, 24)?, objects.field(&regexp, 32)?)
            }
            found if Some(found) == types.regexp_data => (regexp, objects.field(&regexp, 16)?),
            _ => return None,
        };
        // V8 12 refers to the code through its wrapper, in the field after its position table.
        let wrapper = self
            .code
            .pointer(objects.layout.version.code_data + 16)
            .filter(|_| types.regexp_data.is_none());
        let is_its_code = data.points_to(self.code.address)
            || wrapper.is_some_and(|wrapper| data.points_to(wrapper));
        is_its_code.then(|| objects.text(&source, MAX_PATTERN)).flatten().map(|text| text.whole())
    }
}

/// A `BytecodeArray`.
pub(super) struct BytecodeObject(Object);

impl BytecodeObject {
    /// The bytecode of the `SharedFunctionInfo` at `shared`.
    pub fn of(objects: &Objects, shared: u64) -> Option<Self> {
        Self::held_by(objects, objects.any(untag(objects.memory.value(shared + FIRST_FIELD)?)?)?)
    }

    fn held_by(objects: &Objects, mut holder: Object) -> Option<Self> {
        let (types, version) = (&objects.layout.types, objects.layout.version);
        for (instance_type, offset) in
            [(types.code, version.code_data), (types.interpreter_data, FIRST_FIELD)]
        {
            if holder.instance_type == instance_type {
                holder = objects.field(&holder, offset)?;
            }
        }
        (holder.instance_type == types.bytecode).then_some(Self(holder))
    }

    /// Where its bytecodes are.
    pub fn range(&self, objects: &Objects) -> Range<u64> {
        let start = self.0.address + objects.layout.bytecode_header;
        start..start + u64::from(self.0.small(8))
    }

    pub fn positions(&self, objects: &Objects) -> Option<PositionTable> {
        let version = objects.layout.version;
        PositionTable::decode(
            &objects.byte_array(self.0.word(version.bytecode_positions))?,
            version.zigzag_offsets,
        )
    }
}
