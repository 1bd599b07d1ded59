//! Writes the recent part of the history as one recording, and in the formats that the config lists.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::config::Snapshots;
use super::log;
use crate::input::read_history;
use crate::output::{self, Output};
use crate::profile::Focus;
use crate::recording::Writer;

/// More requests than this at once are dropped.
const MAX_QUEUED: usize = 4;

/// Starts the thread, which takes one snapshot for each request until the last sender has gone.
pub(super) fn start(folder: PathBuf) -> (SyncSender<Snapshots>, JoinHandle<()>) {
    let (requests, queue) = sync_channel(MAX_QUEUED);
    let work = move || {
        for settings in queue {
            match write(&folder, &settings) {
                Ok(path) => log::info(&format!("Wrote the snapshot {}", path.display())),
                Err(error) => {
                    log::warn(&format!("No snapshot was written, but sampling goes on: {error:#}"));
                }
            }
        }
    };
    (requests, std::thread::spawn(work))
}

fn write(history: &Path, settings: &Snapshots) -> Result<PathBuf> {
    let (now, folder) = (Timestamp::now(), history.join("snapshots"));
    let since = (now.as_nanosecond() as i64).saturating_sub(settings.window.0.as_nanos() as i64);
    let profile = read_history(history, since..i64::MAX)?;
    ensure!(!folder.is_symlink(), "{} is a symlink", folder.display());
    output::make_folder(&folder)?;
    let write_file = |ending: &str,
                      write: &dyn Fn(&mut BufWriter<&std::fs::File>) -> std::io::Result<()>|
     -> Result<PathBuf> {
        let output = Output::beside_others(
            &folder.join(format!("snapshot-{}{ending}", now.strftime("%Y%m%dT%H%M%S%.3fZ"))),
        )?;
        let mut out = BufWriter::new(output.file());
        write(&mut out)?;
        out.into_inner().map_err(std::io::IntoInnerError::into_error)?.sync_data()?;
        Ok(output.publish()?.1)
    };
    // The recording comes last, so that whoever waits for it finds the others too.
    for format in &settings.formats {
        if let Err(error) =
            write_file(format.ending(), &|out| format.write(&profile, &Focus::default(), out))
        {
            log::warn(&format!("The snapshot has no {} file: {error:#}", format.ending()));
        }
    }
    write_file(".v8tap", &|out| out.write_all(&Writer::whole(&profile)?))
}
