//! Comparisons, the ranks of a job, and packed profiles.

use serde_json::Value;

use crate::support::{Lab, assert_near, text};

/// A column of a function's row in the flat view.
fn cell(lab: &Lab, options: &str, name: &str, column: &str) -> f64 {
    let table: Value =
        serde_json::from_str(&lab.run(&format!("analyze --view flat --json {options}"))).unwrap();
    let rows: Vec<_> = table["rows"].as_array().unwrap().iter().filter(|row| row["name"] == name).collect();
    assert_eq!(rows.len(), 1, "{name}: {table}");
    rows[0][format!("cpu-time.inclusive.{column}")].as_f64().unwrap()
}

#[test]
fn a_rebuild_under_another_name_is_compared_function_by_function() {
    let lab = lab!();
    lab.build_with("cc", "stages.c", "-DLEGACY -o old");
    lab.run("mkdir moved; cp spend.h moved; (echo; cat stages.c) >moved/stages.c; cd moved; cc -O1 -g stages.c -o ../new");
    lab.run("rec -o old.trace -- ./old 100 100; rec -- ./new 600 100");
    for (name, delta) in [("solve", 500.0), ("output", 0.0), ("convert", -100.0)] {
        assert_near(cell(&lab, "--base old.trace", name, "delta") / 1e6, delta, 60.0);
    }
    assert!(!lab.run("analyze --base old.trace --folded --by thread").contains("old;"));
    assert!(lab.run("analyze --base old.trace --flamegraph").contains("<title>convert ("));
    let said = lab.fails(
        3,
        "analyze --base old.trace --fail-above 20% | head -1; analyze --base old.trace --fail-above 20",
    );
    assert!(said.contains("has grown by over 20%") && said.contains("  solve: "), "{said}");
    lab.run("analyze --base old.trace --fail-above 20 --focus output; analyze --base out.trace old.trace --fail-above 0");
}

#[test]
fn a_check_for_regressions_that_could_not_fail_is_an_error() {
    let lab = lab!();
    lab.build("stages.c");
    lab.run("rec -o base.trace -- ./app 50 0; rec -- ./app 50 0; head -c -20 out.trace >cut.trace");
    lab.run("rec -o failed.trace -- ./app || true");
    for (options, cause) in [
        ("cut.trace", "incomplete"),
        ("failed.trace", "status 2"),
        ("--focus renamed", "filters"),
        ("out.trace out.trace", "2 runs"),
    ] {
        let said = lab.fails(1, &format!("analyze --base base.trace --fail-above 5 {options}"));
        assert!(
            said.lines().last().is_some_and(|last| last.contains("no verdict") && last.contains(cause)),
            "{said}"
        );
    }
}

#[test]
fn a_run_does_not_differ_from_its_own_pprof_file() {
    let lab = lab!();
    lab.run("rec -- dd if=/dev/zero of=/dev/null bs=1M count=2000; analyze --pprof -o own.pb.gz");
    let table: Value = serde_json::from_str(&lab.run("analyze --base own.pb.gz --view flat --json")).unwrap();
    let mut rows = table["rows"].as_array().unwrap().iter();
    assert!(rows.len() > 0 && rows.all(|row| row["cpu-time.exclusive.significant"] == false), "{table}");
}

#[test]
fn a_launchers_ranks_write_a_trace_each_and_open_as_one_job() {
    let lab = lab!();
    needs!("mpirun.openmpi");
    lab.build("stages.c");
    let launch = "mpirun.openmpi --allow-run-as-root --oversubscribe";
    lab.run(&format!("{launch} -n 3 rec -- sh -c 'exec ./app $((100 + 100 * OMPI_COMM_WORLD_RANK)) 50'"));
    for (column, time) in [("min", 100.0), ("mean", 200.0), ("max", 300.0), ("imbalance", 100.0)] {
        assert_near(cell(&lab, "--stats rank", "solve", column) / 1e6, time, 40.0);
    }
    lab.folded("--by rank .").assert_ms("^;rank 1;.*;solve;", 200.0);
    lab.run(&format!(
        "mkdir same; {launch} -n 2 rec -o same/app.trace -- true; ls same/app.0.trace same/app.1.trace"
    ));
    lab.run(&format!("{launch} -n 2 rec -- true"));
    assert!(lab.fails(1, "analyze .").contains("out.2.trace is of a job of 3 ranks"));
}

#[test]
fn ranks_that_share_little_locked_memory_all_record() {
    let lab = lab!();
    // The allowance is the user's, so this takes one whom no other test has.
    let alone = "ulimit -l 0; setpriv --reuid 54321 --regid 54321 --clear-groups";
    skip_unless!(
        lab.can(&format!("{alone} rec --sampler perf -o /dev/null -- true")),
        "it needs root and setpriv"
    );
    lab.build("stages.c");
    let wait_for_all = "touch began.$PMI_RANK; while [ ! -e go ]; do sleep 0.05; done; exec ./app 60 0";
    let rank =
        format!("{alone} env PMI_RANK=$rank MPI_LOCALNRANKS=4 rec --sampler perf -- sh -c '{wait_for_all}'");
    lab.run(&format!(
        "for rank in 0 1 2 3; do ({rank} || touch began.$rank) & done
         for rank in 0 1 2 3; do while [ ! -e began.$rank ]; do sleep 0.05; done; done; touch go; wait"
    ));
    assert_eq!(lab.summary()["runs"].as_array().unwrap().len(), 4);
    assert!(cell(&lab, "--stats rank", "solve", "min") > 0.0);
}

#[test]
fn a_pack_shows_all_that_its_trace_does_once_the_binaries_are_gone() {
    let lab = lab!();
    lab.build("loops.c");
    lab.run("rec -e wall-time -e page-faults -e threads -e heap -- ./app; analyze --pack -o app.profile");
    let outputs = [
        "--folded --loops --lines",
        "--csv --by thread --time 0.1s..0.3s",
        "--csv --view timeline",
        "--csv --view data",
        "--csv --view modules --creation-context --no-inline",
    ];
    let show = |input: &str| outputs.map(|options| lab.run(&format!("analyze {options} {input}")));
    let before = show("out.trace");
    assert!(before[0].contains(";loop at loops.c:"));
    lab.run("rm -r app cache out.trace");
    assert_eq!(show("- <app.profile"), before);
    assert!(!lab.warnings("app.profile").contains("missing"));
    assert!(lab.fails(1, "head -c -9 app.profile | analyze -").contains("cut off"));
}

#[test]
fn a_reduction_in_steps_gives_the_bytes_of_packing_all_traces_at_once() {
    let lab = lab!();
    lab.build("stages.c");
    lab.run("for rank in 0 1 2 3; do SLURM_PROCID=$rank rec -- ./app $((rank * 20)) 20; done");
    // The recipe of docs/clusters.md.
    lab.run(
        "for rank in 0 1 2 3; do analyze --pack -o rank.$rank.profile out.$rank.trace; done
         ls -v rank.*.profile | xargs -n 2 -P 2 sh -c 'analyze --pack -o \"part.$1\" \"$@\"' sh
         analyze --pack -o job.profile part.*
         analyze --pack -o direct.profile out.*.trace
         analyze --pack -o mixed.profile out.3.trace part.rank.0.profile out.2.trace
         cmp job.profile direct.profile; cmp mixed.profile direct.profile",
    );
    let folder = lab.try_run("analyze --folded .");
    assert_eq!(text(&folder.stdout), lab.run("analyze --folded job.profile"));
    assert!(text(&folder.stderr).contains("only one kind of file"));
}
