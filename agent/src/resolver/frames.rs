//! Chooses, for each raw frame, the source that names it: the heap outranks the log, that the
//! jitdump, and that the perf map.

use std::rc::Rc;

use v8tap_common::frame::RawFrame;

use super::log::LogNamer;
use super::{FollowedLogs, Named, Options, jit, native};
use crate::native::Libraries;
use crate::profile::{Kind, Profile};
use crate::v8::{Heap, Located, Role};

/// All that names the frames of one sample.
pub(super) struct Namer<'a> {
    pub profile: &'a mut Profile,
    pub options: Options,
    pub native: &'a mut native::Names,
    pub libraries: &'a Libraries,
    pub lookup: jit::Lookup<'a>,
    pub time: u64,
    /// The frames that the last raw frame stood for, the innermost first.
    pub found: Vec<Named>,
}

/// How well a raw frame was named.
#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    /// It is an interpreted function's.
    pub interpreted: bool,
    /// Another try may tell more.
    pub lacking: bool,
}

impl Namer<'_> {
    /// Names `frame` in `self.found`.
    pub fn name(&mut self, frame: &RawFrame, caller: Option<&RawFrame>) -> Outcome {
        self.found.clear();
        let address = frame.lookup_address();
        let mut outcome = match self.libraries.backing(address) {
            _ if frame.pc == 0 => self.name_function_of(frame, true),
            Some(backing) => {
                let named = self.native.library(
                    self.profile,
                    backing,
                    address,
                    self.libraries,
                    &mut self.lookup,
                );
                // Where builtins have no names, an identity shows that the slots are a function's.
                let in_interpreter = named.role == Role::Interpreter
                    || named.kind == Kind::Native && frame.has(RawFrame::HAS_IDENTITY);
                let mut outcome = Outcome::default();
                if !(in_interpreter && frame.has(RawFrame::HAS_BYTECODE)) {
                    self.found.push(named);
                }
                // Some builtins run in a JS function's frame, as they build it or leave it.
                if self.found.is_empty()
                    || named.kind == Kind::Builtin
                        && frame.has(RawFrame::INTERRUPTED)
                        && frame.has(RawFrame::HAS_IDENTITY)
                {
                    outcome = self.name_function_of(frame, self.found.is_empty());
                }
                outcome
            }
            None => self.name_jit_code(frame, caller),
        };
        if self.found.is_empty() {
            self.found.push(Named::unknown(self.profile));
        }
        outcome.lacking |= self.found.iter().any(|named| named.kind == Kind::Unknown);
        outcome
    }

    /// Names a frame by its slots rather than its address.
    fn name_function_of(&mut self, frame: &RawFrame, may_be_interpreted: bool) -> Outcome {
        let (interpreted, time) =
            (may_be_interpreted && frame.has(RawFrame::HAS_BYTECODE), self.time);
        let exact = self.ask_heap(|heap| {
            if interpreted { heap.in_bytecode(frame, time) } else { heap.function_alone(frame) }
        });
        if exact.is_none() && interpreted {
            let (runtime, time) = (self.lookup.runtime, self.lookup.time);
            match self.ask_logs(|logs, namer| logs.bytecode(namer, runtime?, frame.bytecode, time))
            {
                Some(frames) => self.found.extend_from_slice(&frames),
                None => self.found.extend(self.lookup.bytecode(self.profile, frame.bytecode)),
            }
        }
        Outcome { interpreted, lacking: exact == Some(false) }
    }

    fn name_jit_code(&mut self, frame: &RawFrame, caller: Option<&RawFrame>) -> Outcome {
        let time = self.time;
        let is_wasm = |frame: &RawFrame| {
            self.lookup.jit.heap.as_ref().is_some_and(|frames| frames.heap.is_wasm(frame))
        };
        // A leaf without a frame has no marker. If wasm called it, it is wasm unless the heap has it.
        let (marked, frameless) = (is_wasm(frame), !frame.has(RawFrame::BY_FRAME_POINTER));
        let wasm = marked || frameless && caller.is_some_and(is_wasm);
        let exact = if marked { None } else { self.ask_heap(|heap| heap.in_jit_code(frame, time)) };
        if exact.is_none() {
            // Code that a source leaves out can sit where a function once was.
            let plausible = |named: &Named| {
                named.kind != Kind::Js
                    || !frame.has(RawFrame::TYPED)
                    || frame.has(RawFrame::INTERRUPTED)
            };
            let (address, time) = (frame.lookup_address(), self.lookup.time);
            match self.ask_logs(|logs, namer| logs.code(namer, address, time)) {
                Some(frames) => self.found.extend_from_slice(&frames),
                None => self.found.extend(self.lookup.code(self.profile, address)),
            }
            if !self.found.iter().all(plausible) {
                self.found.clear();
            }
        }
        if wasm && self.found.is_empty() {
            self.ask_heap(|heap| Some(heap.wasm()));
        }
        Outcome { interpreted: false, lacking: exact == Some(false) }
    }

    fn ask_logs(
        &mut self,
        find: impl FnOnce(&mut FollowedLogs, &mut LogNamer) -> Option<Rc<[Named]>>,
    ) -> Option<Rc<[Named]>> {
        let (logs, scripts) = (&mut self.lookup.jit.logs, &mut self.lookup.jit.scripts);
        find(logs, &mut LogNamer { profile: self.profile, scripts, options: self.options })
    }

    /// Adds the frames of the place that `locate` finds, and returns whether its code is known.
    fn ask_heap(&mut self, locate: impl FnOnce(&mut Heap) -> Option<Located>) -> Option<bool> {
        let (frames, scripts) = (self.lookup.jit.heap.as_mut()?, &mut self.lookup.jit.scripts);
        let located = locate(&mut frames.heap)?;
        self.found.extend_from_slice(&frames.frames(self.profile, scripts, self.options, &located));
        Some(!located.code.range.is_empty())
    }
}
