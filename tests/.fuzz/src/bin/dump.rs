//! What `--print-code` printed.
#![no_main]

use v8tap::input::{Events, Filters, Input};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| read(bytes));

fn read(bytes: &[u8]) {
    // With this start, it is no other kind of input.
    let file = v8tap_fuzz::file_of(&[b"-\n", bytes].concat());
    let opened = Input::open(
        &[file.path().into()],
        v8tap_fuzz::NAMING,
        &Filters::default(),
        Events::All,
        |_, _| {},
    );
    if let Ok(input) = opened {
        v8tap_fuzz::show(&input.profile);
    }
}
