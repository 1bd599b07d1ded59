//! Messages and progress, on standard error.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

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
