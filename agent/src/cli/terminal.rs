//! Messages and progress, on standard error.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::live::Progress;

/// Prints a message. That nobody is reading is no reason to stop.
pub(super) fn say(message: &str) {
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// A line that shows how a recording goes, if standard error is a terminal.
pub(super) struct ProgressLine(ProgressBar);

impl ProgressLine {
    pub fn new(duration: Option<Duration>, shown: bool) -> Self {
        let target =
            if shown { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let template = if duration.is_some() {
            "{elapsed_precise} {bar:30} {msg}"
        } else {
            "{elapsed_precise} {msg}"
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        Self(
            ProgressBar::with_draw_target(
                duration.map(|duration| duration.as_millis() as u64),
                target,
            )
            .with_style(style),
        )
    }
}

impl Progress for ProgressLine {
    fn tell(&mut self, message: &str) {
        self.0.suspend(|| say(message));
    }

    fn advance(&mut self, samples: u64) {
        self.0.set_position(self.0.elapsed().as_millis() as u64);
        self.0.set_message(format!("{samples} samples"));
    }

    fn finish(&mut self) {
        self.0.finish_and_clear();
    }
}

/// A bar that shows how much of a large input has been read, if standard error is a terminal.
pub(super) struct ReadingBar(ProgressBar);

impl ReadingBar {
    /// Less is read before anyone could look.
    const LEAST_BYTES: u64 = 32 << 20;

    pub fn new() -> Self {
        let style = ProgressStyle::with_template("Reading {bar:30} {bytes} of {total_bytes}")
            .expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, done: u64, total: u64) {
        if total >= Self::LEAST_BYTES {
            self.0.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
    }
}
