//! A perf map.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| v8tap_fuzz::follow(
    v8tap::v8::SourceKind::PerfMap,
    bytes
));
