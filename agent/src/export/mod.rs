//! Writes a profile in the formats that other tools read.

mod flame;
mod jsonl;

use std::io::{self, Write};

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
}

impl Format {
    /// Writes `profile`.
    pub fn write(self, profile: &Profile, focus: &Focus, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Jsonl => jsonl::write(profile, out),
            Self::Folded => flame::write_folded(profile, focus, out),
            Self::Flamegraph => flame::write_svg(profile, focus, out),
        }
    }
}
