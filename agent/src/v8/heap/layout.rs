//! Where things are in V8's heap: the `v8dbg_*` constants of the binary, and one row of data for
//! each V8 version with what those leave out. `docs/v8-versions.md` says how to add a row.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use v8tap_common::identity::{HeapOffsets, SHARED_WORDS};

use crate::native::Image;

/// What one version's constants do not say. Offsets are bytes from the start of an object.
#[derive(Debug)]
pub(super) struct Version {
    number: (i32, i32),
    pub script_infos: u64,
    /// `Script.source_url`, which `source_mapping_url` follows.
    pub script_source_url: u64,
    pub scope: ScopeShape,
    /// The function kinds of a class's field initializers. Those of its static ones come next.
    pub member_initializers: RangeInclusive<u32>,
    pub bytecode_positions: u64,
    /// Whether a position table's offsets are zigzag, or else unsigned above two flags.
    pub zigzag_offsets: bool,
    pub code_flags: u64,
    pub code_size: u64,
    /// `Code.deoptimization_data`, which its position table follows.
    pub code_data: u64,
    /// Where `Code` points to its instructions; `None` where they are inside it.
    pub code_start: Option<u64>,
    pub regexp_kind: u32,
    pub maglev_kind: Option<u32>,
    pub turbofan_kind: u32,
    /// In deoptimization data, the index of the literals. The function is 4 on, and the inlining
    /// positions and the start of the exits follow it.
    pub deopt_literals: u64,
}

/// The order of a `ScopeInfo`'s fields.
#[derive(Debug)]
pub(super) struct ScopeShape {
    /// Whether its flags are a Smi, and its positions come after its names rather than first.
    pub positions_last: bool,
    /// The type of a module's scope, if that has one more word before its locals.
    pub longer_module: Option<u32>,
}

const NODE_18: Version = Version {
    number: (10, 2),
    script_infos: 88,
    script_source_url: 104,
    scope: ScopeShape { positions_last: true, longer_module: None },
    member_initializers: 24..=24,
    bytecode_positions: 32,
    zigzag_offsets: true,
    code_flags: 48,
    code_size: 40,
    code_data: 16,
    code_start: None,
    regexp_kind: 3,
    maglev_kind: None,
    turbofan_kind: 13,
    deopt_literals: 2,
};
const NODE_20: Version = Version {
    number: (11, 3),
    script_source_url: 112,
    code_size: 56,
    code_start: Some(40),
    maglev_kind: Some(12),
    ..NODE_18
};
const NODE_22: Version = Version {
    number: (12, 4),
    scope: ScopeShape { positions_last: true, longer_module: Some(3) },
    bytecode_positions: 24,
    code_size: 52,
    code_data: 8,
    maglev_kind: Some(11),
    turbofan_kind: 12,
    ..NODE_20
};
const NODE_24: Version = Version {
    number: (13, 6),
    scope: ScopeShape { positions_last: false, longer_module: Some(5) },
    code_flags: 52,
    code_size: 56,
    deopt_literals: 3,
    ..NODE_22
};
const NODE_26: Version = Version {
    number: (14, 6),
    member_initializers: 24..=25,
    zigzag_offsets: false,
    regexp_kind: 4,
    maglev_kind: Some(12),
    turbofan_kind: 13,
    ..NODE_24
};
const VERSIONS: [&Version; 5] = [&NODE_18, &NODE_20, &NODE_22, &NODE_24, &NODE_26];

/// Instance types, which differ even between two builds of one version.
#[derive(Debug)]
pub(super) struct Types {
    pub first_nonstring: u16,
    pub map: u16,
    pub shared: u16,
    /// What deoptimization data holds in place of its function, from V8 13 on.
    pub shared_wrapper: Option<u16>,
    pub script: u16,
    pub oddball: u16,
    /// What a function that is being debugged holds in place of its script, up to V8 11.
    pub debug_info: Option<u16>,
    pub scope: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    pub code: u16,
    /// The object that holds instructions: an `InstructionStream`, or in V8 10 the `Code`.
    pub instructions: u16,
    pub byte_arrays: [u16; 2],
    pub js_regexp: u16,
    pub regexp_data: Option<u16>,
}

/// All that is needed to read one build's heap.
#[derive(Debug)]
pub struct Layout {
    /// What the kernel needs.
    pub offsets: HeapOffsets,
    pub(super) version: &'static Version,
    pub(super) types: Types,
    pub(super) shared_name: u64,
    pub(super) shared_flags: u64,
    pub(super) scope_first_variable: u64,
    pub(super) bytecode_header: u64,
    pub(super) instructions_header: u64,
    pub(super) sparkplug_kind: u32,
    /// The markers of the frames of wasm code and its wrappers.
    pub(super) wasm_markers: Vec<u8>,
}

/// The integers that a binary exports for debuggers.
#[derive(Debug, Default)]
pub(crate) struct Constants(HashMap<String, i32>);

impl Constants {
    pub fn read(image: &Image) -> Self {
        let value = |(name, address): (String, u64)| {
            // One that is 0 has no place in the file.
            let mut bytes = [0; 4];
            image.offset_of(address).map(|offset| image.read_some(offset, &mut bytes));
            // What follows a field's name is its type, which changes from version to version.
            let parts = if name.starts_with("v8dbg_class_") { 2 } else { 1 };
            let name: Vec<&str> =
                name.trim_start_matches("v8dbg_").split("__").take(parts).collect();
            (name.join("."), i32::from_le_bytes(bytes))
        };
        Self(
            image
                .exported_variables(&["v8dbg_", "_ZN2v88internal7Version6m"])
                .into_iter()
                .map(value)
                .collect(),
        )
    }

    pub fn find<T: TryFrom<i32>>(&self, name: &str) -> Option<T> {
        T::try_from(*self.0.get(name)?).ok()
    }

    /// The first of `names` that there is.
    fn get<T: TryFrom<i32>>(&self, names: &[&str]) -> Result<T> {
        names
            .iter()
            .find_map(|name| self.find(name))
            .with_context(|| format!("its V8 does not publish `v8dbg_{}`", names[0]))
    }

    pub fn version(&self) -> Option<(i32, i32)> {
        self.find("_ZN2v88internal7Version6major_E")
            .zip(self.find("_ZN2v88internal7Version6minor_E"))
    }
}

impl Layout {
    pub(crate) fn new(constants: &Constants) -> Result<Self> {
        let number @ (major, minor) = (constants.version().filter(|_| constants.0.len() > 2))
            .context("its V8 does not publish the layout of its heap")?;
        let version = *(VERSIONS.iter().find(|version| version.number == number))
            .with_context(|| format!("this v8tap does not know the heap of V8 {major}.{minor}"))?;
        ensure!(constants.find("TaggedSize") == Some(8), "its V8 compresses pointers");
        for (slot, expected) in
            [("function", -16), ("bytecode_array", -32), ("bytecode_offset", -40)]
        {
            ensure!(
                constants.find(&format!("off_fp_{slot}")) == Some(expected),
                "its V8 has another layout of frames"
            );
        }
        let shared_flags: u16 = constants.get(&["class_SharedFunctionInfo.flags"])?;
        let offsets = HeapOffsets {
            function_shared: constants.get(&["class_JSFunction.shared"])?,
            shared_script: constants.get(&[
                "class_SharedFunctionInfo.script",
                "class_SharedFunctionInfo.script_or_debug_info",
            ])?,
            shared_literal_id: shared_flags.wrapping_add(4),
            script_id: constants.get::<u16>(&["class_Script.line_ends"])?.wrapping_add(8),
        };
        let within_one_read =
            usize::from(offsets.shared_literal_id.wrapping_sub(offsets.shared_script))
                < SHARED_WORDS * 8;
        ensure!(offsets.are_known() && within_one_read, "its V8 has another layout of functions");
        let wasm = constants
            .0
            .iter()
            .filter(|(name, _)| name.starts_with("frametype_") && name.contains("Wasm"));
        Ok(Self {
            offsets,
            version,
            types: Types::new(constants)?,
            shared_name: constants.get(&["class_SharedFunctionInfo.name_or_scope_info"])?,
            shared_flags: shared_flags.into(),
            scope_first_variable: constants.get::<u8>(&["scopeinfo_idx_first_vars"])?.into(),
            bytecode_header: constants.get::<u8>(&["class_BytecodeArray.data"])?.into(),
            instructions_header: constants
                .get::<u8>(&[
                    "class_InstructionStream.instruction_start",
                    "class_Code.instruction_start",
                ])?
                .into(),
            sparkplug_kind: constants.get(&["CodeKindBaseline"])?,
            wasm_markers: wasm.map(|(_, &marker)| marker as u8).collect(),
        })
    }
}

impl Types {
    fn new(constants: &Constants) -> Result<Self> {
        Ok(Self {
            first_nonstring: constants.get(&["FirstNonstringType"])?,
            map: constants.get(&["type_Map"])?,
            shared: constants.get(&["type_SharedFunctionInfo"])?,
            shared_wrapper: constants.find("type_SharedFunctionInfoWrapper"),
            script: constants.get(&["type_Script"])?,
            oddball: constants.get(&["type_Oddball"])?,
            debug_info: constants.find("type_DebugInfo"),
            scope: constants.get(&["type_ScopeInfo"])?,
            bytecode: constants.get(&["type_BytecodeArray"])?,
            interpreter_data: constants.get(&["type_InterpreterData"])?,
            code: constants.get(&["type_Code"])?,
            instructions: constants.get(&["type_InstructionStream", "type_Code"])?,
            byte_arrays: [
                constants.get(&["type_ByteArray"])?,
                constants.get(&["type_TrustedByteArray", "type_ByteArray"])?,
            ],
            js_regexp: constants.get(&["type_JSRegExp"])?,
            regexp_data: constants.find("type_IrRegExpData"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_without_a_row_is_refused() {
        let values = [
            ("_ZN2v88internal7Version6major_E", 14),
            ("_ZN2v88internal7Version6minor_E", 1),
            ("TaggedSize", 8),
        ];
        let constants =
            Constants(values.map(|(name, value)| (name.into(), value)).into_iter().collect());
        assert!(
            Layout::new(&constants)
                .unwrap_err()
                .to_string()
                .contains("does not know the heap of V8 14.1")
        );
    }
}
