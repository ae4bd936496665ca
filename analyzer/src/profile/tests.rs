//! Merging and comparing runs.

use std::rc::Rc;

use callgrove_format::record::{Rank, Unit};
use proptest::prelude::*;

use super::{Merger, Profile};
use crate::export::Format;
use crate::sources::Sources;
use crate::views::testing::{MS, export, merged, profile};
use crate::views::{Filter, Grouping, Query, Scaling, Scope, Selection, View, ViewKind};

fn ranked(rank: u32, size: u32, started: u64, paths: &[(&str, u64)]) -> Profile {
    let mut profile = profile(paths);
    (profile.runs[0].rank, profile.runs[0].info.started) =
        (Some(Rank { rank, size: Some(size) }), started * MS);
    profile
}

/// A column of the flat view, by name.
fn cell(profile: &Profile, query: &Query, name: &str, column: &str) -> serde_json::Value {
    let json = export(profile, Query { view: ViewKind::Flat, ..query.clone() }, Format::Json);
    let table: serde_json::Value = serde_json::from_str(&json).unwrap();
    let mut rows = table["rows"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name).unwrap()[format!("cpu-time.{column}")].clone()
}

#[test]
fn ranks_line_up_by_their_clocks_and_separate_runs_at_their_starts() {
    let runs = [(0, 1000, "a"), (1, 1004, "b"), (2, 9000, "c")];
    let profile = merged(runs.map(|(rank, started, name)| ranked(rank, 4, started, &[(name, 10)])), []);
    let selection = Selection {
        filters: vec![Filter::Time(0..6 * MS)],
        by: Some(Grouping::Rank),
        ..Selection::default()
    };
    assert_eq!(
        export(&profile, Query { selection, ..Query::default() }, Format::Folded),
        "rank 0;a 6000000\nrank 1;b 2000000\nrank 2;c 6000000\n"
    );
    assert!(profile.quality.warnings()[0].contains("only 3 of the job's 4 ranks"));
}

#[test]
fn what_cannot_be_one_profile_is_refused() {
    let refusal = |parts: [Profile; 2]| {
        let mut merger = Merger::default();
        let added = parts.into_iter().try_for_each(|part| merger.add(part));
        added.and_then(|()| merger.into_profile().finish(true)).err().unwrap().to_string()
    };
    assert!(refusal([ranked(0, 1, 0, &[("a", 1)]), ranked(1, 2, 0, &[("a", 1)])]).contains("job of 2 ranks"));
    let mut in_bytes = profile(&[("a", 1)]);
    in_bytes.metrics[0].unit = Unit::Bytes;
    assert!(refusal([profile(&[("a", 1)]), in_bytes]).contains("another unit"));
}

#[test]
fn a_rebuild_in_another_folder_matches_and_namesakes_stay_apart() {
    let paths = |line: u32, [a, b]: [u64; 2]| {
        profile(&[(&format!("main:{line}/f@a.c"), a), (&format!("main:{line}/f@b.c"), b)])
    };
    let mut base = paths(3, [600, 100]);
    base.symbols = crate::views::testing::moved(&base, "/old/");
    let profile = merged([paths(7, [200, 110])], [base]);
    assert_eq!(
        export(&profile, Query::default(), Format::Folded),
        "main;f [a.c] 600000000 200000000\nmain;f [b.c] 100000000 110000000\n"
    );
    let significant =
        ["f [a.c]", "f [b.c]"].map(|name| cell(&profile, &Query::default(), name, "exclusive.significant"));
    assert_eq!(significant, [true, false]);
}

#[test]
fn what_has_vanished_is_still_drawn() {
    let profile = merged(
        [profile(&[("main/kept", 100), ("main/added", 50)])],
        [profile(&[("main/kept", 100), ("main/old", 50)])],
    );
    let svg = export(&profile, Query::default(), Format::Flamegraph);
    for title in [
        "old (50.0 ms → 0, gone) (50,000 µs in both, 16.67%)",
        "added (0 → 50.0 ms, new)",
        "kept (100 ms → 100 ms, within",
    ] {
        assert!(svg.contains(&format!("<title>{title}")), "{title}");
    }
}

#[test]
fn strong_scaling_compares_sums_and_weak_scaling_means() {
    let large = [0, 1].map(|rank| ranked(rank, 2, 0, &[("divided", 300), ("serial", 200)]));
    let profile = merged(large, [ranked(0, 1, 0, &[("divided", 600), ("serial", 200)])]);
    let loss = |scaling| {
        let query = Query { scaling: Some(scaling), ..Query::default() };
        ["divided", "serial"].map(|name| cell(&profile, &query, name, "inclusive.loss"))
    };
    assert_eq!(
        (loss(Scaling::Strong), loss(Scaling::Weak)),
        ([0.0, 0.2].map(Into::into), [-0.6, 0.0].map(Into::into))
    );
}

#[test]
fn a_regression_must_pass_both_the_threshold_and_the_sampling_error() {
    let regression = |before, after, percent| {
        let (profile, sources) =
            (merged([profile(&[("f", after)])], [profile(&[("f", before)])]), Sources::default());
        View::new(Rc::new(Scope::new(&profile, &Selection::default())), Query::default(), &sources)
            .regression(percent)
    };
    assert_eq!(regression(1000, 1200, 10.0).unwrap()[1], "  f: 1.00 s → 1.20 s, +20.0%");
    assert_eq!(
        [regression(1000, 1200, 25.0), regression(10, 12, 10.0), regression(1200, 1000, 0.0)],
        [None, None, None]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn statistics_are_those_of_each_ranks_own_samples(
        ranks in prop::collection::vec(prop::collection::vec(("[a-d](/[a-d]){0,4}", 1..9u64), 0..30), 1..40),
    ) {
        let run = |paths: &Vec<(String, u64)>| profile(&Vec::from_iter(paths.iter().map(|(path, time)| (path.as_str(), *time)).chain([("a", 1)])));
        let (profile, query) = (merged(ranks.iter().map(run), []), Query { stats: Some(Grouping::Rank), ..Query::default() });
        for (side, counts) in [("inclusive", (|path| path.contains('a')) as fn(&str) -> bool), ("exclusive", |path| path.ends_with('a'))] {
            let cost = |paths: &Vec<(String, u64)>| MS * (1 + paths.iter().filter(|(path, _)| counts(path)).map(|(_, time)| time).sum::<u64>());
            let (costs, count): (Vec<_>, _) = (ranks.iter().map(|paths| cost(paths) as f64).collect(), ranks.len() as f64);
            let mean = costs.iter().sum::<f64>() / count;
            let stddev = (costs.iter().map(|cost| (cost - mean).powi(2)).sum::<f64>() / count).sqrt();
            let (min, max) = (costs.iter().copied().fold(f64::MAX, f64::min), costs.iter().copied().fold(0.0, f64::max));
            for (name, expected) in [("min", min), ("mean", mean), ("max", max), ("stddev", stddev), ("imbalance", max - mean)] {
                let got = cell(&profile, &query, "a", &format!("{side}.{name}")).as_f64().unwrap();
                prop_assert!((got - expected).abs() < 0.01, "{side}.{name}: {got}, not {expected}");
            }
        }
    }
}

#[test]
fn a_rank_that_never_ran_a_function_counts_as_zero() {
    let profile = merged((0..40).map(|rank| profile(&[(if rank == 7 { "rare" } else { "usual" }, 80)])), []);
    let query = Query { stats: Some(Grouping::Rank), ..Query::default() };
    let stats = ["min", "mean", "max"]
        .map(|name| cell(&profile, &query, "rare", &format!("inclusive.{name}")).as_f64());
    assert_eq!(stats, [0.0, 2e6, 80e6].map(Some));
}
