//! `rec --stat` on running processes, on the whole machine, and for part of a run.

use std::fs;

use serde_json::Value;

use crate::support::{Lab, Running, eventually, signal, text};

/// Has `obey.c` spend 300 ms, and ends when it has. The program's descriptors are the pipes `in` and `out`.
const SPEND: &str = "sh -c 'echo 300 >in; read answer <out'";

fn stat(lab: &Lab, arguments: &str) -> Value {
    serde_json::from_slice(&lab.try_run(&format!("rec --stat --json {arguments}")).stderr).unwrap()
}

fn milliseconds(value: &Value) -> f64 {
    value.as_f64().unwrap() / 1e6
}

/// Returns once `rec` has opened its events and handles signals.
fn start_stat(lab: &Lab, arguments: &str) -> Running {
    let rec = lab.start(&format!("exec rec --stat --json {arguments}"));
    eventually("rec's signalfd", || {
        let mut descriptors = fs::read_dir(format!("/proc/{}/fd", rec.pid())).ok()?.flatten();
        descriptors
            .find(|entry| fs::read_link(entry.path()).is_ok_and(|to| to.ends_with("anon_inode:[signalfd]")))
    });
    rec
}

fn finish(rec: Running) -> Value {
    let output = rec.finish();
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice(&output.stderr).unwrap()
}

#[test]
fn running_processes_are_counted_from_the_moment_of_attaching() {
    let mut lab = lab!();
    lab.build("obey.c");
    lab.drop_privileges();
    lab.run("mkfifo in out");
    let (mut app, mut idle) = (lab.start("exec ./app <>in 1<>out"), lab.start("exec ./app"));
    lab.run(SPEND);
    idle.spend(300);
    let report = stat(&lab, &format!("-p {},{} -- {SPEND}", idle.pid(), app.pid()));
    app.0.kill().unwrap();
    app.finish();
    idle.finish();
    let cpu = milliseconds(&report["counts"]["cpu-time"]);
    assert!(cpu >= 295.0 && cpu <= milliseconds(&report["wall_time"]) + 5.0, "{report:#}");
    assert!(report["exit_status"].is_null() && report["peak_memory"].is_null(), "{report:#}");
}

#[test]
fn counting_ends_with_the_processes_a_signal_or_the_duration() {
    let lab = lab!();
    lab.build("obey.c");
    let mut app = lab.start("exec ./app");
    app.spend(100);
    let attach = format!("-p {}", app.pid());
    for ending in [libc::SIGINT, libc::SIGTERM] {
        let rec = start_stat(&lab, &attach);
        signal(rec.pid(), ending);
        assert!(milliseconds(&finish(rec)["counts"]["cpu-time"]) < 50.0);
    }
    assert!(milliseconds(&stat(&lab, &format!("{attach} -d 150ms"))["wall_time"]) >= 150.0);
    let rec = start_stat(&lab, &attach);
    app.finish();
    assert_eq!(finish(rec)["subject"], attach.replace("-p", "pid"));
    assert!(lab.fails(125, "rec --stat -p 4194305").contains("no process"));
}

#[test]
fn the_whole_machine_is_counted_or_refused_with_the_reason() {
    let mut lab = lab!();
    lab.compile("cc", "faults.c", "");
    let may = |lab: &Lab| lab.run("rec --system").contains("the whole machine: yes");
    skip_unless!(may(&lab), "this user may not watch the whole machine");
    let report = stat(&lab, "-a -e page-faults -e cpu-time -- ./app 10000");
    assert!(report["counts"]["page-faults"].as_u64() >= Some(40_000), "{report:#}");
    assert_eq!(report["events"][1]["origin"], "/proc/stat");
    lab.drop_privileges();
    if !may(&lab) {
        assert!(lab.fails(125, "rec --stat -a -d 1").contains("perf_event_paranoid=0"));
        assert!(lab.fails(125, "rec --stat -p 1 -d 1").contains("as root"));
    }
}

#[test]
fn part_of_a_run_is_never_given_the_whole_runs_rusage() {
    let mut lab = lab!();
    lab.compile("cc", "faults.c", "");
    lab.drop_privileges();
    for window in ["--paused", "-D 1h"] {
        let report = stat(&lab, &format!("{window} -- ./app 1000"));
        assert!(report["counts"]["page-faults"] == 0 && report["cpu_time"] == 0, "{report:#}");
    }
    let report = stat(&lab, "-d 1h -e page-faults -- ./app 1000");
    assert!(report["counts"]["page-faults"].as_u64() >= Some(3000), "{report:#}");
    assert_eq!(report["events"][0]["origin"], "perf");
}
