//! Turns places in V8's heap into frames.

use std::rc::{Rc, Weak};

use foldhash::HashMap;

use super::{Named, Options, Scripts};
use crate::profile::{Code, Frame, Id, Profile};
use crate::v8::{Compiled, Heap, Located, Owner};

/// The frames that have been named from one process's heap.
pub struct HeapFrames {
    /// The heap.
    pub heap: Heap,
    /// By compiled version and offset: the frames, the innermost first.
    frames: HashMap<(u64, i32), Rc<[Named]>>,
    /// What each version in the profile was made from.
    pub(super) versions: HashMap<Id<Code>, Weak<Compiled>>,
}

impl HeapFrames {
    /// Names frames from `heap`.
    pub fn new(heap: Heap) -> Self {
        Self { heap, frames: HashMap::default(), versions: HashMap::default() }
    }

    /// Forgets what was read from the heap.
    pub fn forget(&mut self) {
        self.heap.forget();
        self.forget_frames();
    }

    pub(super) fn forget_frames(&mut self) {
        (self.frames, self.versions) = Default::default();
    }

    /// The frames that `located` stands for, the innermost first.
    pub(super) fn frames(
        &mut self,
        profile: &mut Profile,
        scripts: &mut Scripts,
        options: Options,
        located: &Located,
    ) -> Rc<[Named]> {
        let Located { code: compiled, offset } = located;
        if let Some(frames) = self.frames.get(&(compiled.number, *offset)) {
            return frames.clone();
        }
        let (function, calls) = match &compiled.owner {
            Owner::Js(function) => {
                (scripts.describe(function, options).0, self.heap.calls(located, function))
            }
            Owner::Other(function) => (function.clone(), Vec::new()),
        };
        let function = profile.functions.intern(function);
        let code = Code::at(compiled.range.clone(), function, compiled.tier);
        let outer = Frame {
            code: (code.size > 0).then(|| profile.code.intern(code)),
            offset: (*offset).max(0) as u32,
            ..Frame::of(function)
        };
        self.versions.extend(outer.code.map(|code| (code, Rc::downgrade(compiled))));
        let frames = scripts.frames(profile, options, &calls, outer);
        // An inlined function that could not be read now may be next time.
        if calls.iter().all(|(function, _)| function.is_some()) {
            self.frames.insert((compiled.number, *offset), frames.clone());
        }
        frames
    }
}
