//! Finds the offsets of fields in the kernel's structures, from its BTF.
//!
//! aya keeps the members of the types that it parses private, and rustc cannot emit the relocations
//! that would have it fill these in. Indexing the types without parsing them takes one pass.

use anyhow::{Context, Result};

const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Typedefs and qualifiers.
const ALIASES: std::ops::RangeInclusive<u32> = 8..=11;
/// For each kind of type, the words after its three common ones: (always, for each member).
const EXTRA_WORDS: [(usize, usize); 20] = {
    let mut extra = [(0, 0); 20];
    (extra[1], extra[3], extra[14], extra[17]) = ((1, 0), (3, 0), (1, 0), (1, 0));
    (extra[4], extra[5], extra[15], extra[19]) = ((0, 3), (0, 3), (0, 3), (0, 3));
    (extra[6], extra[13]) = ((0, 2), (0, 2));
    extra
};

pub(super) struct Btf {
    bytes: Vec<u8>,
    strings: usize,
    /// Where each type starts, in words; its id is its index plus 1.
    types: Vec<usize>,
}

impl Btf {
    pub fn of_running_kernel() -> Result<Self> {
        let bytes = std::fs::read("/sys/kernel/btf/vmlinux").context(
            "cannot read /sys/kernel/btf/vmlinux: v8tap needs a kernel built with CONFIG_DEBUG_INFO_BTF, and /sys mounted",
        )?;
        let mut btf = Self { bytes, strings: 0, types: Vec::new() };
        btf.index().context("cannot understand the kernel's BTF")?;
        Ok(btf)
    }

    fn index(&mut self) -> Option<()> {
        let [header, types, types_length, strings] =
            [1, 2, 3, 4].map(|index| self.word(index).unwrap_or(0) as usize);
        self.strings = header + strings;
        let mut at = (header + types) / 4;
        while at < (header + types + types_length) / 4 {
            self.types.push(at);
            let (always, each) = EXTRA_WORDS.get(self.kind(at)? as usize)?;
            at += 3 + always + each * self.members(at)?;
        }
        Some(())
    }

    fn word(&self, index: usize) -> Option<u32> {
        self.bytes.get(index * 4..)?.first_chunk().map(|bytes| u32::from_ne_bytes(*bytes))
    }

    fn kind(&self, at: usize) -> Option<u32> {
        Some(self.word(at + 1)? >> 24 & 0x1f)
    }

    fn members(&self, at: usize) -> Option<usize> {
        Some(self.word(at + 1)? as usize & 0xffff)
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text =
            self.word(at).and_then(|offset| self.bytes.get(self.strings + offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    /// The offset in bytes of `path`, such as `task_struct.thread.fsbase`.
    pub fn offset(&self, path: &str) -> Result<u32> {
        let find = || {
            let mut names = path.split('.');
            let structure = names.next()?;
            let at = *self
                .types
                .iter()
                .find(|&&at| self.kind(at) == Some(STRUCT) && self.is_named(at, structure))?;
            names.try_fold((at, 0), |(at, offset), name| {
                self.member(at, name).map(|(at, inner)| (at, offset + inner))
            })
        };
        find().map(|(_, offset)| offset).with_context(|| format!("this kernel has no `{path}`"))
    }

    /// The type and the offset of a member, which may be inside an unnamed one.
    fn member(&self, at: usize, name: &str) -> Option<(usize, u32)> {
        let by_id = |id: u32| self.types.get((id as usize).checked_sub(1)?).copied();
        match self.kind(at)? {
            kind if ALIASES.contains(&kind) => self.member(by_id(self.word(at + 2)?)?, name),
            STRUCT | UNION => {
                (0..self.members(at)?).map(|index| at + 3 + index * 3).find_map(|member| {
                    let (inner, offset) =
                        (by_id(self.word(member + 1)?)?, (self.word(member + 2)? & 0xff_ffff) / 8);
                    if self.is_named(member, "") {
                        return self.member(inner, name).map(|(at, within)| (at, offset + within));
                    }
                    self.is_named(member, name).then_some((inner, offset))
                })
            }
            _ => None,
        }
    }
}
