//! Names frames in libraries and in the kernel.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::Named;
use crate::native::{ElfFile, KernelSymbols};
use crate::profile::{Code, Frame, Function, Kind, Library, Profile};
use crate::v8::builtin_from_symbol;

#[derive(Default)]
pub(super) struct Names {
    /// By file number and offset, with whether a symbol named it.
    library_frames: HashMap<(u32, u64), (Named, bool)>,
    kernel_frames: HashMap<u64, Named>,
    kernel_symbols: OnceCell<KernelSymbols>,
}

impl Names {
    pub fn forget_frames(&mut self) {
        self.library_frames.clear();
        self.kernel_frames.clear();
    }

    /// The frame at `offset` of `file`: its symbol, or else what `otherwise` knows, or else the
    /// library and the address of the function in it.
    pub fn library(
        &mut self,
        profile: &mut Profile,
        file: &ElfFile,
        offset: u64,
        otherwise: impl FnOnce(&mut Profile) -> Option<Named>,
    ) -> Named {
        let key = (file.number, offset);
        let (named, has_symbol) =
            *self.library_frames.entry(key).or_insert_with(|| library_frame(profile, file, offset));
        if has_symbol { named } else { otherwise(profile).unwrap_or(named) }
    }

    pub fn kernel(&mut self, profile: &mut Profile, address: u64) -> Named {
        *self.kernel_frames.entry(address).or_insert_with(|| {
            let symbol = self.kernel_symbols.get_or_init(KernelSymbols::read).function(address);
            let function =
                Function::named(Kind::Kernel, symbol.name.as_deref().unwrap_or("<kernel>"));
            let frame =
                Frame { offset: symbol.offset, ..Frame::of(profile.functions.intern(function)) };
            Named::new(profile, frame)
        })
    }
}

fn library_frame(profile: &mut Profile, file: &ElfFile, offset: u64) -> (Named, bool) {
    let symbol = file.function(offset);
    let function = if let Some(builtin) = symbol.name.as_deref().and_then(builtin_from_symbol) {
        Function::named(Kind::Builtin, builtin)
    } else {
        let name = symbol
            .name
            .clone()
            .unwrap_or_else(|| format!("{}+{:#x}", file.file_name(), symbol.address));
        Function {
            file: Some(file.path.clone()),
            identity: symbol.address,
            ..Function::named(Kind::Native, name)
        }
    };
    let function = profile.functions.intern(function);
    let build_id = file.image.as_ref().map(|image| image.build_id.clone()).unwrap_or_default();
    let code = profile.code.intern(Code {
        function,
        tier: None,
        library: Some(profile.libraries.intern(Library { path: file.path.clone(), build_id })),
        address: symbol.address,
        size: symbol.size,
        machine_code: None,
        positions: Vec::new(),
    });
    let frame = Frame { code: Some(code), offset: symbol.offset, ..Frame::of(function) };
    (Named::new(profile, frame), symbol.name.is_some())
}
