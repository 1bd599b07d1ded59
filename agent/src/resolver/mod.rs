//! Turns raw stacks and code events, in time order, into a profile. Nothing here waits.

mod followed_logs;
mod frames;
mod heap;
mod jit;
mod listings;
mod log;
mod native;
mod scripts;
mod ticks;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
pub use followed_logs::FollowedLogs;
pub use heap::HeapFrames;
pub use jit::JitCode;
pub use scripts::Scripts;
pub use ticks::TickResolver;
use v8tap_common::frame::RawFrame;
use v8tap_common::identity::TRUSTED_NANOSECONDS;

use crate::native::Libraries;
use crate::profile::{
    Event, Frame, Function, Id, Kind, Profile, Sample, Stack, Stall, Thread, VmState, Wait,
};
use crate::v8::{Role, Runtime};

/// The last stacks of more threads than this are forgotten.
const MAX_REMEMBERED_THREADS: usize = 1024;

/// Gives the kernel's function at an address, and its addresses.
pub type KernelSymbols = Box<dyn Fn(u64) -> Option<(String, Range<u64>)>>;

/// What goes into a profile.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether the text of sampled lines does.
    pub keep_source: bool,
    /// Whether source maps are applied.
    pub source_maps: bool,
    /// Whether the whole text of sampled scripts does.
    pub whole_scripts: bool,
    /// After how many samples of its own a piece of code gets a listing.
    pub hot_samples: u32,
}

/// A sample whose stack is walked, but not named.
#[derive(Clone, Debug)]
pub struct RawStack {
    /// When it was taken.
    pub time: u64,
    /// What took it.
    pub event: &'static str,
    /// Whether its thread was blocked in a call with which threads wait for work.
    pub may_be_idle: bool,
    /// How much of the event it stands for.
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

/// A piece of a [`Stall`], whose stacks are not named.
#[derive(Debug)]
pub struct RawStall {
    /// Its start and its end.
    pub times: Range<u64>,
    /// Its thread.
    pub thread: Thread,
    /// Whether it was under way before.
    pub began_earlier: bool,
    /// Whether it is the last.
    pub ended: bool,
    /// Its waits, each with the stack that it lacks.
    pub waits: Vec<(Wait, Option<RawStack>)>,
}

/// What is known of the dynamic code of one process, between two execs.
#[derive(Default)]
pub struct ProcessCode {
    /// Its sources, or its parent's.
    pub jit: Rc<RefCell<JitCode>>,
    /// If `jit` is its parent's, when it was forked: only the code from before then is its own.
    pub forked_at: Option<u64>,
    /// Its V8, if it has one.
    pub runtime: Option<Rc<Runtime>>,
    last_stacks: HashMap<u32, LastStack>,
}

/// A thread's latest stack, root first. Most of the next one will be the same.
#[derive(Default)]
struct LastStack {
    frames: Vec<(RawFrame, Built)>,
    libraries: Rc<Libraries>,
    /// The segment, and the count of removed code, for which `frames` hold.
    valid_for: (u64, u64),
    time: u64,
}

/// A stack, as far as it is built from its root.
#[derive(Clone, Copy)]
struct Built {
    stack: Option<Id<Stack>>,
    state: VmState,
    interpreting: bool,
    has_js: bool,
    has_unknown: bool,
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
pub struct Resolver {
    /// The segment. Its samples may be taken out at any time.
    pub profile: Profile,
    /// How many samples have had a frame without a name.
    pub unnamed: u64,
    /// What goes into it.
    pub options: Options,
    segment: u64,
    native: native::Names,
    /// For each piece of code, how many samples it has had as the leaf.
    heat: Vec<u32>,
}

impl Resolver {
    /// A resolver with an empty profile.
    pub fn new(options: Options, kernel: KernelSymbols) -> Self {
        Self {
            profile: Profile::default(),
            options,
            unnamed: 0,
            heat: Vec::new(),
            segment: 0,
            native: native::Names::new(kernel),
        }
    }

    /// Starts again with empty tables, so that memory does not grow with time.
    pub fn start_segment(&mut self) {
        self.profile = Profile::default();
        self.segment += 1;
        self.heat.clear();
        self.native.forget_frames();
    }

    /// Names the frames of `raw`, with the code and the libraries that its process had at the time.
    pub fn add_sample(&mut self, raw: RawStack, code: &mut ProcessCode, libraries: &Rc<Libraries>) {
        let mut built = self.user_stack(&raw, code, libraries);
        let profile = &mut self.profile;
        for (index, &address) in raw.kernel.iter().enumerate().rev() {
            let named = self.native.kernel(profile, address.wrapping_sub((index > 0).into()));
            built.push(profile, named);
        }
        let stack = built.stack.unwrap_or_else(|| {
            let frame = Named::unknown(profile).frame;
            profile.stacks.intern(Stack { caller: None, frame })
        });
        let known = profile.events.iter().find(|(_, event)| event.0 == raw.event).map(|(id, _)| id);
        let event = known.unwrap_or_else(|| profile.events.intern(Event(raw.event.into())));
        let thread = profile.threads.intern(raw.thread);
        let is_idle = raw.may_be_idle && !built.has_js && built.state == VmState::Other;
        self.unnamed += u64::from(built.has_unknown);
        let RawStack { time, weight, complete, .. } = raw;
        profile.samples.push(Sample {
            time,
            weight,
            thread,
            event,
            stack,
            state: if is_idle { VmState::Idle } else { built.state },
            complete,
        });
    }

    /// Adds a piece of a stall, as [`Self::add_sample`] does a sample.
    pub fn add_stall(&mut self, raw: RawStall, code: &mut ProcessCode, libraries: &Rc<Libraries>) {
        let RawStall { times, thread, began_earlier, ended, waits } = raw;
        let name = |(wait, raw): (Wait, Option<RawStack>)| Wait {
            stack: raw.and_then(|raw| self.user_stack(&raw, code, libraries).stack),
            ..wait
        };
        let (waits, thread) =
            (waits.into_iter().map(name).collect(), self.profile.threads.intern(thread));
        let (time, end, runs) = (times.start, times.end, Vec::new());
        self.profile.add_stall(Stall { time, end, thread, began_earlier, ended, waits, runs });
    }

    /// Takes in the deopts that process `pid` has logged by `time`. No earlier sample may follow.
    pub fn add_deopts(&mut self, pid: u32, code: &ProcessCode, time: u64) {
        let jit = &mut *code.jit.borrow_mut();
        if code.forked_at.is_none() {
            jit.logs.catch_up(time, &mut self.profile.counters);
            let (profile, scripts) = (&mut self.profile, &mut jit.scripts);
            let mut namer = log::LogNamer { profile, scripts, options: self.options };
            jit.logs.deopts.drain(..).for_each(|deopt| namer.add_deopt(pid, deopt));
        }
    }

    fn user_stack(
        &mut self,
        raw: &RawStack,
        code: &mut ProcessCode,
        libraries: &Rc<Libraries>,
    ) -> Built {
        let jit = &mut *code.jit.borrow_mut();
        jit.advance(raw.time, self.segment, &mut self.profile.counters);
        if code.last_stacks.len() > MAX_REMEMBERED_THREADS {
            code.last_stacks.clear();
        }
        let last = code.last_stacks.entry(raw.thread.tid).or_default();
        let valid_for = (self.segment, jit.removals());
        // The heap tells of no removals.
        let too_old = jit.heap.is_some() && raw.time.abs_diff(last.time) > TRUSTED_NANOSECONDS;
        if too_old || last.valid_for != valid_for || !Rc::ptr_eq(&last.libraries, libraries) {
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
        last.time = raw.time;

        let mut built = last.frames.last().map_or(Built::ROOT, |&(_, built)| built);
        let mut namer = frames::Namer {
            profile: &mut self.profile,
            options: self.options,
            native: &mut self.native,
            libraries,
            lookup: jit::Lookup {
                jit,
                time: code.forked_at.unwrap_or(raw.time),
                runtime: code.runtime.as_deref(),
            },
            time: raw.time,
            found: Vec::new(),
        };
        let mut all_named = true;
        for (index, frame) in raw.user.iter().enumerate().rev().skip(shared) {
            let outcome = namer.name(frame, raw.user.get(index + 1));
            for &named in namer.found.iter().rev() {
                built.push(namer.profile, named);
            }
            built.interpreting = outcome.interpreted;
            all_named &= !outcome.lacking;
            if all_named {
                last.frames.push((*frame, built));
            }
        }
        let leaf = built
            .stack
            .and_then(|stack| namer.profile.frames[namer.profile.stacks[stack].frame].code);
        if let Some((id, frame)) = leaf.zip(raw.user.first())
            && raw.kernel.is_empty()
            && raw.event != Event::OFF_CPU
        {
            self.heat.resize(namer.profile.code.len(), 0);
            self.heat[id.index()] += 1;
            if self.heat[id.index()] == self.options.hot_samples {
                let listing = namer.list(id, frame.lookup_address());
                namer.profile.listings.extend(listing.map(|listing| (id, listing)));
            }
        }
        built
    }
}

impl Built {
    const ROOT: Self = Self {
        stack: None,
        state: VmState::Other,
        interpreting: false,
        has_js: false,
        has_unknown: false,
    };

    fn push(&mut self, profile: &mut Profile, Named { frame, kind, role }: Named) {
        // Running a bytecode is the interpreted function's own time.
        if std::mem::take(&mut self.interpreting) && role == Role::BytecodeHandler {
            return;
        }
        self.state = match role {
            Role::Enters(state) => state,
            Role::Interpreter | Role::BytecodeHandler => VmState::Js,
            Role::Helper if kind == Kind::Native && self.state == VmState::Js => VmState::Other,
            Role::Helper => self.state,
        };
        self.has_js |= matches!(kind, Kind::Js | Kind::Unknown);
        self.has_unknown |= kind == Kind::Unknown;
        self.stack = Some(profile.stacks.intern(Stack { caller: self.stack, frame }));
    }
}
