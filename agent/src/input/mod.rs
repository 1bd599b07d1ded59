//! Gets a profile from a file, and narrows it with the filters that every command shares.

mod filters;
mod moment;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use filters::Filters;

use crate::profile::{Focus, Profile};
use crate::recording;

/// A profile, ready to be shown.
#[derive(Debug)]
pub struct Input {
    /// The samples that passed the filters.
    pub profile: Profile,
    /// The functions at which views are rooted.
    pub focus: Focus,
    /// What the user should know about how it was read.
    pub notices: Vec<String>,
}

impl Input {
    /// Reads the file at `path`.
    pub fn open(path: &Path, filters: &Filters) -> Result<Self> {
        let recording = File::open(path)
            .map_err(Into::into)
            .and_then(read)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let (mut profile, mut notices) = (recording.profile, Vec::new());
        if recording.unread_bytes > 0 {
            let (path, bytes) = (path.display(), recording.unread_bytes);
            notices.push(format!(
                "{path} is cut short or damaged: {bytes} bytes were skipped, and the rest is shown"
            ));
        }
        let had_samples = !profile.samples.is_empty();
        let focus = filters.apply(&mut profile)?;
        if had_samples && profile.samples.is_empty() {
            notices.push("no sample passes the filters".into());
        }
        Ok(Self { profile, focus, notices })
    }
}

fn read(mut file: File) -> Result<recording::Recording> {
    // The start tells what a file is, however large the rest.
    let mut bytes = Vec::new();
    file.by_ref().take(64).read_to_end(&mut bytes)?;
    ensure!(!bytes.is_empty(), "it is empty");
    ensure!(recording::is_recording(&bytes), "it is not a recording; `v8tap record` makes one");
    file.read_to_end(&mut bytes)?;
    recording::read(&bytes)
}
