//! Original names and positions, from a script's source map.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use sourcemap::{DecodedMap, Token};
use url::Url;

use crate::profile::{Function, Position};
use crate::v8::{JsFunction, Script, Source};

const MAX_FILE_BYTES: u64 = 256 << 20;
/// A function's name is looked for this far before its parameters.
const NAME_DISTANCE: u32 = 256;
/// How many of a map's tokens are checked against its script.
const TOKENS_CHECKED: usize = 2000;

/// The source map of one script.
#[derive(Debug)]
pub struct SourceMap {
    map: sourcemap::SourceMap,
    /// What the map's paths are relative to.
    base: Option<Url>,
    sources: RefCell<HashMap<u32, Option<Rc<Source>>>>,
}

/// A place in an original source.
#[derive(Debug)]
pub struct Original {
    /// Its path or URL.
    pub file: String,
    /// The place.
    pub position: Position,
    source: u32,
}

/// Opens a path in the target's root, as the target's user.
pub type Open<'a> = &'a dyn Fn(&str) -> io::Result<File>;

impl SourceMap {
    /// Loads the map that `script` names as `url`. Nothing is ever fetched from a network.
    pub fn load(script: &Script, url: &str, open: Open) -> Result<Self> {
        let source = || {
            let kept = script.source.as_ref().filter(|source| source.text.keep().is_some());
            kept.context("its text cannot be read")
        };
        let script_url = script
            .name
            .as_deref()
            .and_then(|name| Url::from_file_path(name).or_else(|()| Url::parse(name)).ok());
        let (decoded, base) = if url.starts_with("data:") {
            (sourcemap::decode_data_url(url).context("its source map is broken")?, script_url)
        } else {
            let url = Url::options().base_url(script_url.as_ref()).parse(url).ok();
            let path =
                url.as_ref().and_then(local_path).context("its source map is not a local file")?;
            let text =
                read(open, &path).with_context(|| format!("cannot read its source map {path}"))?;
            let decoded = sourcemap::decode_slice(text.as_bytes())
                .with_context(|| format!("its source map {path} is broken"))?;
            // After a deployment, the map on disk is that of the script on disk.
            if let Some(Ok(on_disk)) =
                script_url.as_ref().and_then(local_path).map(|path| read(open, &path))
            {
                let running = source()?.text.whole();
                ensure!(
                    running.trim_start_matches('\u{feff}') == on_disk,
                    "it has changed on disk since it was loaded, so {path} is stale"
                );
            }
            (decoded, url)
        };
        let map = match decoded {
            DecodedMap::Regular(map) => map,
            DecodedMap::Index(index) => index.flatten().context("its source map is broken")?,
            DecodedMap::Hermes(_) => bail!("its source map is for another engine"),
        };
        ensure!(fits(&map, source()?), "its source map is stale: it does not fit the script");
        Ok(Self { map, base, sources: RefCell::default() })
    }

    fn token(&self, generated: &Source, offset: u32) -> Option<Token<'_>> {
        let Position { line, column } = generated.position(offset)?;
        self.map
            .lookup_token(line - 1, column - 1)
            .filter(|token| token.get_dst_line() == line - 1 && token.has_source())
    }

    /// Where in the file of `function` the code at `offset` of the script came from. A bundler may
    /// have inlined code from another file.
    pub fn original_in(
        &self,
        function: &Function,
        generated: &Source,
        offset: u32,
    ) -> Option<Original> {
        self.original(generated, offset)
            .filter(|original| Some(&original.file) == function.file.as_ref())
    }

    fn original(&self, generated: &Source, offset: u32) -> Option<Original> {
        let token = self.token(generated, offset)?;
        let name = token.get_source()?;
        let url = Url::options().base_url(self.base.as_ref()).parse(name).ok();
        Some(Original {
            file: url.as_ref().and_then(local_path).unwrap_or_else(|| name.into()),
            position: Position {
                line: token.get_src_line().saturating_add(1),
                column: token.get_src_col().saturating_add(1),
            },
            source: token.get_src_id(),
        })
    }

    /// The text of an original source: the map's own copy, or else the file.
    pub fn source_of(&self, original: &Original, open: Open) -> Option<Rc<Source>> {
        let load = || {
            let text = self.map.get_source_contents(original.source).map(Into::into);
            Some(Rc::new(Source::new(
                text.or_else(|| Some(read(open, &original.file).ok()?.as_str().into()))?,
            )))
        };
        self.sources.borrow_mut().entry(original.source).or_insert_with(load).clone()
    }

    /// `function` under its original name, file and position, if the map covers it.
    pub fn function(&self, function: &JsFunction) -> Option<Function> {
        let (generated, start) = (function.script.source.as_ref()?, function.start?);
        let Original { file, position, .. } = self.original(generated, start)?;
        let mut described =
            Function { file: Some(file), position: Some(position), ..function.describe() };
        // Only the last part of `get x` or `exports.x` stands before the function.
        let name = function.name.rsplit([' ', '.']).next().filter(|name| !name.is_empty());
        if let Some(name) = name
            && let Some(offset) = name_offset(generated, start, name, function.is_constructor)
            && let Some(token) = self.token(generated, offset)
            && Some(token.get_dst_col() + 1)
                == generated.position(offset).map(|position| position.column)
            && let Some(original) = token.get_name()
        {
            described.name =
                format!("{}{original}", &function.name[..function.name.len() - name.len()]);
        }
        Some(described)
    }
}

/// Where `name` is written for the function whose parameters are at `start`.
fn name_offset(generated: &Source, start: u32, name: &str, is_constructor: bool) -> Option<u32> {
    let length = |text: &str| text.encode_utf16().count() as u32;
    // A class's fields and methods can come between its name and its constructor.
    let from =
        start.saturating_sub(if is_constructor { NAME_DISTANCE << 8 } else { NAME_DISTANCE });
    let before = generated
        .text
        .slice(from..start + u32::from(is_constructor) * NAME_DISTANCE.min(6 + length(name)));
    let is_word = |at: usize| {
        !before[..at].ends_with(is_identifier)
            && !before[at + name.len()..].starts_with(is_identifier)
    };
    let binds_it = |at: usize| {
        let (lead, rest) = (
            before[..at].trim_end(),
            before[at + name.len()..].trim_start_matches([' ', '=', ':']),
        );
        if is_constructor {
            return lead.ends_with("class") || rest.starts_with("class");
        }
        rest.trim_start_matches("async")
            .trim_start()
            .trim_start_matches("function")
            .trim_matches([' ', '*'])
            .is_empty()
    };
    let (at, _) = before.rmatch_indices(name).find(|&(at, _)| is_word(at) && binds_it(at))?;
    Some(from + length(&before[..at]))
}

fn is_identifier(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$')
}

/// Whether the map's tokens lie on the script's lines, and not inside its words. Real tools get a
/// few wrong.
fn fits(map: &sourcemap::SourceMap, script: &Source) -> bool {
    let in_word = |offset: u32| {
        script
            .text
            .unit(offset)
            .and_then(|unit| char::from_u32(unit.into()))
            .is_some_and(is_identifier)
    };
    let is_misplaced = |token: &Token| {
        let line = script.line(token.get_dst_line().saturating_add(1));
        let offset = line.and_then(|line| {
            line.start.checked_add(token.get_dst_col()).filter(|&offset| offset <= line.end)
        });
        offset.is_none_or(|offset| offset > 0 && in_word(offset - 1) && in_word(offset))
    };
    let count = map.get_token_count() as usize;
    let checked = (0..count)
        .step_by(count.div_ceil(TOKENS_CHECKED).max(1))
        .filter_map(|index| map.get_token(index));
    checked.filter(is_misplaced).count() * 20 <= count.min(TOKENS_CHECKED)
}

fn local_path(url: &Url) -> Option<String> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")?.into_os_string().into_string().ok()
}

fn read(open: Open, path: &str) -> Result<String> {
    let mut file = open(path)?;
    ensure!(
        file.metadata()?.len() <= MAX_FILE_BYTES,
        "it is larger than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    let mut bytes = Vec::new();
    file.by_ref().take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
