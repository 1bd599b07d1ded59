//! Turns calls in scripts into frames, through the scripts' source maps.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Named, Options};
use crate::process::Opener;
use crate::profile::{Frame, Function, Generated, Id, Profile, SourceText, printable};
use crate::source_map::SourceMap;
use crate::v8::{Call, JsFunction, Script};

/// After this many scripts whose source map is of no use, the rest go unmentioned.
const MAX_MAP_NOTICES: usize = 5;
/// The source maps of more scripts than this are forgotten, and loaded again if need be.
const MAX_SOURCE_MAPS: usize = 2048;

/// The source maps of one process's scripts.
#[derive(Default)]
pub struct Scripts {
    /// What opens them.
    pub opener: Opener,
    /// What the user should be told.
    pub notices: Vec<String>,
    /// By the hash of the script's text, and its name.
    source_maps: HashMap<(u64, Option<String>), Option<Rc<SourceMap>>>,
    useless_maps: usize,
}

impl Scripts {
    /// The frames of `calls`, the innermost first, which all run in `outer`.
    pub(super) fn frames(
        &mut self,
        profile: &mut Profile,
        options: Options,
        calls: &[Call],
        outer: Frame,
    ) -> Rc<[Named]> {
        if calls.is_empty() {
            return [Named::new(profile, outer)].into();
        }
        let name = |(index, call)| {
            let frame = Frame { inlined: index + 1 < calls.len(), ..outer };
            let frame = self.place(profile, options, call, frame).unwrap_or_else(|| Frame {
                function: profile.functions.intern(Function::unknown()),
                ..frame
            });
            Named::new(profile, frame)
        };
        calls.iter().enumerate().map(name).collect()
    }

    /// The function as a profile has it, with the source map if that covers it.
    pub(super) fn describe(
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
    pub(super) fn place(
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
        if let (Some(name), Some(source)) = (&script.name, &script.source)
            && options.whole_scripts
        {
            profile.scripts.entry(name.clone()).or_insert_with(|| source.text.whole());
        }
        let mut intern =
            |text: String| -> Id<SourceText> { profile.texts.intern(SourceText(text)) };
        if let (Some(source), Some(offset), Some(position)) =
            (&script.source, *offset, frame.position)
        {
            let excerpt = if let Some(map) = map {
                frame.generated =
                    Some(Generated { file: script.name.clone().map(&mut intern), position });
                let original = map.original_in(&described, source, offset);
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
