//! What is packed reads back the same, and a damaged pack is refused.

use std::io::Write;

use callgrove_format::chunk::TraceFile;
use callgrove_format::pack::PackWriter;
use proptest::prelude::*;

use crate::export::Format;
use crate::module::Library;
use crate::profile::Profile;
use crate::views::testing::{MS, export, merged, profile, threaded};
use crate::views::{Filter, Grouping, Query, Selection, ViewKind};

fn packed(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    super::write(profile, &mut bytes).unwrap();
    bytes
}

fn file(bytes: &[u8]) -> TraceFile {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    TraceFile::open(file).unwrap()
}

fn opened(bytes: &[u8]) -> anyhow::Result<Profile> {
    super::read(&file(bytes), &Library::default())
}

fn repacked(packs: &[&[u8]]) -> Vec<u8> {
    packed(&merged(packs.iter().map(|pack| opened(pack).unwrap()), []))
}

fn shown(profile: &Profile, filters: &[Filter]) -> [String; 2] {
    let selection = Selection {
        filters: filters.to_vec(),
        by: Some(Grouping::Thread),
        lines: true,
        ..Selection::default()
    };
    let timeline = Query {
        view: ViewKind::Timeline,
        selection: Selection { by: None, ..selection.clone() },
        ..Query::default()
    };
    [
        export(profile, Query { selection, ..Query::default() }, Format::Folded),
        export(profile, timeline, Format::Csv),
    ]
}

#[test]
fn a_pack_of_a_selection_has_only_its_samples() {
    let script = || threaded(&[("a", 0, &[("main/f", 10), ("main/g", 10)]), ("b", 5, &[("run/f", 20)])]);
    let filters = vec![Filter::Focus("^f$".parse().unwrap()), Filter::Time(8 * MS..15 * MS)];
    let mut profile = merged([script()], []);
    Selection { filters, ..Selection::default() }.prune(&mut profile);
    let again = opened(&packed(&profile)).unwrap().finish(true).unwrap();
    assert_eq!(export(&again, Query::default(), Format::Folded), "main;f 2000000\nrun;f 7000000\n");
    assert!(again.symbols.functions().all(|(_, function)| function.name != "g"));
    assert!(again.quality.warnings()[0].contains("focus ^f$"));
}

#[test]
fn no_change_to_a_record_gets_past_the_reader_to_panic() {
    let (mut records, pack) =
        (Vec::new(), packed(&merged([profile(&[("main:3/+f@a.c:4", 2), ("main:5", 1)])], [])));
    callgrove_format::pack::read(&file(&pack), |tag, body| {
        records.push((tag, body.to_vec()));
        Ok(())
    })
    .unwrap();
    let places = records
        .iter()
        .enumerate()
        .flat_map(|(record, (_, body))| (0..body.len()).map(move |at| (record, at)));
    let mut refused = 0;
    for ((record, at), byte) in places.flat_map(|place| [0, b'9'].map(|byte| (place, byte))) {
        let (mut changed, mut bytes) = (records.clone(), Vec::new());
        changed[record].1[at] = byte;
        let mut writer = PackWriter::new(&mut bytes).unwrap();
        changed.iter().for_each(|(tag, body)| writer.bytes(*tag, body).unwrap());
        writer.finish().unwrap();
        match opened(&bytes).and_then(|profile| profile.finish(true)) {
            Ok(profile) => _ = shown(&profile, &[]),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn packs_show_what_their_inputs_do_and_have_the_same_bytes_however_they_are_bracketed(
        runs in prop::collection::vec(prop::collection::vec(("[a-c](@x)?(:[1-2])?(/\\+?[a-c](:[1-2])?){0,3}", 1..9u64), 1..6), 3),
    ) {
        let run = |at: usize| profile(&Vec::from_iter(runs[at].iter().map(|(path, time)| (path.as_str(), *time))));
        let (all, [a, b, c]) = (merged([0, 1, 2].map(run), []), [0, 1, 2].map(|at| packed(&merged([run(at)], []))));
        let direct = packed(&all);
        prop_assert_eq!(&repacked(&[&repacked(&[&a, &b]), &c]), &direct);
        prop_assert_eq!(&repacked(&[&a, &repacked(&[&b, &c])]), &direct);
        let (again, filters) = (opened(&direct).unwrap().finish(true).unwrap(), [Filter::Time(2 * MS..7 * MS)]);
        prop_assert_eq!(shown(&again, &[]), shown(&all, &[]));
        prop_assert_eq!(shown(&again, &filters), shown(&all, &filters));
    }
}
