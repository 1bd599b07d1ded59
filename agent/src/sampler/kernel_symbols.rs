//! Asks the kernel for the names of its functions.

use std::cell::RefCell;
use std::ffi::CStr;
use std::ops::Range;
use std::rc::Rc;

use aya::maps::{Array, MapData};
use v8tap_common::record::SYMBOL_BYTES;

use super::program::Program;

pub(super) struct KernelSymbols {
    pub program: Rc<RefCell<Program>>,
    pub answer: Array<MapData, [u8; SYMBOL_BYTES]>,
}

impl KernelSymbols {
    /// The function at `address`, and its addresses.
    pub fn function(&self, address: u64) -> Option<(String, Range<u64>)> {
        self.program.borrow().run("on_symbol", [address, 0])?;
        parse(
            CStr::from_bytes_until_nul(&self.answer.get(&0, 0).ok()?).ok()?.to_str().ok()?,
            address,
        )
    }
}

/// Without a symbol the kernel prints the address, which would give away where it is loaded.
fn parse(text: &str, address: u64) -> Option<(String, Range<u64>)> {
    let (name, rest) = text.split(' ').next()?.split_once("+0x")?;
    let (offset, size) = rest.split_once("/0x")?;
    let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
    let end = start.checked_add(u64::from_str_radix(size, 16).ok()?)?;
    // A dot marks a compiler's clone of the function.
    Some((name.split('.').next()?.into(), start..end))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_bare_and_addresses_are_no_names() {
        let named = super::parse("ext4_sync_file.part.0+0x1a/0x50 [ext4]", 0x101a);
        assert_eq!(named, Some(("ext4_sync_file".into(), 0x1000..0x1050)));
        assert_eq!(super::parse("0xffffffffc0001000", 0x101a), None);
    }
}
