use std::fs::File;
use std::io::Write;

use proptest::sample::Index;

use super::{CodeEvent, CodeSource};

/// Follows a file while it grows to `bytes`, looking at it at each of `cuts`. Returns its events.
pub(super) fn read_in_pieces<S: CodeSource>(
    bytes: &[u8],
    cuts: &[Index],
    follow: impl Fn(File) -> S,
) -> Vec<String> {
    let mut file = tempfile::tempfile().unwrap();
    let mut source = follow(file.try_clone().unwrap());
    let mut ends: Vec<usize> =
        cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    let mut events = Vec::new();
    for piece in ends.windows(2) {
        file.write_all(&bytes[piece[0]..piece[1]]).unwrap();
        source.observe();
        events.extend(std::iter::from_fn(|| source.next_event(u64::MAX)));
    }
    let text = |event| match event {
        CodeEvent::Load { range, record, .. } => {
            format!(
                "{:#x} {}",
                range.start,
                source.describe(record).map_or_else(String::new, |found| found.function.name)
            )
        }
        CodeEvent::Move { from, to, .. } => format!("{from:#x} to {to:#x}"),
        CodeEvent::Damage => "damage".into(),
    };
    events.into_iter().map(text).collect()
}
