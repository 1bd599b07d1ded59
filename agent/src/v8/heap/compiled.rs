//! One piece of code as it was read from the heap, and whether a later sample was still in it.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::Identity;

use super::code::{BytecodeObject, CodeObject, Inlining};
use super::known::key;
use super::objects::Objects;
use super::positions::{BytecodeSizes, PositionTable};
use crate::process::now;
use crate::profile::{Function, Tier};
use crate::v8::JsFunction;

/// For so long after code was seen in place, a frame of its function there is taken to be in it.
/// Anything else takes a deoptimization, a full collection and a new compilation in between.
const SAME_CODE_NANOSECONDS: u64 = 50_000_000;

/// The first words of the object that holds some instructions.
type Header = [u64; 6];

/// Whose code some code is.
#[derive(Debug)]
pub enum Owner {
    /// A JS function's.
    Js(Rc<JsFunction>),
    /// A regexp's, or wasm's, or V8's own.
    Other(Function),
}

/// One compiled version of a function; without a tier, the function in any version.
#[derive(Debug)]
pub struct Compiled {
    /// Unique in its process.
    pub number: u64,
    /// Whose it is.
    pub owner: Owner,
    /// Its compiler.
    pub tier: Option<Tier>,
    /// Where its instructions, or its bytecodes, were when it was read.
    pub range: Range<u64>,
    pub(super) positions: PositionTable,
    pub(super) inlinings: Vec<Inlining>,
    pub(super) inlined: RefCell<HashMap<i32, Rc<JsFunction>>>,
    identity: Identity,
    header: Header,
    seen_at: Cell<u64>,
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

/// A frame's place.
#[derive(Debug)]
pub struct Located {
    /// The code that it runs.
    pub code: Rc<Compiled>,
    /// How far into that it is; -1 on entry to bytecode.
    pub offset: i32,
}

impl Compiled {
    pub(super) fn new(number: u64, owner: Owner, identity: Identity) -> Self {
        Self {
            number,
            owner,
            tier: None,
            range: 0..0,
            positions: PositionTable::default(),
            inlinings: Vec::new(),
            inlined: RefCell::default(),
            identity,
            header: [0; _],
            seen_at: Cell::new(now()),
        }
    }

    pub(super) fn with_machine_code(self, objects: &Objects, code: &CodeObject) -> Option<Self> {
        Some(Self { range: code.range.clone(), header: header_of(objects, &code.range)?, ..self })
    }

    /// Adds `code` and its tables, if it is this function's once they have been read.
    pub(super) fn with_js_code(
        self,
        objects: &Objects,
        code: &CodeObject,
        tier: Tier,
        sizes: Option<&BytecodeSizes>,
    ) -> Option<Self> {
        let (positions, inlinings) = if tier == Tier::Sparkplug {
            let positions = sizes.and_then(|sizes| code.sparkplug_positions(objects, sizes));
            (positions.unwrap_or_default(), Vec::new())
        } else {
            code.optimized_tables(objects)?
        };
        (code.belongs_to(objects, self.identity.shared) && self.has_its_identity(objects))
            .then_some(Self { tier: Some(tier), positions, inlinings, ..self })?
            .with_machine_code(objects, code)
    }

    /// Adds this function's bytecode, if that stays where it is while it is read.
    pub(super) fn with_bytecode(self, objects: &Objects) -> Option<Self> {
        let bytecode = BytecodeObject::of(objects, self.identity.shared)?;
        let read = Self {
            tier: Some(Tier::Ignition),
            range: bytecode.range(objects),
            positions: bytecode.positions(objects).unwrap_or_default(),
            ..self
        };
        read.is_still_its_functions(objects).then_some(read)
    }

    pub(super) fn at(self: &Rc<Self>, address: u64) -> Located {
        let offset =
            if self.range.is_empty() { 0 } else { address.wrapping_sub(self.range.start) as i32 };
        Located { code: self.clone(), offset }
    }

    /// Each place in it at which the position in the source changes.
    pub fn places(self: &Rc<Self>) -> impl Iterator<Item = Located> {
        self.positions.offsets().map(|offset| Located { code: self.clone(), offset })
    }

    /// Its instructions, if it is still in its place once they have been read. Bytecode has none.
    pub(super) fn machine_code(&self, objects: &Objects) -> Option<Vec<u8>> {
        if self.tier == Some(Tier::Ignition) {
            return Some(Vec::new());
        }
        let bytes =
            objects.memory.bytes(self.range.start, (self.range.end - self.range.start) as usize)?;
        let in_place = match self.owner {
            Owner::Js(_) => self.is_still_its_functions(objects),
            Owner::Other(_) => header_of(objects, &self.range) == Some(self.header),
        };
        in_place.then_some(bytes)
    }

    pub(super) fn weight(&self) -> usize {
        self.positions.weight() + size_of::<Self>()
    }

    /// Its object, if there is still one of its size in its place.
    pub(super) fn object(&self, objects: &Objects) -> Option<CodeObject> {
        CodeObject::at(objects, holder_of(objects, &self.range))
            .filter(|now| now.range == self.range)
    }

    /// Whether `frame`, which was at one of its addresses at `time`, certainly ran this code.
    pub(super) fn was_run_by(&self, objects: &Objects, frame: &RawFrame, time: u64) -> bool {
        let same_function = match frame.identity() {
            Some(identity) if key(&identity) != key(&self.identity) => return false,
            identity => identity.is_some(),
        };
        if time <= self.seen_at.get() + if same_function { SAME_CODE_NANOSECONDS } else { 0 } {
            return true;
        }
        let checked_at = now();
        let in_place = match &self.owner {
            Owner::Js(_) if same_function => match header_of(objects, &self.range) {
                Some(header) => header == self.header,
                // The code, or the whole process, has gone since: nothing else has run there.
                None => return true,
            },
            Owner::Js(_) => self.is_still_its_functions(objects),
            Owner::Other(regexp) => frame
                .marker_and_regexp()
                .and_then(|(_, data)| self.object(objects)?.pattern(objects, data))
                .is_some_and(|pattern| *pattern == *regexp.name),
        };
        if in_place {
            self.seen_at.set(checked_at);
        }
        in_place
    }

    /// Two functions' code can be the same to the byte, and at the same addresses.
    pub(super) fn is_still_its_functions(&self, objects: &Objects) -> bool {
        let shared = self.identity.shared;
        let in_place = if self.tier == Some(Tier::Ignition) {
            BytecodeObject::of(objects, shared).is_some_and(|now| now.range(objects) == self.range)
        } else {
            header_of(objects, &self.range) == Some(self.header)
                && self.object(objects).is_some_and(|now| now.belongs_to(objects, shared))
        };
        in_place && self.has_its_identity(objects)
    }

    fn has_its_identity(&self, objects: &Objects) -> bool {
        objects.identity(self.identity.shared) == Some(self.identity)
    }
}

fn holder_of(objects: &Objects, instructions: &Range<u64>) -> u64 {
    instructions.start.wrapping_sub(objects.layout.instructions_header)
}

fn header_of(objects: &Objects, instructions: &Range<u64>) -> Option<Header> {
    objects.memory.value(holder_of(objects, instructions))
}
