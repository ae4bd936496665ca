//! Views and filters on real recordings.

use crate::support::assert_near;

#[test]
fn loops_nest_with_inlined_frames_and_lines_end_the_paths() {
    let lab = lab!();
    lab.build("loops.c");
    lab.run("rec -- ./app");
    let loops = lab.folded("--loops --lines");
    loops.assert_ms(
        r";main;loop at loops\.c:17;table;loop at loops\.c:12;row;loop at loops\.c:8;loops\.c:8;$",
        300.0,
    );
    loops.assert_ms(r";line;loop at loops\.c:14;", 100.0);
    lab.folded("--loops --no-inline").assert_ms(r";table;loop at loops\.c:12;loop at loops\.c:8;$", 300.0);
}

#[test]
fn a_call_that_never_returns_closes_no_loop() {
    let lab = lab!();
    lab.build("bakery.c");
    lab.run("rec -- ./app");
    // glibc's start-up has a block after its call of the function that calls `main`, which jumps back before that.
    lab.folded("--loops").assert_never(";loop at .*;main;");
}

#[test]
fn every_view_has_the_same_total_in_every_output() {
    let lab = lab!();
    lab.build("tasks.c");
    let total = lab.profile("./app").ms("");
    for view in ["top-down", "bottom-up", "flat", "modules", "source", "assembly", "threads", "timeline"] {
        assert_near(lab.folded(&format!("--view {view}")).ms(""), total, 0.01);
        let json: serde_json::Value =
            serde_json::from_str(&lab.run(&format!("analyze --view {view} --json"))).unwrap();
        assert_near(json["totals"]["cpu-time"].as_f64().unwrap() / 1e6, total, 0.01);
        let rows = lab.run(&format!("analyze --view {view} --csv")).lines().count() - 1;
        assert_eq!(rows, json["rows"].as_array().unwrap().len());
        for output in ["--text", "--flamegraph"] {
            let expected = if view == "threads" { "helper" } else { "in_thread" };
            assert!(
                lab.run(&format!("analyze --view {view} {output}")).contains(expected),
                "{view} {output}"
            );
        }
    }
}

#[test]
fn threads_processes_and_times_can_be_selected() {
    let lab = lab!();
    lab.build("tasks.c");
    let whole = lab.profile("./app");
    lab.folded("--thread '^helper$'").assert_ms("", 200.0);
    lab.folded("--by thread").assert_ms(r"^;helper \(\d+\);.*;in_thread;", 200.0);
    let by_process = lab.folded("--by process --focus after_exec");
    let child = by_process.0[0].0.split(['(', ')']).nth(1).unwrap();
    lab.folded(&format!("--process {child}")).assert_ms("", 400.0);
    assert_near(
        lab.folded("--time ..0.15s").ms("") + lab.folded("--time 150ms..").ms(""),
        whole.ms(""),
        0.01,
    );
    lab.folded("--time ..0.15s").assert_never("after_exec");
}

#[test]
fn source_is_shown_found_elsewhere_and_flagged_once_it_changes() {
    let lab = lab!();
    lab.build("loops.c");
    lab.run("rec -- ./app");
    let line = "loops.c:8  for (long column = 0;";
    assert!(lab.run("analyze --view source").contains(line));
    assert!(!lab.run("mkdir moved; mv loops.c moved; analyze --view source").contains(line));
    let remapped = r#"analyze --view source --source-map "$(pwd -P)=moved""#;
    assert!(lab.run(remapped).contains(line));
    assert!(
        lab.run(&format!("echo >>moved/loops.c; {remapped}")).contains("loops.c:8 [changed since the build]")
    );
}

#[test]
fn instructions_have_their_costs_and_calls_their_names() {
    let lab = lab!();
    lab.build("loops.c");
    lab.run("rec -- ./app");
    lab.folded("--view assembly").assert_ms("^;row;0x[0-9a-f]+  [a-z]", 300.0);
    assert!(
        lab.run("analyze --view assembly").lines().any(|row| row.contains("0x") && row.ends_with("<table>"))
    );
}

#[test]
fn a_bad_filter_or_formula_is_refused_by_name() {
    let lab = lab!();
    lab.run("rec -- true");
    for (status, options, named) in [
        (2, "--focus '('", "unclosed group"),
        (2, "--time 2s..1s", "after the start"),
        (1, "--derive x=cycles/2", "{cpu-time}"),
        (1, "--derive x=samples --metric x --folded", "does not add up"),
        (1, "--sort size", "cpu-time, samples"),
    ] {
        let said = lab.fails(status, &format!("analyze {options}"));
        assert!(said.contains(named), "{options}: {said}");
    }
}
