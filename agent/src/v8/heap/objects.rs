//! Reads objects from a heap whose collector is running. Every read is bounded, and every object's
//! type is checked, as a pointer may be stale by the time that it is followed.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use v8tap_common::identity::{HeapReader, Identity, untag};
use zerocopy::IntoBytes;

use super::Layout;
use crate::process::Memory;
use crate::v8::Text;

const MAP_INSTANCE_TYPE: u64 = 12;
/// Arrays have their length in their second word, and their elements after it.
const ARRAY_DATA: u64 = 16;
const MAX_BYTE_ARRAY: u32 = 64 << 20;
const MAX_REMEMBERED_MAPS: usize = 4096;
/// No object that is read has a field past this many words.
const OBJECT_WORDS: usize = 18;

/// The bits of a string's instance type.
mod string {
    pub const SHAPE: u16 = 7;
    pub const SEQUENTIAL: u16 = 0;
    pub const CONS: u16 = 1;
    pub const EXTERNAL: u16 = 2;
    pub const SLICED: u16 = 3;
    pub const THIN: u16 = 5;
    pub const ONE_BYTE: u16 = 8;
    /// An external string whose data only a call into its embedder could find.
    pub const UNCACHED: u16 = 16;
    /// A string is made of at most this many others.
    pub const MAX_PARTS: usize = 4096;
}

/// The first words of one object, read at once.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Object {
    pub address: u64,
    pub instance_type: u16,
    words: [u64; OBJECT_WORDS],
}

impl Object {
    pub fn word(&self, offset: u64) -> u64 {
        self.words.get(offset as usize / 8).copied().unwrap_or(0)
    }

    /// The 32 bits at `offset`.
    pub fn half(&self, offset: u64) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    /// The value of the Smi at `offset`.
    pub fn small(&self, offset: u64) -> u32 {
        self.half(offset + 4)
    }

    pub fn pointer(&self, offset: u64) -> Option<u64> {
        untag(self.word(offset))
    }

    /// Whether any of its first words points to `address`.
    pub fn points_to(&self, address: u64) -> bool {
        self.words.contains(&(address | 1))
    }

    /// The `length` bytes at `address`, if they were read with it.
    fn bytes_at(&self, address: u64, length: usize) -> Option<&[u8]> {
        self.words.as_bytes().get(address.checked_sub(self.address)? as usize..)?.get(..length)
    }
}

/// Objects as they were read, which saves reading their fields again.
struct Copies<'a>([&'a Object; 2]);

impl HeapReader for Copies<'_> {
    fn read(&mut self, address: u64, words: &mut [u64]) -> bool {
        let found = self.0.iter().find_map(|object| object.bytes_at(address, size_of_val(words)));
        found.inspect(|bytes| words.as_mut_bytes().copy_from_slice(bytes)).is_some()
    }
}

/// One process's heaps.
pub(super) struct Objects {
    pub memory: Rc<Memory>,
    pub layout: Rc<Layout>,
    /// The instance types of the maps that are in read-only space, and so never move.
    types: RefCell<HashMap<u64, u16>>,
}

impl Objects {
    pub fn new(memory: Rc<Memory>, layout: Rc<Layout>) -> Self {
        Self { memory, layout, types: RefCell::default() }
    }

    /// The type of the objects that start with `map_word`. While an object is being moved, that
    /// word is its new address, which is no tagged pointer.
    pub fn instance_type(&self, map_word: u64) -> Option<u16> {
        let mut types = self.types.borrow_mut();
        if let Some(&known) = types.get(&map_word) {
            return Some(known);
        }
        let type_of = |map: u64| self.memory.value::<u16>(map.wrapping_add(MAP_INSTANCE_TYPE));
        let map = untag(map_word)?;
        type_of(untag(self.memory.value(map)?)?).filter(|&found| found == self.layout.types.map)?;
        let instance_type = type_of(map)?;
        // Maps of JS objects are made and collected; theirs are the types above the others.
        if instance_type < 1024 && types.len() < MAX_REMEMBERED_MAPS {
            types.insert(map_word, instance_type);
        }
        Some(instance_type)
    }

    pub fn any(&self, address: u64) -> Option<Object> {
        let mut words = [0; OBJECT_WORDS];
        // The object may be the last in its page.
        self.memory.read_some(address, words.as_mut_bytes());
        Some(Object { address, instance_type: self.instance_type(words[0])?, words })
    }

    pub fn typed(&self, address: u64, instance_type: u16) -> Option<Object> {
        self.any(address).filter(|object| object.instance_type == instance_type)
    }

    /// What the word at `offset` of `object` points to.
    pub fn field(&self, object: &Object, offset: u64) -> Option<Object> {
        self.any(object.pointer(offset)?)
    }

    /// An element of an array of words, as a strong pointer if it is a weak one.
    pub fn element(&self, array: &Object, index: u64) -> Option<u64> {
        let offset = ARRAY_DATA + Some(index).filter(|&index| index < array.small(8).into())? * 8;
        let word = if offset < OBJECT_WORDS as u64 * 8 {
            array.word(offset)
        } else {
            self.memory.value(array.address + offset)?
        };
        Some(word & !2)
    }

    /// The contents of the byte array that `tagged` points to.
    pub fn byte_array(&self, tagged: u64) -> Option<Vec<u8>> {
        let array = self
            .any(untag(tagged)?)
            .filter(|array| self.layout.types.byte_arrays.contains(&array.instance_type))?;
        self.bytes_of(&array, ARRAY_DATA)
    }

    /// The bytes after the header of an object that has their number in its second word.
    pub fn bytes_of(&self, array: &Object, header: u64) -> Option<Vec<u8>> {
        let length = Some(array.small(8)).filter(|&length| length <= MAX_BYTE_ARRAY)? as usize;
        self.contents(array, array.address + header, length)
    }

    /// The `length` bytes at `address`, which are those of `object` as long as that stays.
    fn contents(&self, object: &Object, address: u64, length: usize) -> Option<Vec<u8>> {
        match object.bytes_at(address, length) {
            Some(bytes) => Some(bytes.into()),
            None => self.memory.bytes(address, length).filter(|_| self.is_unchanged(object)),
        }
    }

    /// Whether an object still starts as it did, so that what was read of it since is its own.
    fn is_unchanged(&self, object: &Object) -> bool {
        // A string's hash, in the other half of its length's word, may be computed at any time.
        self.memory.value::<[u64; 2]>(object.address).is_some_and(|[map, length]| {
            (map, length >> 32) == (object.words[0], object.words[1] >> 32)
        })
    }

    pub fn is_string(&self, object: &Object) -> bool {
        object.instance_type < self.layout.types.first_nonstring
    }

    /// Whether `string` is one whose characters cannot be found.
    pub fn is_opaque(string: &Object) -> bool {
        string.instance_type & (string::SHAPE | string::UNCACHED)
            == string::EXTERNAL | string::UNCACHED
    }

    /// Where the characters of a string are, if they are in one piece.
    pub fn characters(string: &Object) -> Option<u64> {
        match string.instance_type & string::SHAPE {
            string::SEQUENTIAL => Some(string.address + ARRAY_DATA),
            string::EXTERNAL => Some(string.word(24)),
            _ => None,
        }
    }

    /// The first `limit` characters of a string.
    pub fn text(&self, string: &Object, limit: u32) -> Option<Text> {
        let mut text = Text::default();
        let mut parts = vec![(*string, 0..string.small(8).min(limit))];
        for _ in 0..string::MAX_PARTS {
            let Some((part, range)) = parts.pop() else { return Some(text) };
            if !self.is_string(&part) || range.end > part.small(8) || Self::is_opaque(&part) {
                return None;
            }
            match part.instance_type & string::SHAPE {
                _ if range.is_empty() => {}
                string::SEQUENTIAL | string::EXTERNAL => {
                    let data = Self::characters(&part)?;
                    let width = if part.instance_type & string::ONE_BYTE == 0 { 2 } else { 1 };
                    let start = data.wrapping_add(u64::from(range.start) * width);
                    let bytes = self.contents(&part, start, range.len() * width as usize)?;
                    text.append(bytes, width == 2);
                }
                string::CONS => {
                    let first = self.field(&part, 16)?;
                    let split = first.small(8);
                    parts.push((
                        self.field(&part, 24)?,
                        range.start.saturating_sub(split)..range.end.saturating_sub(split),
                    ));
                    parts.push((first, range.start.min(split)..range.end.min(split)));
                }
                string::SLICED => {
                    let offset = part.small(24);
                    parts.push((
                        self.field(&part, 16)?,
                        range.start.checked_add(offset)?..range.end.checked_add(offset)?,
                    ));
                }
                string::THIN => parts.push((self.field(&part, 16)?, range)),
                _ => return None,
            }
        }
        None
    }

    /// The identity that the `SharedFunctionInfo` at `shared` has now.
    pub fn identity(&self, shared: u64) -> Option<Identity> {
        self.layout.offsets.of_shared(&mut &*self.memory, shared, &Identity::default())
    }

    /// The `SharedFunctionInfo` of `identity` and what holds its script, if they still have that identity.
    pub fn of_identity(&self, identity: &Identity) -> Option<(Object, Object)> {
        let shared = self.typed(identity.shared, self.layout.types.shared)?;
        let holder = self.any(identity.script)?;
        let (offsets, none) = (self.layout.offsets, Identity::default());
        (offsets.of_shared(&mut Copies([&shared, &holder]), shared.address, &none)
            == Some(*identity))
        .then_some((shared, holder))
    }

    /// The identity that the `JSFunction` at `function` has now.
    pub fn identity_of_function(&self, function: u64) -> Option<Identity> {
        self.layout.offsets.of_function(&mut &*self.memory, function, &Identity::default())
    }
}
