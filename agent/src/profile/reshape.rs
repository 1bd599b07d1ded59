//! Changes what the stacks of a profile are made of.

use super::{Frame, Function, Id, Paths, Profile, Stack, Stall};

impl Profile {
    /// Puts `replacement` of each frame in its place in every stack. The time of a frame that gets
    /// none goes to its caller, and a sample that has no frame left is dropped.
    fn replace_frames(
        &mut self,
        mut replacement: impl FnMut(&mut Self, Id<Frame>) -> Option<Id<Frame>>,
    ) {
        let frames: Vec<_> =
            (0..self.frames.len()).map(|id| replacement(self, Id::new(id))).collect();
        let mut stacks = Paths::default();
        let replaced = self.fold_stacks(None, |caller, stack| {
            let frame = frames[self.stacks[stack].frame.index()];
            frame.map(|frame| stacks.intern(Stack { caller, frame })).or(caller)
        });
        self.stacks = stacks;
        for Stall { waits, runs, .. } in &mut self.stalls {
            let stacks = waits.iter_mut().map(|wait| &mut wait.stack);
            for stack in stacks.chain(runs.iter_mut().map(|run| &mut run.stack)) {
                *stack = stack.and_then(|stack| replaced[stack.index()]);
            }
        }
        self.samples.retain_mut(|sample| {
            replaced[sample.stack.index()].map(|stack| sample.stack = stack).is_some()
        });
    }

    /// Takes the frames of some functions out of every stack.
    pub fn skip_functions(&mut self, skipped: impl Fn(&Function) -> bool) {
        let skipped: Vec<bool> =
            self.functions.iter().map(|(_, function)| skipped(function)).collect();
        self.replace_frames(|profile, frame| {
            (!skipped[profile.frames[frame].function.index()]).then_some(frame)
        });
    }

    /// Takes inlined frames out, unless they are to be kept, so that their time goes to the function
    /// whose code ran. `by_tier` makes each tier of a function a function of its own.
    pub fn regroup(&mut self, keep_inlined: bool, by_tier: bool) {
        let mut split = foldhash::HashMap::default();
        self.replace_frames(|profile, id| {
            let frame = Some(profile.frames[id]).filter(|frame| keep_inlined || !frame.inlined)?;
            let Some(tier) = profile.tier_of(&frame).filter(|_| by_tier) else { return Some(id) };
            let function = *split.entry((frame.function, tier)).or_insert_with(|| {
                let whole = profile.functions[frame.function].clone();
                let identity = whole.identity ^ (tier as u64 + 1).rotate_right(8);
                profile.functions.intern(Function { identity, ..whole })
            });
            profile.function_tiers.insert(function, tier);
            Some(profile.frames.intern(Frame { function, ..frame }))
        });
    }
}
