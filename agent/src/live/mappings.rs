//! Keeps a target's executable mappings current, from the kernel's reports or else by reading them
//! again when a sample shows that they have changed.

use std::path::Path;
use std::rc::Rc;

use foldhash::HashSet;
use v8tap_common::record::SampleHeader;

use super::shared::Shared;
use super::target::Target;
use crate::code_map::Backing;
use crate::native;
use crate::process::{Mapping, now};
use crate::v8::SourceKind;

/// Reading the maps takes at most one part in this many of the time.
const REST_FACTOR: u64 = 20;
/// While an unknown address turns out to be nothing, the rest doubles up to this.
const MAX_REST_NANOSECONDS: u64 = 1_000_000_000;

/// What is known from the last reading of a target's maps.
#[derive(Default)]
pub(super) struct Maps {
    known: HashSet<Mapping>,
    /// When it began.
    read_at: u64,
    rest: u64,
    /// What the samples said of its size then.
    code_pages: u32,
    /// The last two such sizes.
    sizes: [u32; 2],
    /// The address and the bytes of each addon's build id.
    addons: Vec<(u64, Vec<u8>)>,
}

impl Target {
    /// Reads all of its mappings from `/proc`, and returns whether any is news.
    pub fn read_mappings(&mut self, shared: &mut Shared) -> bool {
        self.maps.read_at = now();
        let mut mappings =
            self.process().and_then(|process| process.mappings().ok()).unwrap_or_default();
        let least_rest = (now() - self.maps.read_at) * REST_FACTOR;
        let is_mapped = |address| mappings.iter().any(|mapping| mapping.range.contains(&address));
        let files = self.libraries.files().map(|(range, _)| range);
        // A process that has exited has no mappings, but its last samples need them.
        let gone: Vec<_> =
            files.filter(|range| !mappings.is_empty() && !is_mapped(range.start)).collect();
        for range in &gone {
            Rc::make_mut(&mut self.libraries).unmap(range.start);
            self.regions.change(range, true);
        }
        // What anonymous memory holds depends on which V8 there is.
        mappings.sort_by_key(|mapping| mapping.file.inode == 0);
        let (known, mut news) = (std::mem::take(&mut self.maps.known), !gone.is_empty());
        for mapping in mappings.iter().filter(|mapping| !known.contains(mapping)) {
            news |= self.map(mapping, shared);
        }
        self.maps.known.extend(mappings);
        self.maps.rest =
            if news { 0 } else { (self.maps.rest * 2).min(MAX_REST_NANOSECONDS) }.max(least_rest);
        self.maps.addons = self.build_ids_of_addons();
        news
    }

    /// Reads the mappings again if a sample has `unknown` code or another amount of it, unless that
    /// was done too lately. Returns whether any is news.
    pub fn review_mappings(
        &mut self,
        header: &SampleHeader,
        unknown: bool,
        shared: &mut Shared,
    ) -> bool {
        let resized =
            ![0, self.maps.code_pages].contains(&header.code_pages) && self.polls_mappings;
        let is_rested = || now() > self.maps.read_at + self.maps.rest;
        if header.time < self.maps.read_at || !(resized || unknown && is_rested()) {
            return false;
        }
        // node 18 takes the right to run from a page of JIT code whenever it writes there.
        if self.maps.sizes.contains(&header.code_pages) && !is_rested() {
            return false;
        }
        self.maps.sizes = [self.maps.code_pages, header.code_pages];
        self.maps.code_pages = header.code_pages;
        self.read_mappings(shared)
    }

    /// An addon goes with the worker that loaded it, and another of its size may take its place.
    pub fn confirm_addons(&mut self, shared: &mut Shared) {
        let has_changed = |(address, id): &(u64, Vec<u8>)| {
            self.memory
                .as_ref()
                .and_then(|memory| memory.bytes(*address, id.len()))
                .is_some_and(|now| now != *id)
        };
        if self.maps.addons.iter().any(has_changed) {
            self.maps.known.clear();
            self.read_mappings(shared);
        }
    }

    fn build_ids_of_addons(&self) -> Vec<(u64, Vec<u8>)> {
        let is_addon =
            |path: &str| Path::new(path).extension().is_some_and(|ending| ending == "node");
        let addons = self
            .libraries
            .files()
            .filter(|(_, backing)| self.polls_mappings && is_addon(&backing.file.path));
        let build_id = |(range, backing)| {
            let (image, bias) = native::loaded(&range, backing)?;
            let note = image.section(".note.gnu.build-id")?;
            let end = note.address.wrapping_add(note.size).wrapping_add(bias);
            Some((end.wrapping_sub(image.build_id.len() as u64), image.build_id.clone()))
        };
        addons.filter_map(build_id).collect()
    }

    /// Returns whether `mapping` is news.
    pub fn map(&mut self, mapping: &Mapping, shared: &mut Shared) -> bool {
        if mapping.path.rsplit('/').next().is_some_and(SourceKind::is_jitdump_name) {
            self.search.jitdump = Some(mapping.path.clone());
            return true;
        }
        let file = shared.files.open(mapping, self.process(), self.opener.root.as_deref());
        if self.runtime().is_none()
            && let Some(runtime) = file.as_ref().and_then(|file| shared.runtime(file))
        {
            self.meet_runtime(runtime, shared);
        }
        let backing = file.map(|file| Backing::new(file, mapping.range.start, mapping.offset));
        let backing = backing.or_else(|| {
            let runtime = self.runtime()?;
            let offset = runtime.builtins_copied_to(self.memory.as_ref()?, &mapping.range)?;
            Some(Backing::new(runtime.file.clone(), mapping.range.start, offset))
        });
        if self.libraries.covers(&mapping.range, backing.as_ref()) {
            return false;
        }
        // Samples that wait for their names keep the mappings of their own time.
        let replaced = Rc::make_mut(&mut self.libraries).map(mapping.range.clone(), backing);
        self.regions.change(&mapping.range, replaced);
        true
    }
}
