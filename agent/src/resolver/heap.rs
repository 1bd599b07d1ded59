//! Turns places in V8's heap into frames, through their scripts' source maps.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Named, Options};
use crate::process::Opener;
use crate::profile::{Code, Frame, Function, Generated, Id, Profile, SourceText, printable};
use crate::source_map::SourceMap;
use crate::v8::{Call, Heap, JsFunction, Located, Owner, Script};

/// After this many scripts whose source map is of no use, the rest go unmentioned.
const MAX_MAP_NOTICES: usize = 5;
/// The source maps of more scripts than this are forgotten, and loaded again if need be.
const MAX_SOURCE_MAPS: usize = 2048;

/// The frames that have been named from one process's heap.
pub struct HeapFrames {
    /// The heap.
    pub heap: Heap,
    /// What the user should be told.
    pub notices: Vec<String>,
    opener: Opener,
    /// By compiled version and offset: the frames, the innermost first.
    frames: HashMap<(u64, i32), Rc<[Named]>>,
    /// By the hash of the script's text, and its name.
    source_maps: HashMap<(u64, Option<String>), Option<Rc<SourceMap>>>,
    useless_maps: usize,
}

impl HeapFrames {
    /// Names frames from `heap`. `opener` opens its source maps.
    pub fn new(heap: Heap, opener: Opener) -> Self {
        Self {
            heap,
            notices: Vec::new(),
            opener,
            frames: HashMap::default(),
            source_maps: HashMap::default(),
            useless_maps: 0,
        }
    }

    pub(super) fn forget_frames(&mut self) {
        self.frames.clear();
    }

    /// The frames that `located` stands for, the innermost first.
    pub(super) fn frames(
        &mut self,
        profile: &mut Profile,
        options: Options,
        located: &Located,
    ) -> Rc<[Named]> {
        let Located { code: compiled, offset } = located;
        if let Some(frames) = self.frames.get(&(compiled.number, *offset)) {
            return frames.clone();
        }
        let (function, calls) = match &compiled.owner {
            Owner::Js(function) => {
                (self.describe(function, options).0, self.heap.calls(located, function))
            }
            Owner::Other(function) => (function.clone(), Vec::new()),
        };
        let function = profile.functions.intern(function);
        let (address, size) =
            (compiled.range.start, (compiled.range.end - compiled.range.start) as u32);
        let code = Code {
            function,
            tier: compiled.tier,
            library: None,
            address,
            size,
            machine_code: None,
            positions: Vec::new(),
        };
        let outer = Frame {
            code: (size > 0).then(|| profile.code.intern(code)),
            offset: (*offset).max(0) as u32,
            ..Frame::of(function)
        };

        let mut frames: Vec<Named> = (calls.iter().enumerate())
            .map(|(index, call)| {
                match self.place(
                    profile,
                    options,
                    call,
                    Frame { inlined: index + 1 < calls.len(), ..outer },
                ) {
                    Some(frame) => Named::new(profile, frame),
                    None => Named::unknown(profile),
                }
            })
            .collect();
        if frames.is_empty() {
            frames.push(Named::new(profile, outer));
        }
        let frames: Rc<[Named]> = frames.into();
        // An inlined function that could not be read now may be next time.
        if calls.iter().all(|(function, _)| function.is_some()) {
            self.frames.insert((compiled.number, *offset), frames.clone());
        }
        frames
    }

    /// The function as a profile has it, with the source map if that covers it.
    fn describe(
        &mut self,
        function: &JsFunction,
        options: Options,
    ) -> (Function, Option<Rc<SourceMap>>) {
        let mapped = self
            .source_map(&function.script, options)
            .and_then(|map| Some((map.function(function)?, Some(map))));
        mapped.unwrap_or_else(|| (function.describe(), None))
    }

    /// `frame`, with the function and the position of `call`.
    fn place(
        &mut self,
        profile: &mut Profile,
        options: Options,
        (function, offset): &Call,
        frame: Frame,
    ) -> Option<Frame> {
        let function = function.as_ref()?;
        let (script, (described, map)) = (&function.script, self.describe(function, options));
        let mut frame =
            Frame { position: offset.and_then(|offset| script.position(offset)), ..frame };
        let mut intern =
            |text: String| -> Id<SourceText> { profile.texts.intern(SourceText(text)) };
        if let (Some(source), Some(offset), Some(position)) =
            (&script.source, *offset, frame.position)
        {
            let excerpt = if let Some(map) = map {
                frame.generated =
                    Some(Generated { file: script.name.clone().map(&mut intern), position });
                // A bundler may have inlined code from another file.
                let original = map
                    .original(source, offset)
                    .filter(|original| Some(&original.file) == described.file.as_ref());
                frame.position = original.as_ref().map(|original| original.position);
                let original = original.filter(|_| options.keep_source);
                original.and_then(|original| {
                    map.source_of(&original, &|path| self.opener.open(path))?
                        .excerpt(original.position)
                })
            } else {
                source
                    .position(offset)
                    .filter(|_| options.keep_source)
                    .and_then(|position| source.excerpt(position))
            };
            frame.text = excerpt.map(intern);
        }
        Some(Frame { function: profile.functions.intern(described), ..frame })
    }

    fn source_map(&mut self, script: &Script, options: Options) -> Option<Rc<SourceMap>> {
        let url = script.source_map_url.as_ref().filter(|_| options.source_maps)?;
        if self.source_maps.len() > MAX_SOURCE_MAPS {
            self.source_maps.clear();
        }
        let load = || match SourceMap::load(script, url, &|path| self.opener.open(path)) {
            Ok(map) => Some(Rc::new(map)),
            Err(error) => {
                self.useless_maps += 1;
                let name = script.name.as_deref().unwrap_or("a script");
                let notice = match self.useless_maps {
                    ..=MAX_MAP_NOTICES => {
                        Some(format!("{name} keeps its generated names: {error:#}"))
                    }
                    count => (count == MAX_MAP_NOTICES + 1)
                        .then(|| "more scripts keep their generated names".into()),
                };
                self.notices.extend(notice.map(|notice| printable(&notice).into_owned()));
                None
            }
        };
        self.source_maps.entry((script.hash, script.name.clone())).or_insert_with(load).clone()
    }
}
