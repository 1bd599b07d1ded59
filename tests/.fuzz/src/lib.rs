//! What the fuzz targets share: whatever has been read must also survive being used.

use std::io::{self, Write};
use std::time::SystemTime;

use clap::ValueEnum;
use tempfile::NamedTempFile;
use v8tap::annotate::Annotation;
use v8tap::export::Format;
use v8tap::process::Process;
use v8tap::profile::{Counters, Focus, Profile};
use v8tap::report::{Report, View};
use v8tap::resolver::{JitCode, Options};
use v8tap::v8::{CodeEvent, SourceKind};

/// Keeps all that can be kept.
pub const NAMING: Options =
    Options { keep_source: true, source_maps: true, whole_scripts: true, hot_samples: 0 };

/// A file that holds `bytes`.
pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Writes every view, export and annotation of `profile`. An error is a fair answer to nonsense.
pub fn show(profile: &Profile) {
    let (focus, out) = (Focus::default(), &mut io::sink());
    for (&view, json) in
        View::value_variants().iter().flat_map(|view| [(view, false), (view, true)])
    {
        let _ = Report { view, json, min_percent: None }.write(profile, &focus, out);
    }
    for format in Format::value_variants() {
        let _ = format.write(profile, &focus, out);
    }
    let functions = profile.functions.iter().map(|(id, _)| id).collect();
    let _ = Annotation::new(profile, &functions, profile.samples.iter(), profile.main_event())
        .write_text(out);
}

/// Follows a file of this kind while it grows to `bytes`, describes each piece of code, and maps it.
pub fn follow(kind: SourceKind, bytes: &[u8]) {
    let (first, rest) = bytes.split_at(bytes.len() / 2);
    let (mut file, root) =
        (file_of(first), Process::open(std::process::id()).unwrap().root().unwrap());
    let open =
        || kind.left_behind(&root, file.path().to_str().unwrap(), SystemTime::UNIX_EPOCH).unwrap();
    let (mut source, mut mapped) = (open(), JitCode::default());
    mapped.add(kind, open());
    for piece in [&[], rest] {
        file.write_all(piece).unwrap();
        source.observe();
        while let Some(event) = source.next_event(u64::MAX) {
            if let CodeEvent::Load { record, .. } = event {
                source.describe(record);
            }
        }
        mapped.observe();
        mapped.catch_up(u64::MAX, &mut Counters::default());
    }
}
