//! perf.data files that are built in code, whole and damaged.

use std::io::Write;
use std::path::Path;

use callgrove_format::kernel::sample_type::*;

use crate::export::Format;
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::module::Library;
use crate::profile::Profile;
use crate::views::testing::export;
use crate::views::{Grouping, Query, Selection};

const TASK: u64 = 7 << 32 | 7;
const FIELDS: u64 = IDENTIFIER | IP | TID | TIME | PERIOD | CALLCHAIN;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, misc: u64, body: &[u8]) -> Vec<u8> {
    [&bytes(&[kind | misc << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// `perf_event_attr` for a hardware event, with `sample_id_all`.
fn attributes(config: u64, fields: u64) -> Vec<u8> {
    const GROUP_WITH_IDS: u64 = 0b1100;
    bytes(&[64 << 32, config, 1000, fields, GROUP_WITH_IDS, 1 << 18, 0, 0])
}

/// A call from 0x1100 to 0x1200, with an address beyond it that is in no mapping.
fn sample(id: u64, time: u64, period: u64, counts: &[u64]) -> Vec<u8> {
    let chain = [4, -512_i64 as u64, 0x1200, 0x1101, 0xbad000];
    record(9, 2, &bytes(&[&[id, 0x1200, TASK, time, period], counts, &chain].concat()))
}

/// They come after the samples, as those from another CPU's ring can.
fn mapping_and_name() -> Vec<u8> {
    let (path, name) = (u64::from_le_bytes(*b"/no/app\0"), u64::from_le_bytes(*b"app\0\0\0\0\0"));
    [
        record(1, 2, &bytes(&[TASK, 0x1000, 0x1000, 0, path, TASK, 2, 1])),
        record(3, 2, &bytes(&[TASK, name, TASK, 1, 1])),
    ]
    .concat()
}

fn records() -> Vec<u8> {
    [sample(1, 10, 300, &[]), sample(2, 11, 5, &[]), sample(1, 12, 400, &[]), mapping_and_name()].concat()
}

fn piped(fields: u64, records: &[u8]) -> Vec<u8> {
    let event = |id: u64| record(64, 0, &[attributes(id - 1, fields), bytes(&[id])].concat());
    [b"PERFILE2", &bytes(&[16])[..], &event(1), &event(2), records].concat()
}

fn filed(records: &[u8]) -> Vec<u8> {
    let header = bytes(&[104, 80, 120, 160, 280, records.len() as u64, 0, 0, 0, 0, 0, 0]);
    let event = |id: u64| [attributes(id - 1, FIELDS), bytes(&[96 + 8 * id, 8])].concat();
    [b"PERFILE2", &header[..], &bytes(&[1, 2]), &event(1), &event(2), records].concat()
}

/// Cut where no record ends.
fn compressed(is_padded: bool) -> Vec<u8> {
    let piece = |piece: &[u8]| match is_padded {
        true => record(83, 0, &[&bytes(&[piece.len() as u64]), piece, &[0; 8][piece.len() % 8..]].concat()),
        false => record(81, 0, piece),
    };
    zstd::encode_all(&records()[..], 1).unwrap().chunks(21).flat_map(piece).collect()
}

fn read(bytes: &[u8]) -> anyhow::Result<Profile> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    super::read(Path::new("/no/perf.data"), &file, &Library::default(), &|_, _| {})?.finish(true)
}

fn by_event(profile: &Profile) -> [String; 2] {
    let selection = Selection { by: Some(Grouping::Process), ..Selection::default() };
    [0, 1].map(|at| {
        export(
            profile,
            Query { metric: MetricId::at(at), selection: selection.clone(), ..Query::default() },
            Format::Folded,
        )
    })
}

fn weighing(weights: [u64; 2]) -> [String; 2] {
    weights.map(|weight| format!("app (7);<partial call paths>;app+0x100;app+0x200 {weight}\n"))
}

#[test]
fn every_form_of_one_recording_reads_the_same() {
    for records in [records(), compressed(false), compressed(true)] {
        for file in [piped(FIELDS, &records), filed(&records)] {
            let profile = read(&file).unwrap();
            assert_eq!(by_event(&profile), weighing([700, 5]));
            assert_eq!((profile.metrics[1].name.as_str(), profile.quality.samples), ("instructions", 3));
        }
    }
}

#[test]
fn each_member_of_a_group_is_charged_what_it_counted_between_samples() {
    let samples =
        [sample(1, 10, 1, &[2, 100, 1, 40, 2]), sample(1, 11, 1, &[2, 250, 1, 90, 2]), mapping_and_name()];
    assert_eq!(by_event(&read(&piped(FIELDS | READ, &samples.concat())).unwrap()), weighing([250, 90]));
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    let whole = filed(&records());
    for length in 8..whole.len() {
        let error = read(&whole[..length]).err().unwrap().to_string();
        assert!(error.contains("cut off"), "at {length}: {error}");
    }
    let whole = piped(FIELDS, &records());
    assert!(read(&whole[..whole.len() - 8]).err().unwrap().to_string().contains("cut off in a record"));
}

#[test]
fn a_changed_byte_is_no_panic_and_what_is_unsupported_is_named() {
    let whole = filed(&records());
    let changes = (8..whole.len()).flat_map(|at| [0, 0xff].map(|byte| (at, byte)));
    let refused =
        changes.filter(|&(at, byte)| read(&[&whole[..at], &[byte], &whole[at + 1..]].concat()).is_err());
    assert!(refused.count() > 50);
    for (file, cause) in [
        ([b"2ELIFREP", &whole[8..]].concat(), "big-endian"),
        (piped(FIELDS, &record(80, 0, &bytes(&[19]))), "perf stat"),
        (piped(FIELDS, &record(71, 0, &bytes(&[0]))), "hardware trace"),
        (piped(FIELDS, &record(81, 0, b"not zstd")), "decompressed"),
    ] {
        assert!(read(&file).err().unwrap().to_string().contains(cause), "{cause}");
    }
}
