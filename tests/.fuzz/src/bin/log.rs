//! V8's log. No file that it names is opened.
#![no_main]

use v8tap::code_map::Born;
use v8tap::process::Opener;
use v8tap::resolver::TickResolver;
use v8tap::v8::{Log, Reading};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| read(bytes));

fn read(bytes: &[u8]) {
    let (mut log, mut reading) = (Log::default(), Reading::default());
    let mut resolver = TickResolver::new(v8tap_fuzz::NAMING, Opener::default());
    resolver.start_log(1);
    for piece in bytes.chunks(1000) {
        log.read(&mut reading, piece, Born::at(0), |log, event| resolver.take(log, event));
    }
    resolver.profile.samples.sort_by_key(|sample| sample.time);
    v8tap_fuzz::show(&resolver.profile);
}
