//! Copies what a hot piece of code is made of: its instructions, their places and its source.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexMap;

use super::frames::Namer;
use super::{Options, Scripts, native};
use crate::code_map::Backing;
use crate::disassembly;
use crate::native::ElfFile;
use crate::profile::{Code, Function, Id, Listing, Place, Position, Profile};
use crate::source_map::SourceMap;
use crate::v8::{Call, JsFunction, Owner, Source};

const MAX_CODE_BYTES: u32 = 1 << 20;
/// Of a longer function, only the lines that have code are kept.
const MAX_LINES: u32 = 400;

/// A function that has some of the code.
struct Part {
    function: Id<Function>,
    map: Option<Rc<SourceMap>>,
    source: Option<Rc<Source>>,
    js: Rc<JsFunction>,
    /// For each line that has code, a column.
    lines: BTreeMap<u32, u32>,
}

/// By address, which stays a function's own while its `Part` holds it.
type Parts = IndexMap<*const JsFunction, Part, foldhash::fast::RandomState>;

impl Namer<'_> {
    /// The listing of the code `id`, which was running at `address`.
    pub fn list(&mut self, id: Id<Code>, address: u64) -> Option<Listing> {
        let code =
            Some(self.profile.code[id].clone()).filter(|code| code.size <= MAX_CODE_BYTES)?;
        let in_file = self.libraries.backing(address).filter(|_| code.library.is_some());
        let mut listing = match in_file.and_then(|backing| backing.file.image.as_ref()) {
            Some(image) => {
                let mut bytes = vec![0; code.size as usize];
                let length = image.read_some(image.offset_of(code.address)?, &mut bytes);
                bytes.truncate(length);
                Listing { bytes, ..Listing::default() }
            }
            None => self.list_from_heap(id).or_else(|| self.lookup.listing(&code))?,
        };
        let decoded =
            disassembly::decode(std::env::consts::ARCH, &listing.bytes, code.address, false);
        let mut targets: Vec<u64> = (decoded.iter().filter_map(|instruction| instruction.target))
            .filter(|target| target.wrapping_sub(code.address) >= code.size.into())
            .collect();
        targets.sort_unstable();
        targets.dedup();
        let named = |target| Some((target, self.function_starting_at(target, in_file)?));
        listing.targets = targets.into_iter().filter_map(named).collect();
        Some(listing)
    }

    /// `address` is one of the process's or, for code that is `in_file`, one of that file's.
    fn function_starting_at(
        &mut self,
        address: u64,
        in_file: Option<&Backing<Rc<ElfFile>>>,
    ) -> Option<Id<Function>> {
        let backing = in_file.or_else(|| self.libraries.backing(address))?;
        let offset = match in_file {
            Some(_) => backing.file.image.as_ref()?.offset_of(address)?,
            None => backing.offset_of(address),
        };
        let runtime = self.lookup.runtime.filter(|runtime| runtime.file == backing.file);
        *self.native.starts.entry((backing.file.number, offset)).or_insert_with(|| {
            let (function, symbol, has_name) = native::function_at(&backing.file, offset, runtime);
            (has_name && symbol.offset == 0).then(|| self.profile.functions.intern(function))
        })
    }

    fn list_from_heap(&mut self, id: Id<Code>) -> Option<Listing> {
        let (frames, scripts) = (self.lookup.jit.heap.as_mut()?, &mut self.lookup.jit.scripts);
        let compiled = frames.versions.get(&id)?.upgrade()?;
        let mut listing =
            Listing { bytes: frames.heap.machine_code(&compiled)?, ..Listing::default() };
        let Owner::Js(outer) = &compiled.owner else { return Some(listing) };
        let mut parts = Parts::default();
        for located in compiled.places() {
            let calls = frames.heap.calls(&located, outer).into_iter();
            let places =
                calls.map(|call| place(&mut parts, self.profile, scripts, self.options, call));
            listing.places.push((located.offset.max(0) as u32, places.collect()));
        }
        for part in parts.values().filter(|_| self.options.keep_source) {
            listing.source.extend(part.source_lines().into_iter().flatten());
        }
        Some(listing)
    }
}

fn place(
    parts: &mut Parts,
    profile: &mut Profile,
    scripts: &mut Scripts,
    options: Options,
    (js, offset): Call,
) -> Place {
    let Some(js) = js else { return (profile.functions.intern(Function::unknown()), None) };
    let part = parts.entry(Rc::as_ptr(&js)).or_insert_with(|| {
        let (function, map) = scripts.describe(&js, options);
        Part {
            function: profile.functions.intern(function),
            map,
            source: None,
            js,
            lines: BTreeMap::new(),
        }
    });
    let position = offset.zip(part.js.script.source.as_ref()).and_then(|(offset, generated)| {
        let Some(map) = &part.map else {
            let own = generated.position(offset)?;
            part.lines.entry(own.line).or_insert(own.column);
            return part.js.script.position(offset);
        };
        let original = map.original_in(&profile.functions[part.function], generated, offset)?;
        if options.keep_source && part.source.is_none() {
            part.source = map.source_of(&original, &|path| scripts.opener.open(path));
        }
        part.lines.entry(original.position.line).or_insert(original.position.column);
        Some(original.position)
    });
    (part.function, position)
}

impl Part {
    fn source_lines(&self) -> Option<impl Iterator<Item = (Id<Function>, u32, String)>> {
        let (source, shift) = match &self.map {
            Some(_) => (self.source.as_deref()?, 0),
            // An embedder may say that a script starts on another line than its first.
            None => (self.js.script.source.as_ref()?, self.js.script.position(0)?.line - 1),
        };
        let (first, last) = (*self.lines.first_key_value()?.0, *self.lines.last_key_value()?.0);
        let begins = self.js.position.filter(|_| self.map.is_none());
        let first = begins.map_or(first, |at| at.line.saturating_sub(shift).clamp(1, first));
        let lines: Vec<u32> = if last - first < MAX_LINES {
            (first..=last).collect()
        } else {
            self.lines.keys().copied().collect()
        };
        Some(lines.into_iter().filter_map(move |line| {
            let column = self.lines.get(&line).copied().unwrap_or(1);
            Some((
                self.function,
                line.saturating_add(shift),
                source.indented(Position { line, column })?,
            ))
        }))
    }
}
