//! A large script's text, left in the target. Sampled lines are a small part of it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::{Text, fingerprint};
use crate::process::Memory;

/// In bytes.
const PAGE: usize = 1024;

/// Text that is read again a page at a time, each checked against the hash that it first had.
#[derive(Debug)]
pub struct Lent {
    memory: Rc<Memory>,
    address: u64,
    bytes: usize,
    /// The bytes of a unit.
    width: usize,
    hashes: Vec<u64>,
    latest: RefCell<Option<(usize, Vec<u8>)>>,
    kept: OnceCell<Option<Vec<u8>>>,
}

impl Lent {
    /// V8 never moves a string that is this long.
    pub(super) const MIN_LENGTH: u32 = 512 << 10;

    /// `text`, which is at `address` in `memory`.
    pub(super) fn new(text: &Text, memory: Rc<Memory>, address: u64) -> Self {
        let bytes = text.bytes();
        Self {
            memory,
            address,
            bytes: bytes.len(),
            width: if matches!(text, Text::Wide(_)) { 2 } else { 1 },
            hashes: bytes.chunks(PAGE).map(fingerprint).collect(),
            latest: RefCell::default(),
            kept: OnceCell::new(),
        }
    }

    pub(super) fn length(&self) -> u32 {
        (self.bytes / self.width) as u32
    }

    /// Copies all of it, so that it outlives the target.
    pub(super) fn keep(&self) -> Option<()> {
        self.kept.get_or_init(|| self.read(0, self.bytes)).as_ref().map(drop)
    }

    /// `None` also once the text has gone.
    pub(super) fn unit(&self, offset: u32) -> Option<u16> {
        let at = Some(offset as usize * self.width).filter(|&at| at < self.bytes)?;
        let unit = |bytes: &[u8]| {
            bytes[..self.width].iter().rfold(0, |unit, &byte| unit << 8 | u16::from(byte))
        };
        if let Some(Some(kept)) = self.kept.get() {
            return Some(unit(&kept[at..]));
        }
        let (mut latest, page) = (self.latest.borrow_mut(), at / PAGE);
        if latest.as_ref().is_none_or(|latest| latest.0 != page) {
            *latest = Some((page, self.read(page, PAGE)?));
        }
        latest.as_ref().map(|(_, bytes)| unit(&bytes[at % PAGE..]))
    }

    fn read(&self, page: usize, length: usize) -> Option<Vec<u8>> {
        let start = page * PAGE;
        let bytes = self
            .memory
            .bytes(self.address.wrapping_add(start as u64), length.min(self.bytes - start))?;
        bytes
            .chunks(PAGE)
            .zip(&self.hashes[page..])
            .all(|(bytes, &hash)| fingerprint(bytes) == hash)
            .then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Process;
    use crate::profile::Position;
    use crate::v8::Source;

    #[test]
    fn text_is_the_same_until_its_memory_changes_and_then_there_is_none() {
        let memory = Rc::new(Process::open(std::process::id()).unwrap().memory().unwrap());
        for word in ["narrow", "wide 😀"] {
            let lines: Vec<_> = (1..=900).map(|line| format!("{word} {line}")).collect();
            let mut target = Text::from(lines.join("\n").as_str());
            let borrow = || {
                let mut source = Source::new(lines.join("\n").as_str().into());
                source.text = Text::Lent(Box::new(Lent::new(
                    &target,
                    memory.clone(),
                    target.bytes().as_ptr() as u64,
                )));
                source
            };
            let (lent, kept) = (borrow(), borrow());
            let all = |source: &Source| -> Vec<_> {
                (1..=900).filter_map(|line| source.excerpt(Position { line, column: 1 })).collect()
            };
            assert_eq!(all(&lent), lines);
            kept.text.keep().unwrap();
            match &mut target {
                Text::Narrow(units) => units[..8].fill(0),
                Text::Wide(units) => units[..8].fill(0),
                Text::Lent(_) => unreachable!(),
            }
            std::hint::black_box(&target);
            assert!((700..900).contains(&all(&lent).len()) && lines.ends_with(&all(&lent)));
            assert_eq!(all(&kept), lines);
        }
    }
}
