//! Reads a function's name and its script.

use std::rc::Rc;

use v8tap_common::identity::{Identity, untag};

use super::objects::{Object, Objects};
use crate::v8::lent::Lent;
use crate::v8::{JsFunction, Script, Source, Text, fingerprint};

const MAX_NAME: u32 = 1024;
/// Longer scripts have names, but no lines. A source map inside one counts towards it.
const MAX_SOURCE: u32 = 256 << 20;
const MAX_SEARCHED_SOURCE: usize = 32 << 10;

/// `Script`, as far as no version moves it.
const SCRIPT_SOURCE: u64 = 8;
const SCRIPT_NAME: u64 = 16;
const SCRIPT_LINE_OFFSET: u64 = 24;
const SCRIPT_COLUMN_OFFSET: u64 = 32;
const DEBUG_INFO_SCRIPT: u64 = 24;

/// `ScopeInfo`.
const SCOPE_FLAGS: u64 = 8;
const SCOPE_LOCALS: u64 = 24;
const SCOPE_START: u64 = 32;
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_FUNCTION_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;
/// With this many locals, their names are one table rather than a word each.
const MAX_INLINED_NAMES: u64 = 75;

impl Script {
    /// Reads the `Script` object `script`. `None` if it moved meanwhile.
    pub(super) fn read(objects: &Objects, script: &Object) -> Option<Self> {
        let source_url = objects.layout.version.script_source_url;
        // The outer `None` is a failure, and the inner one a field that holds no readable string.
        let text = |offset, limit| match script.pointer(offset).map(|address| objects.any(address))
        {
            Some(None) => None,
            Some(Some(string))
                if objects.is_string(&string)
                    && !Objects::is_opaque(&string)
                    && string.small(8) <= limit =>
            {
                objects.text(&string, limit).map(Some)
            }
            _ => Some(None),
        };
        let string = |offset, limit| {
            Some(text(offset, limit)?.as_ref().map(Text::whole).filter(|text| !text.is_empty()))
        };
        let name = string(SCRIPT_NAME, 1 << 16)?.or(string(source_url, 1 << 16)?);
        let (source, source_map_url) =
            (text(SCRIPT_SOURCE, MAX_SOURCE)?, string(source_url + 8, MAX_SOURCE)?);

        // Most fresh names and sources are young, and the next scavenge puts others in their place.
        let now = objects.typed(script.address, script.instance_type)?;
        let fields = [
            SCRIPT_SOURCE,
            SCRIPT_NAME,
            source_url,
            source_url + 8,
            objects.layout.offsets.script_id.into(),
        ];
        fields.iter().all(|&offset| now.word(offset) == script.word(offset)).then(|| Self {
            name,
            hash: source.as_ref().map_or(0, |text| fingerprint(text.bytes())),
            source: source.map(|text| leave_in_place(objects, script, Source::new(text))),
            source_map_url,
            origin: (
                script.small(SCRIPT_LINE_OFFSET).cast_signed(),
                script.small(SCRIPT_COLUMN_OFFSET).cast_signed(),
            ),
        })
    }

    /// About how much memory it takes.
    pub(super) fn weight(&self) -> usize {
        self.source.as_ref().map_or(0, Source::weight)
            + self.source_map_url.as_ref().map_or(0, String::len)
    }
}

/// Lets go of the text of a large `source`, which is that of `script`.
fn leave_in_place(objects: &Objects, script: &Object, mut source: Source) -> Source {
    if source.text.length() >= Lent::MIN_LENGTH
        && let Some(address) =
            objects.field(script, SCRIPT_SOURCE).as_ref().and_then(Objects::characters)
    {
        source.text =
            Text::Lent(Box::new(Lent::new(&source.text, objects.memory.clone(), address)));
    }
    source
}

impl JsFunction {
    /// Reads the function that `identity` was, if it is still there. `script` gives its script.
    pub(super) fn read(
        objects: &Objects,
        identity: &Identity,
        script: impl FnOnce(&Object) -> Option<Rc<Script>>,
    ) -> Option<Self> {
        let layout = &objects.layout;
        let (shared, mut holder) = objects.of_identity(identity)?;
        if Some(holder.instance_type) == layout.types.debug_info {
            holder = objects.field(&holder, DEBUG_INFO_SCRIPT)?;
        }
        // The script's own list of its functions vouches for the ids, and for the layout.
        let functions = objects.field(&holder, layout.version.script_infos)?;
        let listed = objects.element(&functions, identity.literal_id.into()).and_then(untag);
        if holder.instance_type != layout.types.script || listed != Some(identity.shared) {
            return None;
        }

        let (name, start) = name_and_start(objects, &objects.field(&shared, layout.shared_name)?)?;
        let (kind, initializers) =
            (shared.half(layout.shared_flags) & 31, &layout.version.member_initializers);
        let name = match kind {
            _ if initializers.contains(&kind) => "<instance_members_initializer>".into(),
            _ if kind > *initializers.end() => "<static_initializer>".into(),
            _ => name,
        };
        let script = script(&holder).filter(|script| may_name(script, &name))?;
        let position = start.and_then(|start| script.position(start));
        let function =
            Self { name, script, start, position, is_constructor: (3..=6).contains(&kind) };
        let (now, _) = objects.of_identity(identity)?;
        (now.word(layout.shared_name) == shared.word(layout.shared_name)).then_some(function)
    }
}

/// A function that has been collected can lie intact while another string has the place of its name.
/// Those are mostly of small scripts, in which a plain name must be written.
fn may_name(script: &Script, name: &str) -> bool {
    let Some(Source { text: Text::Narrow(text), .. }) = &script.source else { return true };
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_checked = is_plain && text.len() <= MAX_SEARCHED_SOURCE;
    // An escape can spell it.
    !is_checked || memchr::memmem::find(text, name.as_bytes()).is_some() || text.contains(&b'\\')
}

/// What a function's `ScopeInfo` says.
fn name_and_start(objects: &Objects, scope: &Object) -> Option<(String, Option<u32>)> {
    let (layout, shape) = (&objects.layout, &objects.layout.version.scope);
    if scope.instance_type != layout.types.scope {
        return None;
    }
    let flags =
        if shape.positions_last { scope.small(SCOPE_FLAGS) } else { scope.half(SCOPE_FLAGS) };
    let has = |flag: u32| u64::from(flags & flag != 0);
    let locals = u64::from(scope.small(SCOPE_LOCALS));
    let name_slot = 1
        + layout.scope_first_variable
        + u64::from(shape.longer_module == Some(flags & 15))
        + if locals < MAX_INLINED_NAMES { locals } else { 1 }
        + locals
        + has(HAS_CLASS_VARIABLE);
    let slots: [u64; 4] = objects.memory.value(scope.address + name_slot * 8)?;
    let inferred_slot = 2 * has(HAS_FUNCTION_NAME) as usize;

    let mut name = String::new();
    for (flag, slot) in [(HAS_FUNCTION_NAME, 0), (HAS_INFERRED_NAME, inferred_slot)] {
        if let Some(address) = untag(slots[slot]).filter(|_| name.is_empty() && flags & flag != 0) {
            // Anything but a string or `undefined` has taken the place of a name that was collected.
            let string = objects.any(address)?;
            if string.instance_type != layout.types.oddball {
                name = objects.text(&string, MAX_NAME)?.whole();
            }
        }
    }
    let start = if shape.positions_last {
        slots[inferred_slot + has(HAS_INFERRED_NAME) as usize]
    } else {
        scope.word(SCOPE_START)
    };
    let unchanged = objects.memory.value(scope.address + name_slot * 8) == Some(slots);
    unchanged
        .then(|| (name, u32::try_from((start >> 32) as i32).ok().filter(|_| start as u32 == 0)))
}
