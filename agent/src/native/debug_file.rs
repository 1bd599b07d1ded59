//! Finds the separate file that holds a stripped file's symbols, where gdb would.

use std::fs::File;

use super::Image;
use super::image::until_nul;
use crate::process::Root;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// A file in the right place, which may still be another build's.
#[derive(Debug)]
pub(super) struct Candidate {
    file: File,
    checksum: Option<u32>,
}

/// Opens the candidates now, while the target's files can be reached.
pub(super) fn candidates(image: &Image, path: &str, root: Option<&Root>) -> Vec<Candidate> {
    if image.section(".symtab").is_some() {
        return Vec::new();
    }
    let in_target = |path: &str| root?.open(path).ok();
    let mut found = Vec::new();
    if let [first, rest @ ..] = &image.build_id[..] {
        let by_id = format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{}.debug", hex::encode(rest));
        // A container seldom has debug files, but its host may.
        let file = in_target(&by_id).or_else(|| File::open(&by_id).ok());
        found.extend(file.map(|file| Candidate { file, checksum: None }));
    }
    if let Some(link) = image.read_section(".gnu_debuglink") {
        let (name, checksum) =
            (until_nul(&link), link.last_chunk().map(|bytes| u32::from_le_bytes(*bytes)));
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let places = [folder.into(), format!("{folder}/.debug"), format!("{DEBUG_FOLDER}{folder}")];
        let files =
            places.iter().filter_map(|place: &String| in_target(&format!("{place}/{name}")));
        found.extend(files.map(|file| Candidate { file, checksum }));
    }
    found
}

impl Candidate {
    /// The candidate, if it has the symbols of `stripped`.
    pub fn confirm(&self, stripped: &Image) -> Option<Image> {
        let image = Image::parse(self.file.try_clone().ok()?).ok()?;
        image.section(".symtab")?;
        let same_build = if stripped.build_id.is_empty() {
            self.checksum == Some(checksum(&image))
        } else {
            image.build_id == stripped.build_id
        };
        same_build.then_some(image)
    }
}

fn checksum(image: &Image) -> u32 {
    /// Past this a file is taken for another build's, rather than read for minutes.
    const MAX_BYTES: u64 = 8 << 30;
    let (mut hasher, mut buffer, mut offset) = (crc32fast::Hasher::new(), vec![0; 1 << 18], 0);
    while let length @ 1.. = image.read_some(offset, &mut buffer)
        && offset < MAX_BYTES
    {
        hasher.update(&buffer[..length]);
        offset += length as u64;
    }
    hasher.finalize()
}
