//! Gets a profile from files, and narrows it with the filters that every command shares.

mod filters;
mod logs;
mod moment;
mod stream;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use filters::Filters;
use logs::Logs;
use stream::Stream;

use crate::profile::{Focus, Profile};
use crate::resolver::Options;
use crate::{recording, v8};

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
    /// Reads one recording, or logs and folders of logs, which `naming` applies to. `advance` hears
    /// how many bytes of how many have been read.
    pub fn open(
        paths: &[PathBuf],
        naming: Options,
        filters: &Filters,
        advance: impl Fn(u64, u64),
    ) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(files_of(path).with_context(|| cannot_read(path))?);
        }
        let (mut profile, mut notices) = read(&files, naming, advance)?;
        let had_samples = !profile.samples.is_empty();
        let focus = filters.apply(&mut profile)?;
        if had_samples && profile.samples.is_empty() {
            notices.push("no sample passes the filters".into());
        }
        Ok(Self { profile, focus, notices })
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The file at `path`, or the logs in that folder.
fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_log = |path: &PathBuf| {
        path.is_file() && Stream::open(path).is_ok_and(|stream| v8::is_log(&stream.head))
    };
    let mut logs: Vec<_> =
        path.read_dir()?.flatten().map(|entry| entry.path()).filter(is_log).collect();
    ensure!(!logs.is_empty(), "it is a directory, and has no V8 log");
    logs.sort();
    Ok(logs)
}

fn read(
    files: &[PathBuf],
    naming: Options,
    advance: impl Fn(u64, u64),
) -> Result<(Profile, Vec<String>)> {
    let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
    let (mut logs, mut done, total) = (Logs::new(naming), 0, files.iter().map(size).sum());
    for path in files {
        let mut read_one = || {
            let stream = Stream::open(path)?;
            if recording::is_recording(&stream.head) {
                ensure!(files.len() == 1, "it is a recording, and only logs can be read together");
                return read_recording(path, stream).map(Some);
            }
            ensure!(!stream.head.is_empty(), "it is empty");
            ensure!(
                v8::is_log(&stream.head),
                "it is not a recording or a V8 log; `v8tap record` and `node --prof` make those"
            );
            logs.read(path, stream, |position| advance(done + position, total)).map(|()| None)
        };
        if let Some(recording) = read_one().with_context(|| cannot_read(path))? {
            return Ok(recording);
        }
        done += size(path);
    }
    Ok(logs.finish())
}

fn read_recording(path: &Path, mut stream: Stream) -> Result<(Profile, Vec<String>)> {
    let mut bytes = Vec::new();
    stream.bytes.read_to_end(&mut bytes)?;
    let recording::Recording { profile, unread_bytes } = recording::read(&bytes)?;
    let notice = format!(
        "{} is cut short or damaged: {unread_bytes} bytes were skipped, and the rest is shown",
        path.display()
    );
    Ok((profile, (unread_bytes > 0).then_some(notice).into_iter().collect()))
}
