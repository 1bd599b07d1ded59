//! From an address to the code that is there: libraries, their symbols, and JIT code. No I/O.

mod dynamic;
mod mappings;
mod range_map;
mod symbols;

pub use dynamic::{Born, CodeMap, Found};
pub use mappings::{Backing, Mappings};
pub use range_map::RangeMap;
pub use symbols::{Symbol, SymbolTable};

#[cfg(test)]
mod tests;
