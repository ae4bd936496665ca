//! Runs that are large in one way: depth, processes, or recorders.

use crate::support::assert_near;

#[test]
fn recursion_100_000_deep_goes_through_every_output() {
    let lab = plain_lab!();
    lab.add("abyss.c");
    lab.run("cc -O2 -fno-optimize-sibling-calls abyss.c -o app; rec --sampler agent -F 20 -- ./app");
    let focus = "--focus bottom --hide 'thread_ms|clock|vdso|recording'";
    let deepest = |query: &str| lab.run(query).lines().map(|line| line.matches("descend").count()).max();
    for query in [
        "--folded",
        "--folded --view bottom-up",
        "--pack | analyze --folded -",
        "--pprof | analyze --folded -",
        "--folded | analyze --folded -",
    ] {
        assert_eq!(deepest(&format!("analyze {focus} {query}")), Some(100_000), "{query}");
    }
    for query in
        ["--text", "--csv", "--json", "--flamegraph", "--view flat", "--firefox | gunzip", "--base out.trace"]
    {
        assert!(lab.run(&format!("analyze {focus} {query}")).contains("descend"), "{query}");
    }
    assert_eq!(deepest("analyze --folded --collapse-recursion"), Some(1));
}

#[test]
fn a_thousand_short_processes_are_all_followed_with_few_descriptors() {
    let mut lab = lab!();
    lab.drop_privileges();
    lab.run("ulimit -n $((128 + 8 * $(nproc --all))); rec -- sh -c 'i=0; while [ $i -lt 1000 ]; do /bin/true; i=$((i + 1)); done'");
    assert!(lab.run("analyze --summary").contains("1001 processes"));
}

#[test]
fn sixteen_recorders_share_one_cache_and_little_locked_memory() {
    let mut lab = lab!();
    lab.build("obey.c");
    lab.drop_privileges();
    lab.run("ulimit -l 64; for i in $(seq 16); do echo 100 | rec -o $i.trace -- ./app & done; wait; rm app");
    for number in 1..=16 {
        let profile = lab.folded(&format!("{number}.trace"));
        assert_near(profile.ms(""), 150.0, 55.0);
        assert!(profile.weight(";as_told;") > 0, "{profile:#?}");
    }
}
