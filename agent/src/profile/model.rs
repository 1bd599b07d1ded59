//! The rows of a profile's tables. Recordings store the serializable ones field by field, so
//! changing one changes the file format (`docs/recording-format.md`).

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Id;
use super::paths::Step;

/// What sort of code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// JavaScript.
    Js,
    /// WebAssembly.
    Wasm,
    /// A compiled regular expression.
    Regexp,
    /// One of V8's builtins or stubs.
    Builtin,
    /// C, C++ or Rust.
    Native,
    /// The kernel.
    Kernel,
    /// Code that could not be named for certain.
    Unknown,
}

impl Kind {
    /// Whether code of this sort is, or may be, what the program's authors wrote.
    pub fn is_the_programs(self) -> bool {
        matches!(self, Self::Js | Self::Wasm | Self::Regexp | Self::Unknown)
    }
}

/// Which of V8's compilers made some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    /// The interpreter.
    Ignition,
    /// The baseline compiler.
    Sparkplug,
    /// The fast optimizing compiler.
    Maglev,
    /// The top optimizing compiler.
    Turbofan,
    /// The baseline compiler for wasm.
    Liftoff,
}

/// What V8 was doing at a sample. These are V8's own states, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
pub enum VmState {
    /// Running JS, wasm or a builtin.
    Js,
    /// Collecting garbage.
    Gc,
    /// Parsing.
    Parser,
    /// Generating bytecode.
    BytecodeCompiler,
    /// Generating machine code.
    Compiler,
    /// Anything else.
    Other,
    /// In the embedder's code. Only a log has this state and the next.
    External,
    /// In `Atomics.wait`.
    AtomicsWait,
    /// Waiting for work. A sample off the CPU can have this state too.
    Idle,
    /// Writing the log.
    Logging,
}

/// A line and a column, from 1. The column is 0 where it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Library {
    /// Its path, as the target saw it.
    pub path: String,
    /// Its GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
}

/// A function, across all of its compiled versions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// Its bare name.
    pub name: String,
    /// Its sort.
    pub kind: Kind,
    /// Its script, or its library.
    pub file: Option<String>,
    /// Where it begins.
    pub position: Option<Position>,
    /// Keeps apart functions that are alike in all else: for a native one, its address in the file.
    pub identity: u64,
}

impl Function {
    /// The name of a function that has none.
    pub const ANONYMOUS: &str = "<anonymous>";

    /// A function of which only the name is known.
    pub fn named(kind: Kind, name: impl Into<String>) -> Self {
        Self { name: name.into(), kind, file: None, position: None, identity: 0 }
    }

    /// What stands for all code that could not be named.
    pub fn unknown() -> Self {
        Self::named(Kind::Unknown, "<unknown>")
    }
}

/// One compiled version of a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code {
    /// The function.
    pub function: Id<Function>,
    /// The compiler, for JS and wasm.
    pub tier: Option<Tier>,
    /// The library that it is part of.
    pub library: Option<Id<Library>>,
    /// Where it starts: in the library if it has one, and otherwise in the process.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
}

impl Code {
    /// Dynamic code of which no more is known.
    pub fn at(range: std::ops::Range<u64>, function: Id<Function>, tier: Option<Tier>) -> Self {
        Self {
            function,
            tier,
            library: None,
            address: range.start,
            size: (range.end - range.start) as u32,
        }
    }
}

/// What a compiled version is made of. It is kept only for code that is hot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Its machine code; none if it is interpreted.
    pub bytes: Vec<u8>,
    /// In place of `bytes`, the offset and the text of each instruction as V8 has printed it.
    pub printed: Vec<(u32, String)>,
    /// From each of these offsets up to the next, the calls that the code stands for, the innermost first.
    pub places: Vec<(u32, Vec<Place>)>,
    /// The functions that start at the addresses which it refers to.
    pub targets: Vec<(u64, Id<Function>)>,
    /// Lines of its function and of those that are inlined, by their numbers.
    pub source: Vec<(Id<Function>, u32, String)>,
}

/// A function, and where in it.
pub type Place = (Id<Function>, Option<Position>);

/// A time when V8 left optimized code, or threw it away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deopt {
    /// On the clock of the samples.
    pub time: u64,
    /// Its process.
    pub pid: u32,
    /// The code.
    pub code: Id<Code>,
    /// The script and the position that caused it, which may be in an inlined function.
    pub place: Option<(String, Position)>,
    /// `eager`, `lazy` or `dependency-change`.
    pub kind: String,
    /// V8's reason.
    pub reason: String,
}

/// A line of source, or a script's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceText(pub String);

/// A place in a script that a tool has generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Generated {
    /// The script's name.
    pub file: Option<Id<SourceText>>,
    /// The place.
    pub position: Position,
}

/// One place in one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The function. It differs from the code's if it is inlined.
    pub function: Id<Function>,
    /// The compiled version that was running.
    pub code: Option<Id<Code>>,
    /// An offset inside the instruction, or the bytecode, that was running.
    pub offset: u32,
    /// Where in the source it was.
    pub position: Option<Position>,
    /// Whether it is compiled into its caller.
    pub inlined: bool,
    /// Where it was in the script that ran, if a source map has changed `position`.
    pub generated: Option<Generated>,
    /// The source at `position`.
    pub text: Option<Id<SourceText>>,
}

impl Frame {
    /// A frame of which only the function is known.
    pub fn of(function: Id<Function>) -> Self {
        Self {
            function,
            code: None,
            offset: 0,
            position: None,
            inlined: false,
            generated: None,
            text: None,
        }
    }
}

/// A frame, and the stack under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The rest of the stack.
    pub caller: Option<Id<Stack>>,
    /// The leaf.
    pub frame: Id<Frame>,
}

impl Step for Stack {
    fn parent(&self) -> Option<Id<Self>> {
        self.caller
    }
}

/// What the daemon knows of a process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels {
    /// What it is part of.
    pub service: String,
    /// Its systemd unit.
    pub unit: Option<String>,
    /// The id of its container.
    pub container: Option<String>,
    /// Its runtime and that one's version, such as `node 24.1.0`.
    pub runtime: String,
}

impl Labels {
    /// Those that it has, by name.
    pub fn pairs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let values =
            [Some(&self.service), self.unit.as_ref(), self.container.as_ref(), Some(&self.runtime)];
        let pairs = ["service", "unit", "container", "runtime"].into_iter().zip(values);
        pairs.filter_map(|(name, value)| Some((name, value?.as_str())))
    }
}

/// A thread, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    /// Its process, as the agent numbers it.
    pub pid: u32,
    /// When that process started, in clock ticks since boot; 0 if it was gone too soon to tell.
    pub process_start: u64,
    /// The thread, as the agent numbers it.
    pub tid: u32,
    /// Its name.
    pub name: String,
    /// Those of its process.
    pub labels: Option<Arc<Labels>>,
}

/// What triggers a sample.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Event(pub String);

impl Event {
    /// The name of the event whose weight is CPU time.
    pub const CPU: &str = "cpu";
    /// The name of the event whose weight is time without a CPU.
    pub const OFF_CPU: &str = "off-cpu";
    /// Each weight of that event is a multiple of this, and counts as so many samples.
    pub const OFF_CPU_UNIT: u64 = 1_000_000;

    /// Whether its weights are nanoseconds, rather than counts.
    pub fn is_time(&self) -> bool {
        self.0 == Self::CPU || self.0 == Self::OFF_CPU
    }
}

/// One sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// How much of the event it stands for.
    pub weight: u64,
    /// The thread.
    pub thread: Id<Thread>,
    /// The event.
    pub event: Id<Event>,
    /// The stack.
    pub stack: Id<Stack>,
    /// What V8 was doing.
    pub state: VmState,
    /// Whether the walk reached the thread's first frame.
    pub complete: bool,
}

/// The monotonic clock and the wall clock at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub monotonic: u64,
    /// Nanoseconds since the Unix epoch.
    pub wall: i64,
}

impl Anchor {
    /// What turns a monotonic time into a wall-clock one.
    pub fn offset(&self) -> i64 {
        self.wall.wrapping_sub_unsigned(self.monotonic)
    }
}

/// Counts of what went missing, and of what was watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Samples that the kernel had no room for.
    pub lost: u64,
    /// Lines and records of a code source that made no sense.
    pub damaged_records: u64,
    /// Moves of code that no source had listed.
    pub unknown_moves: u64,
    /// The time for which event loops were watched, added up.
    pub loop_ns: u64,
    /// How much of that they were waiting for work.
    pub loop_idle_ns: u64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.lost = self.lost.saturating_add(other.lost);
        self.damaged_records = self.damaged_records.saturating_add(other.damaged_records);
        self.unknown_moves = self.unknown_moves.saturating_add(other.unknown_moves);
        self.loop_ns = self.loop_ns.saturating_add(other.loop_ns);
        self.loop_idle_ns = self.loop_idle_ns.saturating_add(other.loop_idle_ns);
    }
}
