//! Static code: the symbols of one file.

/// One symbol. `N` is its name, or where to find that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<N> {
    /// Its first address.
    pub start: u64,
    /// Its size in bytes.
    pub size: u32,
    /// Its name.
    pub name: N,
}

/// Symbols by address.
#[derive(Debug)]
pub struct SymbolTable<N>(Vec<Symbol<N>>);

impl<N> Default for SymbolTable<N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<N> SymbolTable<N> {
    /// Orders `symbols`.
    pub fn new(mut symbols: Vec<Symbol<N>>) -> Self {
        symbols.sort_unstable_by_key(|symbol| symbol.start);
        symbols.shrink_to_fit();
        Self(symbols)
    }

    /// The symbols that start last at or before `address`, whether or not they reach it.
    pub fn preceding(&self, address: u64) -> &[Symbol<N>] {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.start <= address)];
        before.chunk_by(|a, b| a.start == b.start).next_back().unwrap_or_default()
    }

    /// The names of the symbol that contains `address`: it may have aliases.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = &Symbol<N>> {
        self.preceding(address)
            .iter()
            .filter(move |symbol| address - symbol.start < symbol.size.into())
    }
}
