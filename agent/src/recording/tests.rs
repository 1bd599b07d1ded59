use proptest::prelude::*;

use super::*;
use crate::profile::tests::{add_sample, any_stacks};
use crate::profile::{
    Anchor, Code, Counters, Deopt, Generated, Labels, Library, Listing, Position, Profile,
    SourceText, Stall, Tier, Wait,
};

type Stacks = Vec<(Vec<&'static str>, bool)>;

/// Writes three samples to a chunk and three chunks to a segment. Returns the file, and its length
/// after each chunk.
fn write(stacks: &Stacks) -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut lengths) = (HEADER.to_vec(), Vec::new());
    let (mut writer, mut profile) = (Writer::new().unwrap(), Profile::default());
    for (index, batch) in stacks.chunks(3).enumerate() {
        if index % 3 == 0 {
            profile = Profile::default();
            writer.start_segment();
        }
        for (stack, complete) in batch {
            add_sample(&mut profile, stack.iter().copied(), *complete);
        }
        profile.samples.iter_mut().for_each(|sample| sample.time += index as u64 * 100);
        bytes.extend(writer.append(&mut profile).unwrap());
        lengths.push(bytes.len());
    }
    (bytes, lengths)
}

fn stacks_of(profile: &Profile) -> Vec<(Vec<&str>, bool)> {
    let name = |frame| profile.functions[profile.frames[frame].function].name.as_str();
    let root_first =
        |stack| profile.frames_of(stack).map(name).collect::<Vec<_>>().into_iter().rev().collect();
    profile.samples.iter().map(|sample| (root_first(sample.stack), sample.complete)).collect()
}

/// A file of one sound chunk that holds `records`.
fn file_of(records: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(records, 1).unwrap();
    let (packed_bytes, unpacked_bytes) =
        ((packed.len() as u32).into(), (records.len() as u32).into());
    let mut header = ChunkHeader {
        mark: SEGMENT_MARK,
        packed_bytes,
        unpacked_bytes,
        ..zerocopy::FromZeros::new_zeroed()
    };
    header.checksum = header.checksum_with(&packed).into();
    [&HEADER[..], header.as_bytes(), &packed].concat()
}

fn records_of(file: &[u8]) -> Vec<u8> {
    zstd::bulk::decompress(&file[12 + size_of::<ChunkHeader>()..], 1 << 20).unwrap()
}

/// A profile with something in every field.
fn full_profile() -> Profile {
    let mut profile = Profile { architecture: "aarch64".into(), ..Profile::default() };
    add_sample(&mut profile, ["Main", "имя", "k"], true);
    add_sample(&mut profile, ["имя"], false);
    let position = Some(Position { line: 9, column: 5 });
    let code = profile.code.intern(Code {
        function: Id::new(1),
        tier: Some(Tier::Maglev),
        library: Some(
            profile.libraries.intern(Library { path: "/lib/a.so".into(), build_id: vec![1, 2] }),
        ),
        address: 0x7f00_0000_1000,
        size: 3,
    });
    let listing = Listing {
        bytes: vec![0x55, 0x5d, 0xc3],
        printed: vec![(0, "push rbp".into())],
        places: vec![(0, Vec::new()), (1, vec![(Id::new(1), position)])],
        targets: vec![(0x1234, Id::new(0))],
        source: vec![(Id::new(1), 9, "  return 1;".into())],
    };
    profile.listings.insert(code, listing);
    let (place, kind, reason) =
        (position.map(|at| ("/a.js".into(), at)), "eager".into(), "wrong map".into());
    profile.deopts.push(Deopt { time: 1001, pid: 1, code, place, kind, reason });
    let labels = Labels {
        service: "api".into(),
        unit: Some("api.service".into()),
        container: Some("0123456789ab".into()),
        runtime: "node 24.0.0".into(),
    };
    let thread =
        Thread { pid: 7, process_start: 8, tid: 9, name: "w".into(), labels: Some(labels.into()) };
    let waits = vec![Wait { stack: Some(Id::new(1)), call: Some("read".into()), nanoseconds: 50 }];
    let thread = profile.threads.intern(thread);
    profile.stalls.push(Stall {
        time: 950,
        end: 1050,
        thread,
        began_earlier: true,
        ended: true,
        waits,
        runs: Vec::new(),
    });
    profile.frames.intern(Frame {
        function: Id::new(1),
        code: Some(code),
        offset: 1,
        position,
        inlined: true,
        generated: Some(Generated {
            file: Some(profile.texts.intern(SourceText("a.min.js".into()))),
            position: Position { line: 1, column: 99 },
        }),
        text: Some(profile.texts.intern(SourceText("return 1;".into()))),
    });
    profile.anchors.push(Anchor { monotonic: 900, wall: 1_798_900_000_000_000_000 });
    profile.counters =
        Counters { lost: 1, damaged_records: 2, unknown_moves: 3, loop_ns: 5, loop_idle_ns: 4 };
    profile
}

fn full_file() -> Vec<u8> {
    Writer::whole(&full_profile()).unwrap()
}

#[test]
fn every_field_comes_back() {
    assert_eq!(read(&full_file()).unwrap().profile, full_profile());
}

#[test]
fn files_from_two_boots_and_across_a_clock_jump_meet_on_the_wall_clock() {
    let file = |anchors: &[(u64, i64)], name| {
        let mut profile = Profile::default();
        (0..2).for_each(|_| add_sample(&mut profile, [name], true));
        profile.anchors.extend(anchors.iter().map(|&(monotonic, wall)| Anchor { monotonic, wall }));
        Writer::whole(&profile).unwrap()
    };
    let mut reader = Reader::new(5001..i64::MAX, true);
    reader.add_file(&file(&[(1000, 5000), (1005, 6000)], "before")).unwrap();
    reader.add_file(&file(&[(0, 9000)], "after")).unwrap();
    let profile = reader.finish();
    let times: Vec<_> =
        profile.samples.iter().map(|sample| profile.wall_time(sample.time)).collect();
    assert_eq!(times, [6002, 10_000, 10_007]);
}

#[test]
fn stored_version_1_opens_whole() {
    let stored = read(include_bytes!("../../../tests/fixtures/version-1.v8tap")).unwrap();
    assert_eq!((stored.profile, stored.unread_bytes), (full_profile(), 0));
}

#[test]
fn unknown_record_is_skipped_and_unknown_version_refused() {
    let records = [&[99, 3, 1, 2, 3][..], &records_of(&full_file())].concat();
    let mut file = file_of(&records);
    assert_eq!(read(&file).unwrap().profile, full_profile());
    file[8] = 2;
    assert!(read(&file).unwrap_err().to_string().contains("upgrade v8tap"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn cut_file_reads_up_to_its_last_whole_chunk(stacks in any_stacks(), cut in any::<prop::sample::Index>()) {
        let (bytes, lengths) = write(&stacks);
        let all = read(&bytes).unwrap().profile;
        prop_assert_eq!(stacks_of(&all), &stacks[..]);
        let cut = 12 + cut.index(bytes.len() - 12);
        let whole = lengths.iter().filter(|&&length| length <= cut).count();
        let part = read(&bytes[..cut]).unwrap().profile;
        prop_assert_eq!(stacks_of(&part), &stacks[..whole * 3]);
    }

    #[test]
    fn damage_costs_only_the_rest_of_its_segment(stacks in any_stacks(), at in any::<prop::sample::Index>(), bit in 0..8_u8) {
        let (mut bytes, lengths) = write(&stacks);
        let at = 12 + at.index(bytes.len() - 12);
        bytes[at] ^= 1 << bit;
        let chunk = lengths.iter().filter(|&&length| length <= at).count();
        let mut expected = stacks;
        expected.drain(chunk * 3..((chunk / 3 + 1) * 9).min(expected.len()));
        let recording = read(&bytes).unwrap();
        prop_assert!(recording.unread_bytes > 0);
        prop_assert_eq!(stacks_of(&recording.profile), expected);
    }

    #[test]
    fn nonsense_under_a_good_checksum_leaves_no_dangling_id(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut records = records_of(&full_file());
        for (at, byte) in changes {
            *at.get_mut(&mut records) = byte;
        }
        let profile = read(&file_of(&records)).unwrap().profile;
        prop_assert!(stacks_of(&profile).iter().all(|(stack, _)| !stack.is_empty()));
    }
}
