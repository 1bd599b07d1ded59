//! The arguments that say what to read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::terminal::{self, ReadingBar};
use crate::input::{Events, Filters, Input};
use crate::output::Output;
use crate::resolver::Options;

/// How to read an input.
#[derive(clap::Args)]
pub(super) struct Reading {
    /// Keep a log's generated names and positions, rather than those of source maps
    #[arg(long)]
    pub no_source_maps: bool,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(clap::Args)]
pub(super) struct Source {
    /// A recording or a daemon's folder; or V8 logs, gzipped or not, or a folder of them
    #[arg(required = true)]
    pub input: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
}

impl Reading {
    /// The input lives as long as the process: freeing it would take longer than some reports.
    pub fn open(
        &self,
        paths: &[PathBuf],
        events: Events,
        whole_scripts: bool,
    ) -> Result<&'static Input> {
        let naming = Options {
            keep_source: true,
            source_maps: !self.no_source_maps,
            whole_scripts,
            hot_samples: 0,
        };
        let bar = ReadingBar::new();
        let input =
            Input::open(paths, naming, &self.filters, events, |done, total| bar.show(done, total))?;
        drop(bar);
        input.notices.iter().for_each(|notice| terminal::say(&format!("v8tap: {notice}")));
        Ok(Box::leak(Box::new(input)))
    }
}

/// The file that will replace `path`, unless that is one of `inputs`.
pub(super) fn output_beside(inputs: &[PathBuf], path: &Path) -> Result<Output> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(path).is_none() || inputs.iter().all(|input| identity(input) != identity(path)),
        "-o names the input itself, which would be lost"
    );
    Output::replacing(path)
}
