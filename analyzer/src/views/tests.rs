use callgrove_format::record::Unit;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::testing::profile;
use super::*;
use crate::metrics::{Kind, Metric};
use crate::profile::Profile;

/// Each row as its guides, label, and inclusive and exclusive samples.
fn rows(profile: &Profile, inlined: bool) -> Vec<String> {
    let tree = Tree::top_down(profile, &Query { metric: MetricId::at(1), inlined, ..Query::default() });
    let outline = Outline::new(&tree, |_| usize::MAX);
    let text = |(index, row): (usize, &Row)| {
        let Cost { inclusive, exclusive } = tree.cost(row.item);
        format!("{}{} {inclusive} {exclusive}", outline.guides(index, 0), tree.label(row.item))
    };
    outline.rows.iter().enumerate().map(text).collect()
}

#[test]
fn only_a_choice_of_callees_indents() {
    let profile = profile(&[("start/main/light/work", 3), ("start/main/heavy/work", 6), ("start/main", 1)]);
    assert_eq!(
        rows(&profile, true),
        ["start 10 0", "main 10 1", "├─heavy 6 0", "│ work 6 6", "└─light 3 0", "  work 3 3"]
    );
}

#[test]
fn without_inlined_frames_their_cost_is_the_callers() {
    let profile = profile(&[("main/+step", 2), ("main/+step/leaf", 1)]);
    assert_eq!(rows(&profile, false), ["main 3 2", "leaf 1 1"]);
}

#[test]
fn a_part_of_a_function_is_not_a_recursive_call() {
    assert_eq!(
        rows(&profile(&[("main/parse/~parse", 2), ("main/~parse", 1)]), true),
        ["main 3 0", "parse 3 3"]
    );
}

#[test]
fn static_functions_of_one_name_stay_apart_and_are_labelled_only_where_they_meet() {
    let profile = profile(&[("main/init@a.c", 2), ("main/init@b.c/init@a.c", 1)]);
    assert_eq!(rows(&profile, true), ["main 3 0", "├─init [a.c] 2 2", "└─init [b.c] 1 0", "  init 1 1"]);
}

#[test]
fn a_property_is_neither_summed_nor_included_in_callers() {
    let mut profile = profile(&[("main/grid", 1), ("main/grid", 1)]);
    profile.metrics.push(Metric { name: "size".to_owned(), unit: Unit::Bytes, kind: Kind::Property });
    let (grid, size) = (profile.cct.nodes().next_back().unwrap().0, MetricId::at(2));
    for bundle in &mut profile.bundles {
        bundle.metrics.set(grid, size, 100);
        bundle.metrics.set(grid, size, 4096);
    }
    let tree = Tree::top_down(&profile, &Query::default());
    let sizes: Vec<_> = tree.hot_path(Tree::ROOT).map(|item| tree.cost_in(item, size).inclusive).collect();
    assert_eq!(sizes, [0, 0, 4096]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_cost_is_counted_exactly_once(paths in vec(("[a-c](/[+~]?[a-c]){0,5}", 1..100u64), 0..20), inlined: bool) {
        let profile = profile(&paths.iter().map(|(path, cost)| (path.as_str(), *cost)).collect::<Vec<_>>());
        let tree = Tree::top_down(&profile, &Query { inlined, ..Query::default() });
        prop_assert_eq!(tree.total(), paths.iter().map(|(_, cost)| cost * 1_000_000).sum::<u64>());
        for item in (0..tree.size()).map(ItemId::at) {
            let callees: u64 = tree.children(item).iter().map(|&child| tree.cost(child).inclusive).sum();
            prop_assert_eq!(tree.cost(item).inclusive, tree.cost(item).exclusive + callees);
        }
    }
}
