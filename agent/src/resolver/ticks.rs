//! Turns the ticks of a finished log into samples.

use std::rc::{Rc, Weak};

use foldhash::HashMap;

use super::log::{LogFrames, LogNamer};
use super::{Built, Named, Options, Scripts, native};
use crate::native::{FileCache, LoggedLibraries};
use crate::process::Opener;
use crate::profile::{Event, Frame, Function, Id, Kind, Profile, Sample, Thread, Tier};
use crate::v8::{Log, LogEvent, LoggedCode, LoggedOwner, Tick, logged_address};

/// V8's own default, for a log that has lost its start.
const DEFAULT_INTERVAL: u64 = 1_000_000;

/// Builds one profile from logs, one after the other.
pub struct TickResolver {
    /// The profile.
    pub profile: Profile,
    /// The scripts' source maps.
    pub scripts: Scripts,
    options: Options,
    files: FileCache,
    /// The process of the log that is being read.
    pid: u32,
    isolates: u32,
    isolate: Isolate,
}

#[derive(Default)]
struct Isolate {
    thread: Option<(Id<Thread>, Id<Event>)>,
    interval: Option<u64>,
    libraries: LoggedLibraries,
    frames: LogFrames,
    /// By address, and whether that is a leaf's.
    found: HashMap<(u64, bool), Found>,
    /// The callers of the last tick, as they were written.
    callers: Vec<u8>,
    /// From its root, each caller's distance from the end of that text, and the stack up to there.
    stack: Vec<(usize, Built)>,
    changes: u64,
}

/// The frames at an address.
struct Found {
    frames: Rc<[Named]>,
    interpreted: bool,
    /// They hold while this code starts there. A library stays.
    code: Option<(Weak<LoggedCode>, u64)>,
}

impl Found {
    fn holds(&self) -> bool {
        let is_there = |(code, start): &(Weak<LoggedCode>, u64)| {
            code.upgrade().is_some_and(|code| code.start.get() == *start)
        };
        self.code.as_ref().is_none_or(is_there)
    }
}

impl TickResolver {
    /// A resolver with an empty profile. `opener` opens the libraries and source maps that logs name.
    pub fn new(options: Options, opener: Opener) -> Self {
        let mut scripts = Scripts::default();
        scripts.opener = opener;
        Self {
            profile: Profile::default(),
            scripts,
            options,
            files: FileCache::default(),
            pid: 0,
            isolates: 0,
            isolate: Isolate::default(),
        }
    }

    /// The events that follow are those of another [`Log`], which process `pid` wrote.
    pub fn start_log(&mut self, pid: u32) {
        (self.pid, self.isolate) = (pid, Isolate::default());
    }

    /// Takes in an event of `log`.
    pub fn take(&mut self, log: &Log, event: LogEvent) {
        match event {
            LogEvent::Start => self.isolate = Isolate::default(),
            LogEvent::Library { path, range } => {
                let root = self.scripts.opener.root.as_deref();
                self.isolate.libraries.add(&path, range, &mut self.files, root);
            }
            LogEvent::Interval(interval) => self.isolate.interval = Some(interval),
            LogEvent::Deopt(deopt) => {
                let (profile, scripts) = (&mut self.profile, &mut self.scripts);
                LogNamer { profile, scripts, options: self.options }.add_deopt(self.pid, deopt);
            }
            LogEvent::Tick(tick) => self.add_tick(log, &tick),
        }
    }

    fn add_tick(&mut self, log: &Log, tick: &Tick) {
        let mut built = self.callers(log, tick.callers);
        let frameless_caller = log.find(tick.top_of_stack, 0);
        if frameless_caller.is_some_and(|code| matches!(code.owner, LoggedOwner::Js(_))) {
            self.push(&mut built, log, tick.top_of_stack, false);
        }
        self.push(&mut built, log, tick.leaf, true);
        let (profile, isolate) = (&mut self.profile, &mut self.isolate);
        let (thread, event) = *isolate.thread.get_or_insert_with(|| {
            self.isolates += 1;
            let (tid, name) = (self.isolates, format!("isolate {}", self.isolates));
            let thread = Thread { pid: self.pid, process_start: 0, tid, name, labels: None };
            (profile.threads.intern(thread), profile.events.intern(Event(Event::CPU.into())))
        });
        profile.samples.extend(built.stack.map(|stack| Sample {
            time: tick.time,
            weight: isolate.interval.unwrap_or(DEFAULT_INTERVAL),
            thread,
            event,
            stack,
            state: tick.state,
            complete: isolate.stack.len() < Tick::MAX_CALLERS,
        }));
    }

    /// The stack of `callers`. Those that the last tick had too are not even parsed.
    fn callers(&mut self, log: &Log, callers: &[u8]) -> Built {
        let isolate = &mut self.isolate;
        let unchanged = std::mem::replace(&mut isolate.changes, log.changes()) == log.changes();
        let same = if unchanged { common_suffix(callers, &isolate.callers) } else { 0 };
        isolate.stack.truncate(isolate.stack.partition_point(|&(distance, _)| distance <= same));
        callers.clone_into(&mut isolate.callers);

        let (mut distance, mut built) = isolate.stack.last().copied().unwrap_or((0, Built::ROOT));
        let new = &callers[..callers.len().saturating_sub(distance)];
        for field in new.rsplit(|&byte| byte == b',').filter(|field| !field.is_empty()) {
            self.push(&mut built, log, logged_address(field).unwrap_or(0), false);
            distance += field.len() + 1;
            self.isolate.stack.push((distance, built));
        }
        built
    }

    fn push(&mut self, built: &mut Built, log: &Log, address: u64, is_leaf: bool) {
        let mut push = |found: &Found, profile: &mut Profile| {
            found.frames.iter().rev().for_each(|&named| built.push(profile, named));
            built.interpreting = found.interpreted;
        };
        if let Some(found) = self.isolate.found.get(&(address, is_leaf)).filter(|it| it.holds()) {
            push(found, &mut self.profile);
        } else if let Some(found) = self.find(log, address, is_leaf) {
            push(&found, &mut self.profile);
            self.isolate.found.insert((address, is_leaf), found);
        } else {
            let frames = [Named::unknown(&mut self.profile)].into();
            push(&Found { frames, interpreted: false, code: None }, &mut self.profile);
        }
    }

    fn find(&mut self, log: &Log, address: u64, is_leaf: bool) -> Option<Found> {
        let (profile, scripts) = (&mut self.profile, &mut self.scripts);
        if let Some(code) = log.find(address, 0) {
            let interpreted = code.tier == Some(Tier::Ignition);
            // A return address is past its call.
            let running = address.saturating_sub((!is_leaf && !interpreted).into());
            let mut namer = LogNamer { profile, scripts, options: self.options };
            let frames = namer.frames(&mut self.isolate.frames, code, running);
            let code = Some((Rc::downgrade(code), code.start.get()));
            return Some(Found { frames, interpreted, code });
        }
        let named = match self.isolate.libraries.at(address)? {
            Ok((file, offset)) => native::library_frame(profile, file, offset, None).0,
            Err(path) => {
                let name = path.rsplit('/').next().unwrap_or_default();
                let function =
                    Function { file: Some(path.into()), ..Function::named(Kind::Native, name) };
                let frame = Frame::of(profile.functions.intern(function));
                Named::new(profile, frame)
            }
        };
        Some(Found { frames: [named].into(), interpreted: false, code: None })
    }
}

/// How many bytes at the ends of `a` and `b` are the same, in whole words.
fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    let (a, b) = (a.as_rchunks::<8>().1, b.as_rchunks::<8>().1);
    8 * a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}
