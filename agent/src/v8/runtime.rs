//! Recognises V8 in a file by its content, whatever the file is called.

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use v8tap_common::frame::Bytecode;

use super::builtins;
use super::heap::{BytecodeSizes, Constants, Layout};
use crate::code_map::{Symbol, SymbolTable};
use crate::native::ElfFile;
use crate::process::Memory;

/// What node and deno tell a debugger and a server that they are, up to their versions.
const PRODUCTS: [(&str, &str); 2] = [("node", "node.js/v"), ("deno", "Deno/")];
/// Every V8 has the names of its builtins in its read-only data, as C strings. A profiler such as this
/// one has it too, but without the 0 after it.
const V8_MARK: &str = "InterpreterEntryTrampoline";
/// The size of a `BytecodeArray`'s header in the builds that do not publish it: from V8 9 on, with
/// and without pointer compression and the sandbox.
const BYTECODE_HEADERS: RangeInclusive<u64> = 32..=72;

/// A file that holds V8.
#[derive(Debug)]
pub struct Runtime {
    /// The file.
    pub file: Rc<ElfFile>,
    /// V8's major and minor version, if the file exports it.
    pub version: Option<(i32, i32)>,
    /// The argument that passes a flag to its V8, up to the flag itself.
    pub flag_prefix: &'static str,
    /// How far into a `BytecodeArray` its bytecode may start.
    pub bytecode_header: RangeInclusive<u64>,
    /// The layout of its heap, or why that is not known.
    pub layout: Result<Rc<Layout>, String>,
    bytecode_sizes: OnceCell<Option<BytecodeSizes>>,
    builtins: OnceCell<SymbolTable<String>>,
    title: OnceCell<String>,
}

impl Runtime {
    /// Even a V8 without compilers has more code, so smaller files are not searched.
    pub const MIN_CODE_BYTES: u64 = 2 << 20;
    /// The size of all the builtins together.
    pub const BUILTINS_BYTES: Range<u64> = 1 << 20..8 << 20;

    /// The runtime in `file`, if it holds V8.
    pub fn recognise(file: &Rc<ElfFile>) -> Option<Self> {
        let image = file.image.as_ref()?;
        if image.code().map(|segment| segment.size).max()? < Self::MIN_CODE_BYTES {
            return None;
        }
        let constants = Constants::read(image);
        let header: Option<u64> = constants.find("class_BytecodeArray.data");
        let has = |text: &str| image.find(".rodata", text.as_bytes()).next().is_some();
        let flag_prefix = match header {
            None if !has(&[V8_MARK, "\0"].concat()) => return None,
            None if has("DENO_V8_FLAGS") => "--v8-flags=",
            None if has("js-flags") => "--js-flags=",
            _ => "",
        };
        Some(Self {
            file: file.clone(),
            version: constants.version(),
            flag_prefix,
            bytecode_header: header.map_or(BYTECODE_HEADERS, |header| header..=header),
            layout: Layout::new(&constants).map(Rc::new).map_err(|error| error.to_string()),
            bytecode_sizes: OnceCell::new(),
            builtins: OnceCell::new(),
            title: OnceCell::new(),
        })
    }

    /// What it is, such as `node 24.1.0`.
    pub fn title(&self) -> &str {
        let product = |(name, mark): (&str, &str)| {
            let image = self.file.image.as_ref()?;
            image.find(".rodata", mark.as_bytes()).find_map(|offset| {
                let text = image.c_string(offset + mark.len() as u64, 16);
                let version = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
                version.contains('.').then(|| format!("{name} {version}"))
            })
        };
        self.title.get_or_init(|| {
            let v8 = || {
                self.version
                    .map_or_else(|| "v8".into(), |(major, minor)| format!("v8 {major}.{minor}"))
            };
            PRODUCTS.into_iter().find_map(product).unwrap_or_else(v8)
        })
    }

    /// Whether it is node's, which alone publishes the size of a bytecode array's header.
    pub fn is_node(&self) -> bool {
        self.bytecode_header != BYTECODE_HEADERS
    }

    /// Whether it is Chromium's, as Electron's is too.
    pub fn is_browser(&self) -> bool {
        self.flag_prefix == "--js-flags="
    }

    /// Reads the tables that the first samples will need, which would otherwise hold up a drain.
    pub fn warm_up(&self) {
        self.file.function(0);
        self.layout.as_ref().ok().and_then(|_| self.bytecode_sizes());
    }

    /// Where the bytecodes of a frame may start, and the address of the one that it runs.
    pub fn locate(&self, bytecode: Bytecode) -> Option<(RangeInclusive<u64>, u64)> {
        let past = |header: &u64| bytecode.array.checked_add(*header);
        let starts = past(self.bytecode_header.start())?..=past(self.bytecode_header.end())?;
        Some((starts, bytecode.array.wrapping_add(1 + u64::from(bytecode.offset))))
    }

    /// The table has a symbol only in some builds, so it is found by how it begins.
    pub(super) fn bytecode_sizes(&self) -> Option<&BytecodeSizes> {
        let find = || {
            let image = self.file.image.as_ref()?;
            image.find(".rodata", &BytecodeSizes::START).find_map(|offset| {
                let mut bytes = [0; BytecodeSizes::MAX_BYTES];
                image.read_some(offset, &mut bytes);
                BytecodeSizes::parse(&bytes)
            })
        };
        self.bytecode_sizes.get_or_init(find).as_ref()
    }

    /// The file offset of its builtins, if the anonymous `range` of `memory` is a copy of them.
    pub fn builtins_copied_to(&self, memory: &Memory, range: &Range<u64>) -> Option<u64> {
        Self::BUILTINS_BYTES
            .contains(&(range.end - range.start))
            .then(|| builtins::copied_from(&self.file, memory, range))?
    }

    /// The builtin at a file offset, by V8's own tables, for a file that has no symbols.
    pub fn builtin(&self, offset: u64) -> Option<&Symbol<String>> {
        let read = || SymbolTable::new(builtins::read(&self.file).unwrap_or_default());
        self.builtins.get_or_init(read).containing(offset).next()
    }
}
