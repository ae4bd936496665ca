//! `rec --list` and `rec --system`.

use std::process::Stdio;

use serde_json::Value;

use crate::support::{Lab, spawn, text};

fn parsed(lab: &Lab, script: &str) -> Value {
    serde_json::from_str(&lab.run(script)).unwrap()
}

#[test]
fn an_event_listed_as_available_can_be_counted_and_any_other_has_a_reason() {
    let mut lab = lab!();
    lab.drop_privileges();
    let listed = parsed(&lab, "rec --list --json");
    let listed = listed.as_array().unwrap();
    assert!(listed.iter().all(|event| event["available"] == event["reason"].is_null()));
    for name in
        ["cpu-time", "page-faults", "cpu-migrations", "cycles", "LLC-loads", "PAPI_L1_DCM", "PAPI_FP_OPS"]
    {
        let event = listed.iter().find(|event| event["name"] == name).unwrap();
        let output = lab.try_run(&format!("rec --stat -e {name} -- true"));
        assert_eq!(event["available"], output.status.success(), "{event}");
        assert!(text(&output.stderr).contains(event["reason"].as_str().unwrap_or(name)), "{event}");
    }
}

#[test]
fn a_pattern_narrows_the_list() {
    let lab = lab!();
    let listed = parsed(&lab, "rec --list papi_l1_dc --json");
    let names: Vec<_> =
        listed.as_array().unwrap().iter().map(|event| event["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["M", "H", "A", "R", "W"].map(|last| format!("PAPI_L1_DC{last}")));
    let shown = lab.run("rec --list major-faults");
    assert!(shown.starts_with("software\n  major-faults ") && shown.lines().count() == 2, "{shown}");
    let output = lab.try_run("rec --list zqxw");
    assert!(output.stdout.is_empty() && text(&output.stderr).contains("no event matches"));
}

#[test]
fn a_closed_pipe_ends_an_answer_quietly_and_a_full_disk_does_not() {
    let lab = Lab::new();
    for question in ["--list", "--system --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = spawn(lab.shell(&format!("rec {question}")).stdout(writer).stderr(Stdio::piped()));
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
        assert!(lab.fails(125, &format!("rec {question} >/dev/full")).contains("cannot write"));
    }
}

#[test]
fn the_system_is_as_other_tools_see_it_and_each_trace_holds_it() {
    let lab = lab!();
    let system = parsed(&lab, "rec --system --json");
    assert_eq!(system["cpu"]["threads"], parsed(&lab, "getconf _NPROCESSORS_ONLN"));
    assert_eq!(system["memory"]["page_size"], parsed(&lab, "getconf PAGESIZE"));
    assert_eq!(
        system["access"]["perf_event_paranoid"],
        parsed(&lab, "cat /proc/sys/kernel/perf_event_paranoid")
    );
    if lab.can("lscpu") {
        assert_eq!(
            system["cpu"]["cores"],
            parsed(&lab, "lscpu -p=socket,core | grep -v '#' | sort -u | wc -l")
        );
    }
    lab.run("rec -- true");
    let recorded = &lab.summary()["system"];
    for key in ["/cpu", "/caches", "/clocks", "/pmus", "/access"] {
        assert_eq!(recorded.pointer(key).unwrap(), system.pointer(key).unwrap());
    }
    let first = lab.run("rec --system").lines().next().unwrap().to_owned();
    assert!(first.contains(system["cpu"]["model"].as_str().unwrap()));
    assert!(lab.run("analyze --summary").contains(&first));
}

#[test]
fn a_machine_that_refuses_perf_events_says_why() {
    let lab = lab!();
    lab.compile("cc", "no_perf.c", "-o no_perf");
    let user = &parsed(&lab, "./no_perf rec --system --json")["access"]["user"];
    assert!(
        user["available"] == false && user["reason"].as_str().unwrap().contains("not permitted"),
        "{user}"
    );
    assert!(lab.run("./no_perf rec --system").contains("not permitted"));
    assert_eq!(parsed(&lab, "./no_perf rec --list minor-faults --json")[0]["reason"], user["reason"]);
}
