//! Writes a profile in the formats that other tools read.

mod cpuprofile;
mod firefox;
pub(crate) mod flame;
mod jsonl;
mod pprof;
mod speedscope;
mod threads;
mod v8_json;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::{Focus, Profile};

/// A format to export to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One sample a line, as JSON
    Jsonl,
    /// One stack a line, for flame graph tools
    Folded,
    /// An interactive SVG
    Flamegraph,
    /// For `go tool pprof` and profile stores
    Pprof,
    /// For Chrome's developer tools and VS Code
    Cpuprofile,
    /// For speedscope
    Speedscope,
    /// For the Firefox Profiler
    Firefox,
    /// What `node --prof-process --preprocess` writes, for V8's profview; it holds source text
    V8Json,
}

impl Format {
    /// The endings of file names that tell a format.
    pub const ENDINGS: [(&str, Self); 9] = [
        (".jsonl", Self::Jsonl),
        (".folded", Self::Folded),
        (".svg", Self::Flamegraph),
        (".pprof", Self::Pprof),
        (".pb.gz", Self::Pprof),
        (".cpuprofile", Self::Cpuprofile),
        (".speedscope.json", Self::Speedscope),
        (".firefox.json", Self::Firefox),
        (".v8.json", Self::V8Json),
    ];

    /// The format that the name of `path` tells.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Self::ENDINGS
            .into_iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|(_, format)| format)
    }

    /// Writes `profile`.
    pub fn write(self, profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Jsonl => jsonl::write(profile, out),
            Self::Folded => flame::write_folded(profile, focus, out),
            Self::Flamegraph => flame::write_svg(profile, focus, out),
            Self::Pprof => pprof::write(profile, out),
            Self::Cpuprofile => cpuprofile::write(profile, out),
            Self::Speedscope => speedscope::write(profile, out),
            Self::Firefox => firefox::write(profile, out),
            Self::V8Json => v8_json::write(profile, out),
        }
    }
}
