//! The functions and scripts that have been read, under ids rather than addresses.

use std::rc::Rc;

use foldhash::HashMap;
use v8tap_common::identity::Identity;

use super::objects::Objects;
use crate::process::now;
use crate::v8::{JsFunction, Script};

/// A large script is slow to read again, so it is kept for so long after its last use.
const LARGE_SCRIPT_NANOSECONDS: u64 = 10_000_000_000;
const LARGE_SCRIPT_BYTES: usize = 32 << 10;

/// A script's address and id, and a function's id in it. When the collector moves the script, its
/// functions are read once more.
pub(super) type Key = (u64, u32, u32);

pub(super) fn key(identity: &Identity) -> Key {
    (identity.script, identity.script_id, identity.literal_id)
}

#[derive(Default)]
pub(super) struct Known {
    functions: HashMap<Key, Rc<JsFunction>>,
    /// Each with when it last gave a new function.
    scripts: HashMap<(u64, u32), (Rc<Script>, u64)>,
    /// About how much memory has been taken since it last forgot.
    pub weight: usize,
}

impl Known {
    pub fn forget(&mut self) {
        let recently = now().saturating_sub(LARGE_SCRIPT_NANOSECONDS);
        self.scripts
            .retain(|_, (script, used)| script.weight() >= LARGE_SCRIPT_BYTES && *used > recently);
        self.functions = HashMap::default();
        self.weight = 0;
    }

    pub fn function(&mut self, objects: &Objects, identity: &Identity) -> Option<Rc<JsFunction>> {
        if let Some(function) = self.functions.get(&key(identity)) {
            return Some(function.clone());
        }
        let script_key = (identity.script, identity.script_id);
        let known_script = self.scripts.get(&script_key).map(|(script, _)| script.clone());
        let function = Rc::new(JsFunction::read(objects, identity, |script| {
            known_script.or_else(|| Script::read(objects, script).map(Rc::new))
        })?);
        if self.scripts.insert(script_key, (function.script.clone(), now())).is_none() {
            self.weight += function.script.weight() + 512;
        }
        self.weight += 512;
        self.functions.insert(key(identity), function.clone());
        Some(function)
    }
}
