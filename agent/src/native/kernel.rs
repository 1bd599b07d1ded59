//! The kernel's symbols.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use super::NativeFunction;
use crate::code_map::{Symbol, SymbolTable};

/// The list has no sizes. No function is longer, so code further from a symbol is not its own.
const MAX_FUNCTION_BYTES: u32 = 128 << 10;

/// The functions of the kernel and its modules.
#[derive(Debug, Default)]
pub struct KernelSymbols {
    table: SymbolTable<Range<u32>>,
    names: String,
}

impl KernelSymbols {
    /// Reads `/proc/kallsyms`. Where the kernel hides its addresses, there are no symbols.
    pub fn read() -> Self {
        let (mut symbols, mut names, mut line) = (Vec::new(), String::new(), String::new());
        if let Ok(mut list) =
            File::open("/proc/kallsyms").map(|file| BufReader::with_capacity(1 << 16, file))
        {
            while list.read_line(&mut line).is_ok_and(|length| length > 0) {
                if let Some((start, name)) = function(&line) {
                    let at = names.len() as u32;
                    names += name;
                    symbols.push(Symbol {
                        start,
                        size: MAX_FUNCTION_BYTES,
                        name: at..names.len() as u32,
                    });
                }
                line.clear();
            }
        }
        Self { table: SymbolTable::new(symbols), names }
    }

    /// Whether the kernel has hidden its addresses.
    pub fn are_hidden(&self) -> bool {
        self.names.is_empty()
    }

    /// The function at `address`. Its own address is left out: that would give away where the
    /// kernel is loaded to whoever gets the recording.
    pub fn function(&self, address: u64) -> NativeFunction {
        let symbol = self.table.containing(address).last();
        NativeFunction {
            name: symbol.map(|symbol| {
                self.names[symbol.name.start as usize..symbol.name.end as usize].into()
            }),
            address: 0,
            size: 0,
            offset: symbol.map_or(0, |symbol| (address - symbol.start) as u32),
        }
    }
}

fn function(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
    // `__pfx_` marks the padding before a function, and a dot a compiler's clone of it.
    let name = name
        .split('.')
        .next()
        .filter(|name| matches!(kind, "t" | "T" | "w" | "W") && !name.starts_with("__pfx_"))?;
    Some((u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?, name))
}
