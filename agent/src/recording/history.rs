//! A daemon's folder: one recording for each segment, named by its start.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Sorts as the times do.
const NAME: &str = "history-%Y%m%dT%H%M%S%.3fZ.v8tap";

/// One file of a history.
#[derive(Clone, Debug)]
pub struct Part {
    /// Where it is.
    pub path: PathBuf,
    /// When it was begun. Its first samples are from a few seconds before.
    pub begun: Timestamp,
    /// When it was last written.
    pub modified: Timestamp,
    /// Its size.
    pub bytes: u64,
}

/// The name of a part that is `begun` then.
pub fn name(begun: Timestamp) -> String {
    begun.strftime(NAME).to_string()
}

/// The parts in `folder`, the oldest first. No file with another name is one.
pub fn parts(folder: &Path) -> io::Result<Vec<Part>> {
    let part = |entry: io::Result<std::fs::DirEntry>| {
        let entry = entry.ok()?;
        let begun = DateTime::strptime(NAME, entry.file_name().to_str()?).ok()?;
        let metadata = entry.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some(Part {
            path: entry.path(),
            begun: TimeZone::UTC.to_timestamp(begun).ok()?,
            modified: metadata.modified().ok()?.try_into().ok()?,
            bytes: metadata.len(),
        })
    };
    let mut parts: Vec<_> = folder.read_dir()?.filter_map(part).collect();
    parts.sort_by_key(|part| part.begun);
    Ok(parts)
}
