//! Every view, held to a count of the samples.

use std::collections::BTreeMap;
use std::rc::Rc;

use callgrove_format::record::Unit;
use clap::ValueEnum;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::testing::{MS, export, profile, threaded};
use super::*;
use crate::cct::{Site, Special};
use crate::export::Format;
use crate::ids::Id;
use crate::metrics::{Kind, Metric, MetricId};
use crate::profile::Profile;
use crate::sources::Sources;

fn query(view: ViewKind, selection: Selection) -> Query {
    Query { view, selection, metric: MetricId::at(1), ..Query::default() }
}

fn filtered(filter: Filter) -> Selection {
    Selection { filters: vec![filter], ..Selection::default() }
}

/// Each row as its guides, name, and inclusive and exclusive values.
fn rows(profile: &Profile, query: Query) -> Vec<String> {
    let (sources, metric) = (Sources::default().with("/src/app.c", "\n\n\n\nfive\nsix\n", 0), query.metric);
    let view = View::new(Rc::new(Scope::new(profile, &query.selection)), query, &sources);
    let mut tree = Tree::new(view.clone(), view.root());
    let outline = Outline::new(&mut tree, Tree::ROOT, 0, |_| true, |_| false);
    let text = |(index, row): (usize, &Row)| {
        let Cost { inclusive, exclusive } = tree.item(row.id).cost(metric);
        format!("{}{} {inclusive} {exclusive}", outline.guides(index, 0), view.name(tree.item(row.id)))
    };
    outline.rows.iter().enumerate().map(text).collect()
}

fn top_down(paths: &[(&str, u64)], selection: Selection) -> Vec<String> {
    rows(&profile(paths), query(ViewKind::TopDown, selection))
}

#[test]
fn only_a_choice_of_callees_indents() {
    let paths = [("start/main/light/work", 3), ("start/main/heavy/work", 6), ("start/main", 1)];
    let expected = ["start 10 0", "main 10 1", "├─heavy 6 0", "│ work 6 6", "└─light 3 0", "  work 3 3"];
    assert_eq!(top_down(&paths, Selection::default()), expected);
}

#[test]
fn calls_from_different_lines_are_apart_unless_merged() {
    let profile = profile(&[("main:3/f", 2), ("main:4/f", 1)]);
    let apart = query(ViewKind::TopDown, Selection::default());
    assert_eq!(rows(&profile, apart.clone()), ["main 3 0", "├─f 2 2", "└─f 1 1"]);
    assert_eq!(rows(&profile, Query { call_sites: false, ..apart }), ["main 3 0", "f 3 3"]);
}

#[test]
fn a_part_of_a_function_is_not_a_recursive_call() {
    assert_eq!(
        top_down(&[("main/parse/~parse", 2), ("main/~parse", 1)], Selection::default()),
        ["main 3 0", "parse 3 3"]
    );
}

#[test]
fn static_functions_of_one_name_stay_apart_and_are_labelled_only_where_they_meet() {
    let expected = ["main 3 0", "├─init [a.c] 2 2", "└─init [b.c] 1 0", "  init 1 1"];
    assert_eq!(
        top_down(&[("main/init@a.c", 2), ("main/init@b.c/init@a.c", 1)], Selection::default()),
        expected
    );
}

#[test]
fn a_path_with_every_frame_hidden_keeps_its_cost() {
    assert_eq!(
        top_down(&[("a/b", 2), ("a", 1)], filtered(Filter::Hide("a".parse().unwrap()))),
        ["├─b 2 2", "└─<hidden> 1 1"]
    );
}

#[test]
fn recursion_counts_once_among_callers_and_lines_too() {
    let profile = profile(&[("main:1/f:5/f:5/f:6", 4), ("main:1/f:6", 1)]);
    let of = |view| rows(&profile, query(view, Selection::default()));
    assert_eq!(of(ViewKind::BottomUp)[..3], ["f 5 5", "├─f 4 4", "│ ├─f 4 4"]);
    assert_eq!(of(ViewKind::Source)[..3], ["f 5 5", "├─app.c:5  five 4 0", "└─app.c:6  six 5 5"]);
    assert_eq!(of(ViewKind::Modules)[..2], ["app 5 5", "└─/src/app.c 5 5"]);
}

#[test]
fn by_thread_every_view_starts_with_the_thread() {
    let profile = threaded(&[("a", 0, &[("main/f", 2)]), ("b", 0, &[("main/f", 1)])]);
    let flat = query(ViewKind::Flat, Selection { by: Some(Grouping::Thread), ..Selection::default() });
    assert_eq!(export(&profile, flat, Format::Folded), "a (100);f 2\nb (101);f 1\n");
}

#[test]
fn threads_that_do_not_overlap_share_a_lane() {
    let profile = threaded(&[("a", 0, &[("f", 10)]), ("b", 5, &[("g", 20)]), ("c", 15, &[("h/i", 5)])]);
    let scope = Scope::new(&profile, &Selection::default());
    let timeline = Timeline::new(&scope);
    let shown = |from: u64, depth| match timeline.cell(&scope, 0, from * MS..(from + 2) * MS, depth) {
        Cell::Running(_, frame) => scope.name(scope.label_of(frame)).into_owned(),
        cell => format!("{cell:?}"),
    };
    assert_eq!(timeline.lanes.len(), 2);
    assert_eq!([shown(2, 1), shown(11, 1), shown(16, 1), shown(16, 9)], ["f", "NoThread", "h", "i"]);
}

#[test]
fn unsampled_time_is_placed_where_the_counter_ran_ahead() {
    let mut profile = profile(&[("f", 100)]);
    let node = profile.cct.root(Site::Special(Special::KernelNotSampled));
    let function = profile.symbols.functions().next().unwrap().0;
    profile.symbols.set_frames(
        profile.cct.node(node).site,
        [crate::symbols::Frame { function, location: None, link: crate::symbols::Link::Called }],
    );
    profile.bundles[0].unsampled.push((node, MetricId::at(0), 100 * MS));
    (profile.bundles[0].thread.life, profile.runs[0].unsampled) =
        (0..200 * MS, vec![(100 * MS, 0), (200 * MS, 100 * MS)]);
    let total = |from, to| {
        Scope::new(&profile, &filtered(Filter::Time(from * MS..to * MS))).total(MetricId::at(0)) / MS
    };
    assert_eq!([total(0, 100), total(100, 150), total(0, 900)], [100, 50, 200]);
}

#[test]
fn a_property_is_neither_summed_nor_included_in_callers() {
    let mut profile = threaded(&[("a", 0, &[("main/grid", 1)]), ("b", 0, &[("main/grid", 1)])]);
    profile.metrics.push(Metric { kind: Kind::Property, ..Metric::cost("size", Unit::Bytes) });
    let (grid, size) = (profile.cct.nodes().next_back().unwrap().0, MetricId::at(2));
    for bundle in &mut profile.bundles {
        bundle.metrics.set(grid, size, 100);
        bundle.metrics.set(grid, size, 4096);
    }
    assert_eq!(rows(&profile, Query { metric: size, ..Query::default() }), ["main 0 0", "grid 4096 4096"]);
}

/// A selection done the slow way, one sample at a time: the paths, and how many samples each has.
fn select(threads: &[Vec<(String, u64)>], selection: &Selection) -> BTreeMap<Vec<String>, u64> {
    let mut selected = BTreeMap::new();
    for (index, paths) in threads.iter().enumerate() {
        for (path, time) in
            paths.iter().flat_map(|(path, count)| std::iter::repeat_n(path, *count as usize)).zip(0..)
        {
            let has = |pattern: &Pattern| {
                path.split('/').any(|frame| pattern.matches(frame.trim_start_matches('+')))
            };
            let passes = selection.filters.iter().all(|filter| match filter {
                Filter::Focus(pattern) => has(pattern),
                Filter::Ignore(pattern) => !has(pattern),
                Filter::Thread(pattern) => pattern.matches(&format!("t{index}")),
                Filter::Time(range) => range.contains(&(time * MS)),
                _ => true,
            });
            let mut frames: Vec<_> =
                selection.by.map(|_| format!("t{index} ({})", 100 + index)).into_iter().collect();
            for name in path
                .split('/')
                .filter(|frame| !(selection.no_inline && frame.starts_with('+')))
                .map(|frame| frame.trim_start_matches('+'))
            {
                if !selection
                    .filters
                    .iter()
                    .any(|filter| matches!(filter, Filter::Hide(pattern) if pattern.matches(name)))
                {
                    frames.truncate(
                        frames
                            .iter()
                            .position(|frame| frame == name && selection.collapse_recursion)
                            .unwrap_or(frames.len()),
                    );
                    frames.push(name.to_owned());
                }
            }
            if passes {
                *selected
                    .entry(if frames.is_empty() { vec!["<hidden>".to_owned()] } else { frames })
                    .or_default() += 1;
            }
        }
    }
    selected
}

fn selections() -> impl Strategy<Value = Selection> {
    let pattern = || "[a-d]".prop_map(|name| name.parse::<Pattern>().unwrap());
    let filter = prop_oneof![
        pattern().prop_map(Filter::Focus),
        pattern().prop_map(Filter::Ignore),
        pattern().prop_map(Filter::Hide),
        Just(Filter::Thread("t[02]".parse().unwrap())),
        (0..10u64, 1..20u64).prop_map(|(start, length)| Filter::Time(start * MS..(start + length) * MS)),
    ];
    (vec(filter, 0..3), any::<[bool; 3]>()).prop_map(|(filters, [by, no_inline, collapse_recursion])| {
        Selection {
            filters,
            by: by.then_some(Grouping::Thread),
            no_inline,
            collapse_recursion,
            ..Selection::default()
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn all_views_agree_with_a_count_of_the_samples(threads in vec(vec(("[a-d](/[+]?[a-d]){0,6}", 1..5u64), 0..8), 1..4), selection in selections()) {
        let paths: Vec<Vec<_>> = threads.iter().map(|paths| paths.iter().map(|(path, count)| (path.as_str(), *count)).collect()).collect();
        let profile = threaded(&["t0", "t1", "t2"].into_iter().zip(&paths).map(|(name, paths)| (name, 0, &paths[..])).collect::<Vec<_>>());
        let expected = select(&threads, &selection);
        let folded = |view| {
            let line = |line: &str| line.rsplit_once(' ').map(|(path, weight)| (path.split(';').map(str::to_owned).collect(), weight.parse().unwrap()));
            export(&profile, query(view, selection.clone()), Format::Folded).lines().filter_map(line).collect::<Vec<(Vec<_>, u64)>>()
        };
        for &view in ViewKind::value_variants() {
            prop_assert_eq!(folded(view).iter().map(|(_, weight)| weight).sum::<u64>(), expected.values().sum::<u64>(), "{:?}", view);
        }
        prop_assert_eq!(&BTreeMap::from_iter(folded(ViewKind::TopDown)), &expected);
        let reversed = folded(ViewKind::BottomUp).into_iter().map(|(mut path, weight)| {
            path[usize::from(selection.by.is_some())..].reverse();
            (path, weight)
        });
        prop_assert_eq!(&BTreeMap::from_iter(reversed), &expected);
        let merged = Selection { by: None, ..selection };
        let expected = select(&threads, &merged);
        for row in rows(&profile, query(ViewKind::Flat, merged)) {
            let name = row.rsplitn(3, ' ').last().unwrap().to_owned();
            let count = |has: &dyn Fn(&Vec<String>) -> bool| expected.iter().filter(|(path, _)| has(path)).map(|(_, count)| count).sum::<u64>();
            prop_assert_eq!(&row, &format!("{name} {} {}", count(&|path| path.contains(&name)), count(&|path| path.last() == Some(&name))));
        }
    }
}
