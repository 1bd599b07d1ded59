//! The daemon's messages: one line each, on standard error, with its level if the journal reads that.

use std::io::Write;

use crate::profile::printable;

fn write(level: u8, message: &str) {
    let level = if std::env::var_os("JOURNAL_STREAM").is_some() {
        format!("<{level}>")
    } else {
        String::new()
    };
    let _ = std::io::stderr().write_all(format!("{level}{}\n", printable(message)).as_bytes());
}

pub(super) fn info(message: &str) {
    write(6, message);
}

pub(super) fn warn(message: &str) {
    write(4, message);
}
