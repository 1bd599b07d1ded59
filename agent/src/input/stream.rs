//! Opens an input, and tells by its start what it is, however large the rest.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const HEAD_BYTES: u64 = 64;

pub(super) struct Stream {
    pub file: File,
    /// The first of `bytes`.
    pub head: Vec<u8>,
    /// All that the file holds, unpacked.
    pub bytes: Box<dyn Read>,
}

impl Stream {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let (mut head, mut bytes) = peek(file.try_clone()?)?;
        if head.starts_with(&GZIP_MAGIC) {
            (head, bytes) = peek(MultiGzDecoder::new(bytes))?;
        }
        Ok(Self { file, head, bytes })
    }

    /// How much of the file has been read. A pipe does not say.
    pub fn position(&self) -> u64 {
        (&self.file).stream_position().unwrap_or(0)
    }
}

fn peek(mut reader: impl Read + 'static) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}
