//! What pprof and OTLP share: samples added up by stack, over numbered locations and functions.

use indexmap::{IndexMap, IndexSet};

use crate::profile::{
    Event, Frame, Function, Id, Library, Position, Profile, Sample, Stack, Table, Thread,
};

type Fast = foldhash::fast::RandomState;

/// The samples of each stack and thread.
pub(super) fn group<'a>(
    samples: &[&'a Sample],
) -> IndexMap<(Id<Stack>, Id<Thread>), Vec<&'a Sample>, Fast> {
    let mut groups = IndexMap::<_, Vec<_>, _>::default();
    for &sample in samples {
        groups.entry((sample.stack, sample.thread)).or_default().push(sample);
    }
    groups
}

/// The name and the unit of an event's weights. Pyroscope refuses a name with a hyphen.
pub(super) fn value_type(event: &Event) -> (String, &'static str) {
    (event.0.replace('-', "_"), if event.is_time() { "nanoseconds" } else { "count" })
}

/// pprof merges functions by name, and drops what stands between angle brackets.
pub(super) fn name(function: &Function) -> String {
    match function.name.as_str() {
        Function::ANONYMOUS => format!("(anonymous {})", function.place()),
        "<unknown>" => "(unknown)".into(),
        name => name.into(),
    }
}

/// A frame, after those that are inlined into it. Numbers count from 1.
pub(super) struct Location {
    /// The outermost function.
    pub function: Id<Function>,
    /// The number of its library, and the address in that; 0 for other code, whose addresses would
    /// mean nothing to a reader.
    pub mapping: (usize, u64),
    /// The number of each function, and where in it.
    pub lines: Vec<(usize, Position)>,
}

/// The locations, functions and libraries that some stacks have. No others are given away.
#[derive(Default)]
pub(super) struct Locations {
    frames: IndexSet<Box<[Id<Frame>]>, Fast>,
    pub functions: Table<Id<Function>>,
    pub libraries: Table<Id<Library>>,
    scratch: Vec<Id<Frame>>,
}

impl Locations {
    /// The numbers of the locations of `stack`, leaf first.
    pub fn of(&mut self, profile: &Profile, stack: Id<Stack>) -> impl Iterator<Item = usize> {
        self.scratch.clear();
        self.scratch.extend(profile.frames_of(stack));
        let known = &mut self.frames;
        (self.scratch.split_inclusive(|&frame| !profile.frames[frame].inlined)).map(|frames| {
            1 + known.get_index_of(frames).unwrap_or_else(|| known.insert_full(frames.into()).0)
        })
    }

    /// Every location, in order. This numbers the functions and the libraries.
    pub fn list(&mut self, profile: &Profile) -> Vec<Location> {
        let describe = |frames: &[Id<Frame>]| {
            let line = |&frame: &Id<Frame>| {
                let Frame { function, position, .. } = profile.frames[frame];
                (
                    self.functions.intern(function).index() + 1,
                    position.unwrap_or(Position { line: 0, column: 0 }),
                )
            };
            let (lines, frame) =
                (frames.iter().map(line).collect(), &profile.frames[frames[frames.len() - 1]]);
            let mapping = frame.code.map(|code| &profile.code[code]).and_then(|code| {
                Some((
                    self.libraries.intern(code.library?).index() + 1,
                    code.address.wrapping_add(frame.offset.into()),
                ))
            });
            Location { function: frame.function, mapping: mapping.unwrap_or_default(), lines }
        };
        self.frames.iter().map(AsRef::as_ref).map(describe).collect()
    }
}
