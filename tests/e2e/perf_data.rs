//! What the real perf records.

use crate::support::Lab;

const RECORD: &str = "HOME=$PWD perf record -q --no-bpf-event --user-callchains -e cpu-clock:u -F 999";

fn lab_with_perf() -> Option<Lab> {
    let lab = Lab::new();
    lab.can(&format!("cc --version; {RECORD} -z --call-graph dwarf -o probe -- true; rm probe"))
        .then_some(lab)
}

#[test]
fn stack_dumps_are_unwound_in_each_form_and_totals_are_perfs() {
    let Some(lab) = lab_with_perf() else { return crate::support::say_skipped("perf cannot record here") };
    lab.build("stages.c");
    let record = format!("{RECORD} -m 512 --call-graph dwarf");
    lab.run(&format!("{record} -o plain -- ./app 150 50; {record} -z -o - -- ./app 150 50 | cat >piped"));
    for input in ["plain", "piped"] {
        let profile = lab.folded(input);
        profile.assert_path("solve", "^;_start;.*;main;solve;");
        let report = lab.run(&format!("perf report --stdio -g none -i {input}"));
        assert!(report.contains(&format!("Event count (approx.): {}\n", profile.weight(""))), "{report}");
    }
}

#[test]
fn a_binary_with_no_build_id_on_record_is_taken_only_unchanged_or_as_a_copy() {
    let Some(lab) = lab_with_perf() else { return crate::support::say_skipped("perf cannot record here") };
    lab.build("stages.c");
    lab.run(&format!("{RECORD} -z --call-graph dwarf -o perf.data -- ./app 100 0; mkdir kept; cp app kept"));
    lab.run("cc -O2 -Dsolve=wrong stages.c -o app; touch -d tomorrow app");
    lab.folded("perf.data").assert_never(";solve;|;wrong;");
    assert!(lab.warnings("perf.data").contains("missing or was rebuilt"));
    assert!(lab.folded("perf.data --symbols kept").weight(";main;solve;") > 0);
    assert!(lab.warnings("perf.data --symbols kept").contains("kept/app is taken for it"));
}
