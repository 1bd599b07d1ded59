//! Recognises V8 in a file by its content, whatever the file is called.

use std::ops::RangeInclusive;

use memchr::memmem::Finder;

use crate::native::Image;

/// Even a V8 without compilers has more code, so smaller files are not searched.
const MIN_CODE_BYTES: u64 = 2 << 20;
/// Every V8 has the names of its builtins in its read-only data.
const V8_MARK: &str = "InterpreterEntryTrampoline";
/// The size of a `BytecodeArray`'s header in the builds that do not publish it: from V8 9 on, with
/// and without pointer compression and the sandbox.
const BYTECODE_HEADERS: RangeInclusive<u64> = 32..=72;

/// A program that embeds V8.
#[derive(Clone, Debug)]
pub struct Runtime {
    /// The argument that passes a flag to its V8, up to the flag itself.
    pub flag_prefix: &'static str,
    /// How far into a `BytecodeArray` its bytecode may start.
    pub bytecode_header: RangeInclusive<u64>,
}

impl Default for Runtime {
    /// d8, and what is assumed of any embedder that says no more.
    fn default() -> Self {
        Self { flag_prefix: "", bytecode_header: BYTECODE_HEADERS }
    }
}

impl Runtime {
    /// The runtime in `image`, if it holds V8.
    pub fn recognise(image: &Image) -> Option<Self> {
        if image.code().map(|segment| segment.size).max()? < MIN_CODE_BYTES {
            return None;
        }
        if let Some((_, address)) =
            image.exported_variables("v8dbg_class_BytecodeArray__data__").pop()
        {
            let mut header = [0; 4];
            image.read_some(image.offset_of(address)?, &mut header);
            let header = u32::from_le_bytes(header).into();
            return Some(Self { bytecode_header: header..=header, ..Self::default() });
        }
        let flag_prefix = match read_only_data_has(image, [V8_MARK, "DENO_V8_FLAGS", "js-flags"]) {
            [false, ..] => return None,
            [_, true, _] => "--v8-flags=",
            [_, _, true] => "--js-flags=",
            _ => "",
        };
        Some(Self { flag_prefix, ..Self::default() })
    }
}

fn read_only_data_has<const N: usize>(image: &Image, texts: [&str; N]) -> [bool; N] {
    const PIECE_BYTES: usize = 128 << 10;
    const MAX_PIECES: usize = 8192;
    let (finders, mut found) = (texts.map(Finder::new), [false; N]);
    // Pieces overlap, so that a text is whole in one of them.
    let mut buffer = vec![0; PIECE_BYTES + 64];
    for offset in
        image.section(".rodata").unwrap_or_default().offsets().step_by(PIECE_BYTES).take(MAX_PIECES)
    {
        let length = image.read_some(offset, &mut buffer);
        for (finder, found) in finders.iter().zip(&mut found) {
            *found = *found || finder.find(&buffer[..length]).is_some();
        }
    }
    found
}
