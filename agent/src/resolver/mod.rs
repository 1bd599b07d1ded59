//! Turns raw stacks and code events, in time order, into a profile. Nothing here waits.

mod jit;
mod native;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
pub use jit::JitCode;
use v8tap_common::frame::RawFrame;

use crate::native::Libraries;
use crate::profile::{Event, Frame, Function, Id, Kind, Profile, Sample, Stack, Thread, VmState};
use crate::v8::{Role, Runtime};

/// The last stacks of more threads than this are forgotten.
const MAX_REMEMBERED_THREADS: usize = 1024;

/// A sample whose stack is walked, but not named.
#[derive(Debug)]
pub struct RawStack {
    /// When it was taken.
    pub time: u64,
    /// The CPU time that it stands for.
    pub weight: u64,
    /// Its thread.
    pub thread: Thread,
    /// Kernel addresses, leaf first.
    pub kernel: Vec<u64>,
    /// User frames, leaf first. One whose `pc` is 0 is known only by its slots.
    pub user: Vec<RawFrame>,
    /// Whether the walk reached the thread's first frame.
    pub complete: bool,
}

/// What is known of the dynamic code of one process, between two execs.
#[derive(Default)]
pub struct ProcessCode {
    /// Its sources, or its parent's.
    pub jit: Rc<RefCell<JitCode>>,
    /// If `jit` is its parent's, when it was forked: only the code from before then is its own.
    pub forked_at: Option<u64>,
    /// Its kind of V8.
    pub runtime: Runtime,
    last_stacks: HashMap<u32, LastStack>,
}

/// A thread's latest stack, root first. Most of the next one will be the same.
#[derive(Default)]
struct LastStack {
    frames: Vec<(RawFrame, Built)>,
    libraries: Rc<Libraries>,
    /// The segment, and the count of removed code, for which `frames` hold.
    valid_for: (u64, u64),
}

/// A stack, as far as it is built from its root.
#[derive(Clone, Copy)]
struct Built {
    stack: Option<Id<Stack>>,
    state: VmState,
    interpreting: bool,
}

/// A frame with its name.
#[derive(Clone, Copy)]
struct Named {
    frame: Id<Frame>,
    kind: Kind,
    role: Role,
}

impl Named {
    fn new(profile: &mut Profile, frame: Frame) -> Self {
        let function = &profile.functions[frame.function];
        Self { kind: function.kind, role: Role::of(function), frame: profile.frames.intern(frame) }
    }

    fn unknown(profile: &mut Profile) -> Self {
        let function = profile.functions.intern(Function::unknown());
        Self::new(profile, Frame::of(function))
    }
}

/// Builds the current segment of a profile.
#[derive(Default)]
pub struct Resolver {
    /// The segment. Its samples may be taken out at any time.
    pub profile: Profile,
    segment: u64,
    native: native::Names,
}

impl Resolver {
    /// Starts again with empty tables, so that memory does not grow with time.
    pub fn start_segment(&mut self) {
        self.profile = Profile::default();
        self.segment += 1;
        self.native.forget_frames();
    }

    /// Names the frames of `raw`, with the code and the libraries that its process had at the time.
    pub fn add_sample(&mut self, raw: RawStack, code: &mut ProcessCode, libraries: &Rc<Libraries>) {
        let jit = &mut *code.jit.borrow_mut();
        jit.advance(raw.time, self.segment, &mut self.profile.counters);
        if code.last_stacks.len() > MAX_REMEMBERED_THREADS {
            code.last_stacks.clear();
        }
        let last = code.last_stacks.entry(raw.thread.tid).or_default();
        let valid_for = (self.segment, jit.removals());
        if last.valid_for != valid_for || !Rc::ptr_eq(&last.libraries, libraries) {
            last.frames.clear();
            (last.valid_for, last.libraries) = (valid_for, libraries.clone());
        }
        let shared = raw
            .user
            .iter()
            .rev()
            .zip(&last.frames)
            .take_while(|(new, (old, _))| *new == old)
            .count();
        last.frames.truncate(shared);

        let root = Built { stack: None, state: VmState::Other, interpreting: false };
        let mut built = last.frames.last().map_or(root, |&(_, built)| built);
        let mut lookup =
            jit::Lookup { jit, time: code.forked_at.unwrap_or(raw.time), runtime: &code.runtime };
        let mut all_named = true;
        for frame in raw.user.iter().rev().skip(shared) {
            let (named, interpreted) = self.name(frame, &mut lookup, libraries);
            // Running a bytecode is the interpreted function's own time.
            if !(built.interpreting
                && named.is_some_and(|named| named.role == Role::BytecodeHandler))
            {
                built = self.push(built, named);
            }
            built.interpreting = interpreted;
            // What has no name now may have one at the next sample.
            all_named &= named.is_some();
            if all_named {
                last.frames.push((*frame, built));
            }
        }
        for (index, &address) in raw.kernel.iter().enumerate().rev() {
            let named =
                self.native.kernel(&mut self.profile, address.wrapping_sub((index > 0).into()));
            built = self.push(built, Some(named));
        }

        let Some(stack) = built.stack.or_else(|| self.push(built, None).stack) else { return };
        let thread = self.profile.threads.intern(raw.thread);
        let event = self.profile.events.intern(Event(Event::CPU.into()));
        let RawStack { time, weight, complete, .. } = raw;
        self.profile.samples.push(Sample {
            time,
            weight,
            thread,
            event,
            stack,
            state: built.state,
            complete,
        });
    }

    /// The name of a frame, and whether the frame is an interpreted function's.
    fn name(
        &mut self,
        frame: &RawFrame,
        lookup: &mut jit::Lookup,
        libraries: &Libraries,
    ) -> (Option<Named>, bool) {
        let (profile, address) = (&mut self.profile, frame.lookup_address());
        let named = match libraries.backing(address) {
            _ if frame.pc == 0 => None,
            Some(backing) => {
                let offset = backing.offset_of(address);
                // A stripped V8 still lists its builtins, at either of the places where it maps them.
                let builtin = |profile: &mut Profile| {
                    let mut places = libraries.addresses_of(&backing.file, offset);
                    places.find_map(|address| {
                        lookup.code(profile, address).filter(|named| named.kind == Kind::Builtin)
                    })
                };
                Some(self.native.library(profile, &backing.file, offset, builtin))
            }
            // Code that a source leaves out can sit where a function once was.
            None => lookup.code(profile, address).filter(|named| {
                named.kind != Kind::Js
                    || !frame.has(RawFrame::TYPED)
                    || frame.has(RawFrame::INTERRUPTED)
            }),
        };
        let in_interpreter =
            frame.pc == 0 || named.is_some_and(|named| named.role == Role::Interpreter);
        if in_interpreter && frame.has(RawFrame::HAS_BYTECODE) {
            return (lookup.bytecode(profile, frame.bytecode), true);
        }
        (named, false)
    }

    fn push(&mut self, caller: Built, named: Option<Named>) -> Built {
        let Named { frame, kind, role } =
            named.unwrap_or_else(|| Named::unknown(&mut self.profile));
        let state = match (role, caller.state) {
            (Role::Enters(entered), _) => entered,
            (Role::Interpreter | Role::BytecodeHandler, _) => VmState::Js,
            (Role::Helper, VmState::Js) if kind == Kind::Native => VmState::Other,
            (Role::Helper, state) => state,
        };
        Built {
            stack: Some(self.profile.stacks.intern(Stack { caller: caller.stack, frame })),
            state,
            interpreting: false,
        }
    }
}
