//! Turns places in logged code into frames, and logged deopts into the profile's.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Named, Options, Scripts};
use crate::profile::{Code, Deopt, Frame, Id, Profile};
use crate::v8::{LoggedCode, LoggedDeopt, LoggedOwner};

/// What turns logged code into a profile's rows.
pub(super) struct LogNamer<'a> {
    pub profile: &'a mut Profile,
    pub scripts: &'a mut Scripts,
    pub options: Options,
}

/// By compiled version and offset: the frames, the innermost first.
pub(super) type LogFrames = HashMap<(u64, u32), Rc<[Named]>>;

impl LogNamer<'_> {
    fn code(&mut self, code: &LoggedCode) -> Id<Code> {
        let function = self.profile.functions.intern(match &code.owner {
            LoggedOwner::Js(function) => self.scripts.describe(&function.read(), self.options).0,
            LoggedOwner::Other(function) => function.clone(),
        });
        let start = code.start.get();
        let range = start..start.saturating_add(code.size.into());
        self.profile.code.intern(Code::at(range, function, code.tier))
    }

    /// The frames that `address` in `code` stands for, the innermost first.
    pub fn frames(
        &mut self,
        known: &mut LogFrames,
        code: &LoggedCode,
        address: u64,
    ) -> Rc<[Named]> {
        let offset = address.saturating_sub(code.start.get()) as u32;
        let name = || {
            let id = self.code(code);
            let outer =
                Frame { code: Some(id), offset, ..Frame::of(self.profile.code[id].function) };
            let calls = code.calls(code.place_at(offset));
            self.scripts.frames(self.profile, self.options, &calls, outer)
        };
        known.entry((code.number, offset)).or_insert_with(name).clone()
    }

    pub fn add_deopt(&mut self, pid: u32, deopt: LoggedDeopt) {
        let LoggedDeopt { time, code: logged, place, printed_place, kind, reason } = deopt;
        let code = self.code(&logged);
        let outer = Frame::of(self.profile.code[code].function);
        let innermost = (logged.calls(place).first())
            .and_then(|call| self.scripts.place(self.profile, self.options, call, outer));
        let place = innermost
            .and_then(|frame| {
                self.profile.functions[frame.function].file.clone().zip(frame.position)
            })
            .or(printed_place);
        self.profile.deopts.push(Deopt { time, pid, code, place, kind, reason });
    }
}
