//! The function symbols of one file. Names stay on disk until one is sampled.

use std::cell::RefCell;
use std::fs::File;

use foldhash::HashMap;
use object::{LittleEndian as LE, elf};

use super::Image;
use super::image::c_string;
use crate::code_map::{Symbol, SymbolTable};

/// Longer names are cut here, before and after demangling.
const MAX_NAME_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Symbols {
    /// Each name is an offset into the string table.
    table: SymbolTable<u32>,
    file: File,
    strings: u64,
    /// The functions that have been asked for, by their start and their first alias.
    named: RefCell<HashMap<(u64, u32), Symbol<String>>>,
    /// Whether these are all, or only the exported ones.
    pub complete: bool,
}

impl Symbols {
    /// Reads the full symbol table or, in a stripped file, the exported one.
    pub fn read(image: &Image) -> Option<Self> {
        let (table, strings) = [(".symtab", ".strtab"), (".dynsym", ".dynstr")]
            .into_iter()
            .find(|(table, _)| image.section(table).is_some())?;
        let mut symbols = Vec::new();
        image.for_each_symbol(table, |symbol| {
            if symbol.st_type() == elf::STT_FUNC {
                let size = symbol.st_size.get(LE) as u32;
                symbols.push(Symbol {
                    start: symbol.st_value.get(LE),
                    size,
                    name: symbol.st_name.get(LE),
                });
            }
        });
        let strings = image.section(strings)?.offset;
        Some(Self {
            table: SymbolTable::new(symbols),
            file: image.file.try_clone().ok()?,
            strings,
            named: RefCell::default(),
            complete: table == ".symtab",
        })
    }

    /// The symbol at `address`. Assembly often has no size; it takes `bounds`, if they start with it.
    pub fn find(
        &self,
        address: u64,
        bounds: impl Fn() -> Option<(u64, u32)>,
    ) -> Option<Symbol<String>> {
        self.best(self.table.containing(address).copied()).or_else(|| {
            let (start, size) = bounds()?;
            let sizeless =
                self.table.preceding(address).iter().filter(|symbol| symbol.start == start);
            self.best(sizeless.map(|&symbol| Symbol { size, ..symbol }))
        })
    }

    /// Of several aliases, the one that programs call: `write`, not `__libc_write`.
    fn best(&self, aliases: impl Iterator<Item = Symbol<u32>>) -> Option<Symbol<String>> {
        // A linker folds thousands of identical functions into one.
        let mut aliases = aliases.take(16).peekable();
        let first = *aliases.peek()?;
        let read = || {
            let named = aliases.map(|alias| (self.name(alias.name), alias.size));
            let (name, size) = named
                .min_by_key(|(name, _)| (name.starts_with('_'), stem(name).len()))
                .unwrap_or_default();
            let mut name = demangle(&name);
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
            Symbol { start: first.start, size, name }
        };
        Some(self.named.borrow_mut().entry((first.start, first.name)).or_insert_with(read).clone())
    }

    fn name(&self, offset: u32) -> String {
        c_string(&self.file, self.strings.saturating_add(offset.into()), MAX_NAME_BYTES)
    }
}

/// `symbol` without its version, or the mark of a compiler's clone.
fn stem(symbol: &str) -> &str {
    symbol.split(['@', '.']).next().filter(|stem| !stem.is_empty()).unwrap_or(symbol)
}

/// The bare name: no version, parameters, hash, or mark of a compiler's clone.
fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let symbol = stem(symbol);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    // Without the prefix, a C function called `f` would be read as the type `float`.
    let cpp = symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok());
    cpp.flatten().unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_bare() {
        for (symbol, name) in [
            ("_ZN4node5StartEiPPc", "node::Start"),
            ("_ZN2v88internal4Heap8ScavengeEv.part.0", "v8::internal::Heap::Scavenge"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("deflate.cold", "deflate"),
            ("f", "f"),
        ] {
            assert_eq!(super::demangle(symbol), name);
        }
    }
}
