//! V8's heap as a code source: it needs no flag, and has inlining and executing lines.
//!
//! It is read some milliseconds after the sample, while the collector may be moving things. So a
//! frame is named only if what is there now still has the [`Identity`] that the kernel read at the
//! sample or, for a frame without one, if its function and its code still agree with each other.

mod code;
mod compiled;
mod functions;
mod known;
mod layout;
mod objects;
mod positions;

use std::rc::Rc;

use code::{CodeKind, CodeObject, Finder};
pub use compiled::{Compiled, Located, Owner};
use foldhash::HashMap;
use known::{Key, Known, key};
pub(super) use layout::Constants;
pub use layout::Layout;
use objects::Objects;
pub(super) use positions::BytecodeSizes;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::Identity;

use super::script::MAX_INLINED_DEPTH;
use super::{Call, JsFunction, Runtime};
use crate::code_map::{Born, CodeMap};
use crate::process::Memory;
use crate::profile::{Function, Kind, Tier};

/// If this many frames cannot be named, and none ever could, the layout is wrong.
const MAX_FAILURES_AT_FIRST: u32 = 200;

/// The heaps of one process.
pub struct Heap {
    objects: Objects,
    runtime: Rc<Runtime>,
    finder: Finder,
    known: Known,
    /// Machine code and bytecode, each from the first sample that was certainly in it.
    by_address: CodeMap<Rc<Compiled>>,
    /// A function's bytecode, or the function alone.
    by_function: HashMap<(Key, Option<Tier>), Rc<Compiled>>,
    wasm: Rc<Compiled>,
    numbers: u64,
    /// `None` once a function has been read.
    failures: Option<u32>,
}

impl Heap {
    /// The heap in `memory`, of a `runtime` that has `layout`.
    pub fn new(memory: Rc<Memory>, layout: Rc<Layout>, runtime: Rc<Runtime>) -> Self {
        Self {
            objects: Objects::new(memory, layout),
            runtime,
            finder: Finder::default(),
            known: Known::default(),
            by_address: CodeMap::default(),
            by_function: HashMap::default(),
            wasm: Rc::new(Compiled::new(
                0,
                Owner::Other(Function::named(Kind::Wasm, "<wasm>")),
                Identity::default(),
            )),
            numbers: 0,
            failures: Some(0),
        }
    }

    /// Its layout.
    pub fn layout(&self) -> &Layout {
        &self.objects.layout
    }

    /// Whether the process has shown that the layout is not its own.
    pub fn contradicts_layout(&self) -> bool {
        self.failures.is_some_and(|failures| failures >= MAX_FAILURES_AT_FIRST)
    }

    /// A number that grows whenever something new has been read.
    pub fn discoveries(&self) -> u64 {
        self.numbers
    }

    /// Whether `frame` is one of wasm's.
    pub fn is_wasm(&self, frame: &RawFrame) -> bool {
        frame
            .marker_and_regexp()
            .is_some_and(|(marker, _)| self.layout().wasm_markers.contains(&marker))
    }

    /// What stands for all wasm code, whose names are in no part of the heap.
    pub fn wasm(&self) -> Located {
        self.wasm.at(0)
    }

    /// The place of a frame in JIT code, which was sampled at `time`.
    pub fn in_jit_code(&mut self, frame: &RawFrame, time: u64) -> Option<Located> {
        let address = frame.lookup_address();
        if let Some(code) = self.remembered(frame, address, time) {
            return Some(code.at(address));
        }
        let found = self.finder.around(&self.objects, address);
        let code = match found.as_ref().map(|code| (code, code.kind)) {
            Some((_, CodeKind::Stub)) if frame.has(RawFrame::HAS_BYTECODE) => {
                return self.in_bytecode(frame, time);
            }
            Some((code, CodeKind::Js(tier))) => self.read_js_code(frame, code, tier),
            Some((code, CodeKind::Regexp)) => frame.marker_and_regexp().and_then(|(_, regexp)| {
                let function = Function::named(Kind::Regexp, code.pattern(&self.objects, regexp)?);
                Compiled::new(self.next_number(), Owner::Other(function), Identity::default())
                    .with_machine_code(&self.objects, code)
            }),
            Some((_, CodeKind::Stub)) | None => None,
        };
        match code {
            Some(code) => Some(self.remember(code, time).at(address)),
            None => self.function_alone(frame),
        }
    }

    /// The place of a frame that may be interpreted.
    pub fn in_bytecode(&mut self, frame: &RawFrame, time: u64) -> Option<Located> {
        let start = frame.bytecode.array.wrapping_add(self.layout().bytecode_header);
        let code = match frame.identity() {
            Some(identity) => self.bytecode_of(&identity),
            None => self
                .remembered(frame, start, time)
                .filter(|code| code.range.start == start)
                .or_else(|| {
                    let identity = self.objects.identity_of_function(frame.function()?)?;
                    let code =
                        self.read_bytecode(&identity).filter(|code| code.range.start == start)?;
                    Some(self.remember(code, time))
                }),
        };
        let offset = i64::from(frame.bytecode.offset) + 1 - self.layout().bytecode_header as i64;
        match code.filter(|code| (-1..(code.range.end - code.range.start) as i64).contains(&offset))
        {
            Some(code) => Some(Located { code, offset: offset as i32 }),
            None => self.function_alone(frame),
        }
    }

    /// The function that `frame` had at the sample, in no particular place.
    pub fn function_alone(&mut self, frame: &RawFrame) -> Option<Located> {
        let located = self.try_function_alone(frame);
        // A process that has exited contradicts nothing.
        if let Some(failures) = self.failures.as_mut()
            && frame
                .function()
                .is_some_and(|function| self.objects.memory.value::<u64>(function).is_some())
        {
            *failures += 1;
        }
        located
    }

    fn try_function_alone(&mut self, frame: &RawFrame) -> Option<Located> {
        let identity = frame.identity()?;
        if !self.by_function.contains_key(&(key(&identity), None)) {
            let code = self.of_function(&identity)?;
            self.by_function.insert((key(&identity), None), Rc::new(code));
        }
        Some(self.by_function[&(key(&identity), None)].at(0))
    }

    /// The calls that a place in a JS function's code stands for, the innermost first.
    pub fn calls(
        &mut self,
        Located { code, offset }: &Located,
        outer: &Rc<JsFunction>,
    ) -> Vec<Call> {
        let (mut calls, mut position) = (Vec::new(), code.positions.at(*offset));
        while let Some(&inlining) = position.inlining().and_then(|index| code.inlinings.get(index))
            && calls.len() < MAX_INLINED_DEPTH
        {
            let function = if inlining.literal < 0 {
                Some(outer.clone())
            } else {
                self.inlined(code, inlining.literal)
            };
            calls.push((function, position.script_offset()));
            position = inlining.call();
        }
        calls.push((
            Some(outer.clone()),
            position.script_offset().filter(|_| position.inlining().is_none()),
        ));
        calls
    }

    /// The instructions of `code`, if it is still there.
    pub fn machine_code(&self, code: &Compiled) -> Option<Vec<u8>> {
        code.machine_code(&self.objects)
    }

    /// About how much memory has been taken since it last forgot.
    pub fn weight(&self) -> usize {
        self.known.weight
    }

    /// Forgets what was read, so that memory stays flat under churn.
    pub fn forget(&mut self) {
        self.known.forget();
        (self.by_function, self.by_address) = Default::default();
    }

    fn next_number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn function(&mut self, identity: &Identity) -> Option<Rc<JsFunction>> {
        self.known.function(&self.objects, identity).inspect(|_| self.failures = None)
    }

    fn remember(&mut self, code: Compiled, time: u64) -> Rc<Compiled> {
        self.known.weight += code.weight();
        let code = Rc::new(code);
        self.by_address.add(code.range.clone(), code.clone(), Born::at(time));
        code
    }

    /// The code that is known at `address`, if it is certainly what `frame` ran at `time`.
    fn remembered(&self, frame: &RawFrame, address: u64, time: u64) -> Option<Rc<Compiled>> {
        let code = self.by_address.find(address, time)?.code;
        code.was_run_by(&self.objects, frame, time).then(|| code.clone())
    }

    fn read_js_code(
        &mut self,
        frame: &RawFrame,
        code: &CodeObject,
        tier: Tier,
    ) -> Option<Compiled> {
        let identity =
            frame.identity().or_else(|| self.objects.identity_of_function(frame.function()?))?;
        let bare = self.of_function(&identity)?;
        bare.with_js_code(&self.objects, code, tier, self.runtime.bytecode_sizes())
    }

    fn read_bytecode(&mut self, identity: &Identity) -> Option<Compiled> {
        self.of_function(identity)?.with_bytecode(&self.objects)
    }

    fn of_function(&mut self, identity: &Identity) -> Option<Compiled> {
        let function = self.function(identity)?;
        Some(Compiled::new(self.next_number(), Owner::Js(function), *identity))
    }

    /// Bytecode that is flushed and made again is the same, so it is read once.
    fn bytecode_of(&mut self, identity: &Identity) -> Option<Rc<Compiled>> {
        let slot = (key(identity), Some(Tier::Ignition));
        if !self.by_function.contains_key(&slot) {
            let code = self.read_bytecode(identity)?;
            self.known.weight += code.weight();
            self.by_function.insert(slot, Rc::new(code));
        }
        self.by_function.get(&slot).cloned()
    }

    fn inlined(&mut self, code: &Compiled, literal: i32) -> Option<Rc<JsFunction>> {
        if let Some(function) = code.inlined.borrow().get(&literal) {
            return Some(function.clone());
        }
        let read_literal =
            |objects: &Objects| code.object(objects)?.literal(objects, literal as u64);
        let shared = read_literal(&self.objects)?;
        let function = self.function(&self.objects.identity(shared)?)?;
        let unchanged = read_literal(&self.objects) == Some(shared)
            && code.is_still_its_functions(&self.objects);
        unchanged.then(|| code.inlined.borrow_mut().entry(literal).or_insert(function).clone())
    }
}
