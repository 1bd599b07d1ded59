//! A recording: as it is, and as the records of a chunk, which no checksum then keeps out.
#![no_main]

use v8tap::recording::{HEADER, Reader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| read(bytes));

fn read(bytes: &[u8]) {
    let packed = zstd::bulk::compress(bytes, 1).unwrap();
    let sizes = [packed.len() as u32, bytes.len() as u32, 0, 0, 0, 0].map(u32::to_le_bytes);
    let body = [sizes.as_flattened(), &packed].concat();
    let checksum = crc32fast::hash(&[&b"SEGM"[..], &body].concat()).to_le_bytes();
    let mut reader = Reader::new(i64::MIN..i64::MAX, bytes.len().is_multiple_of(2));
    if reader.add_file(&[&HEADER[..], b"SEGM", &checksum, &body, bytes].concat()).is_ok() {
        v8tap_fuzz::show(&reader.finish());
    }
}
