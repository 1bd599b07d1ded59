//! Names frames in libraries and in the kernel.

use std::rc::Rc;

use foldhash::HashMap;

use super::jit::Lookup;
use super::{KernelSymbols, Named};
use crate::code_map::{Backing, RangeMap};
use crate::native::{ElfFile, Libraries, NativeFunction};
use crate::profile::{Code, Frame, Function, Id, Kind, Library, Profile};
use crate::v8::{Runtime, builtin_from_symbol};

pub(super) struct Names {
    /// By file number and offset, with whether the file had a name for it.
    library_frames: HashMap<(u32, u64), (Named, bool)>,
    /// The kernel's functions. Nothing shows their instructions, so each is one frame.
    kernel_frames: RangeMap<Named>,
    /// By file number and offset, the named function that starts there.
    pub starts: HashMap<(u32, u64), Option<Id<Function>>>,
    kernel_symbols: KernelSymbols,
}

impl Names {
    pub fn new(kernel_symbols: KernelSymbols) -> Self {
        Self {
            library_frames: HashMap::default(),
            kernel_frames: RangeMap::default(),
            starts: HashMap::default(),
            kernel_symbols,
        }
    }

    pub fn forget_frames(&mut self) {
        self.library_frames.clear();
        self.kernel_frames = RangeMap::default();
        self.starts.clear();
    }

    /// The frame at `address`: its symbol, or else the builtin that a source lists there, or else
    /// the library and the address of the function in it.
    pub fn library(
        &mut self,
        profile: &mut Profile,
        backing: &Backing<Rc<ElfFile>>,
        address: u64,
        libraries: &Libraries,
        lookup: &mut Lookup,
    ) -> Named {
        let (file, offset) = (&backing.file, backing.offset_of(address));
        let runtime = lookup.runtime.filter(|runtime| runtime.file == *file);
        let (named, has_name) = *(self.library_frames.entry((file.number, offset)))
            .or_insert_with(|| library_frame(profile, file, offset, runtime));
        if has_name || runtime.is_none() {
            return named;
        }
        // V8 lists its builtins at only one of the two places where it maps them.
        let mut listed = libraries
            .addresses_of(file, offset)
            .filter_map(|address| lookup.code(profile, address));
        listed.find(|named| named.kind == Kind::Builtin).unwrap_or(named)
    }

    pub fn kernel(&mut self, profile: &mut Profile, address: u64) -> Named {
        if let Some((_, &named)) = self.kernel_frames.containing(address) {
            return named;
        }
        let unnamed = || ("<kernel>".into(), address..address.saturating_add(1));
        let (name, range) = (self.kernel_symbols)(address).unwrap_or_else(unnamed);
        let function = profile.functions.intern(Function::named(Kind::Kernel, name));
        let named = Named::new(profile, Frame::of(function));
        self.kernel_frames.insert(range, named);
        named
    }
}

pub(super) fn library_frame(
    profile: &mut Profile,
    file: &ElfFile,
    offset: u64,
    runtime: Option<&Runtime>,
) -> (Named, bool) {
    let (function, symbol, has_name) = function_at(file, offset, runtime);
    let function = profile.functions.intern(function);
    let build_id = file.image.as_ref().map(|image| image.build_id.clone()).unwrap_or_default();
    let code = profile.code.intern(Code {
        function,
        tier: None,
        library: Some(profile.libraries.intern(Library { path: file.path.clone(), build_id })),
        address: symbol.address,
        size: symbol.size,
    });
    let frame = Frame { code: Some(code), offset: symbol.offset, ..Frame::of(function) };
    (Named::new(profile, frame), has_name)
}

/// The function at a file offset, its bounds, and whether it has a name.
pub(super) fn function_at(
    file: &ElfFile,
    offset: u64,
    runtime: Option<&Runtime>,
) -> (Function, NativeFunction, bool) {
    let mut symbol = file.function(offset);
    let mut builtin = symbol.name.as_deref().and_then(builtin_from_symbol);
    let stripped_v8 = runtime.filter(|_| symbol.name.is_none() && !file.has_all_symbols());
    if let Some(found) = stripped_v8.and_then(|runtime| runtime.builtin(offset)) {
        let within = offset - found.start;
        symbol.address = symbol.address + u64::from(symbol.offset) - within;
        (builtin, symbol.size, symbol.offset) =
            (Some(found.name.as_str()), found.size, within as u32);
    }
    let function = builtin.map_or_else(
        || {
            let name = symbol
                .name
                .clone()
                .unwrap_or_else(|| format!("{}+{:#x}", file.file_name(), symbol.address));
            Function {
                file: Some(file.path.clone()),
                identity: symbol.address,
                ..Function::named(Kind::Native, name)
            }
        },
        |builtin| Function::named(Kind::Builtin, builtin),
    );
    let has_name = symbol.name.is_some() || builtin.is_some();
    (function, symbol, has_name)
}
