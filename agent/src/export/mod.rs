//! Writes a profile in the formats that other tools read.

mod aggregate;
mod cpuprofile;
mod firefox;
pub(crate) mod flame;
mod jsonl;
pub(crate) mod otlp;
pub(crate) mod pprof;
mod speedscope;
mod v8_json;

use std::io::{self, Write};
use std::path::Path;

use crate::input::Events;
use crate::profile::{Focus, Profile};

/// A format to export to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// OpenTelemetry's profiles
    Otlp,
}

impl Format {
    /// The endings of file names that tell a format.
    pub const ENDINGS: [(&str, Self); 10] = [
        (".jsonl", Self::Jsonl),
        (".folded", Self::Folded),
        (".svg", Self::Flamegraph),
        (".pprof", Self::Pprof),
        (".pb.gz", Self::Pprof),
        (".cpuprofile", Self::Cpuprofile),
        (".speedscope.json", Self::Speedscope),
        (".firefox.json", Self::Firefox),
        (".v8.json", Self::V8Json),
        (".otlp", Self::Otlp),
    ];

    /// The format that the name of `path` tells.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        Self::ENDINGS
            .into_iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|(_, format)| format)
    }

    /// What the name of such a file ends in.
    pub fn ending(self) -> &'static str {
        Self::ENDINGS
            .into_iter()
            .find(|&(_, format)| format == self)
            .map_or("", |(ending, _)| ending)
    }

    /// The events that it holds unless one is asked for.
    pub fn events(self) -> Events {
        if matches!(self, Self::Jsonl | Self::Otlp) { Events::All } else { Events::Main }
    }

    /// Writes `profile`.
    pub fn write(self, profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Jsonl => jsonl::write(profile, out),
            Self::Folded => flame::write_folded(profile, focus, out),
            Self::Flamegraph => flame::write_svg(profile, focus, out),
            Self::Pprof => {
                pprof::write(profile, &Vec::from_iter(&profile.samples), pprof::every_label, out)
            }
            Self::Cpuprofile => cpuprofile::write(profile, out),
            Self::Speedscope => speedscope::write(profile, out),
            Self::Firefox => firefox::write(profile, out),
            Self::V8Json => v8_json::write(profile, out),
            Self::Otlp => out.write_all(&otlp::encode(profile, None)),
        }
    }
}
