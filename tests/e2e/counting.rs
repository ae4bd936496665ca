//! `rec --stat`, on programs whose counts are known.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, assert_near, is_root, text};

const PAGES: f64 = 10_000.0;
/// The faults that it takes to start a small program, a thread and a child.
const STARTING: f64 = 400.0;

fn report(lab: &Lab) -> Value {
    serde_json::from_slice(&fs::read(lab.path("counts.json")).unwrap()).unwrap()
}

fn stat(lab: &Lab, wrapper: &str, arguments: &str) -> Value {
    lab.run(&format!("{wrapper} rec --stat --json -o counts.json {arguments}"));
    report(lab)
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn may_see_kernel(lab: &Lab) -> bool {
    let system: Value = serde_json::from_str(&lab.run("rec --system --json")).unwrap();
    system["access"]["kernel"]["available"] == true
}

fn every_fault_is_counted(unprivileged: bool, wrapper: &str) {
    let mut lab = lab!();
    lab.compile("cc", "faults.c", "");
    lab.compile("cc", "no_perf.c", "-o no_perf");
    if unprivileged {
        lab.drop_privileges();
    }
    let report = stat(&lab, wrapper, "-e page-faults -e cs -- ./app 10000");
    assert_near(number(&report["counts"]["page-faults"]), 4.0 * PAGES + STARTING / 2.0, STARTING / 2.0);
    assert!(number(&report["counts"]["cs"]) > 0.0);
    let origin = if wrapper.is_empty() && may_see_kernel(&lab) { "perf" } else { "rusage" };
    assert_eq!(report["events"][0]["origin"], origin);
    let page: f64 = lab.run("getconf PAGESIZE").trim().parse().unwrap();
    assert_near(number(&report["peak_memory"]), PAGES * page, 8e6);
}

cases! { every_fault_is_counted:
    faults_of_threads_children_and_the_kernel_are_counted(false, "");
    an_unprivileged_user_misses_no_fault(true, "");
    faults_are_counted_where_perf_events_are_refused(true, "./no_perf");
}

#[test]
fn a_domain_divides_the_count() {
    let lab = lab!();
    skip_unless!(may_see_kernel(&lab), "this user may not count in the kernel");
    lab.compile("cc", "faults.c", "");
    let counts = &stat(&lab, "", "-e faults -e faults:u -e faults:k -- ./app 10000")["counts"];
    assert_near(number(&counts["faults:k"]), PAGES, STARTING);
    assert_eq!(number(&counts["faults:u"]) + number(&counts["faults:k"]), number(&counts["faults"]));
}

#[test]
fn times_cover_threads_and_children_with_or_without_perf_events() {
    let lab = lab!();
    lab.build("tasks.c");
    lab.compile("cc", "no_perf.c", "-o no_perf");
    for wrapper in ["", "./no_perf"] {
        let report = stat(&lab, wrapper, "-- ./app");
        let [wall, cpu, user, system] =
            ["wall", "cpu", "user", "system"].map(|key| number(&report[format!("{key}_time")]));
        // A perf clock also runs while a hypervisor has the CPU, but no longer than two tasks lasted.
        assert!(cpu >= 595e6 && cpu <= 2.0 * wall && wall >= 400e6, "{report:#}");
        assert!(user + system == cpu && user > system, "{report:#}");
        assert_eq!(number(&report["counts"]["cpu-time"]), cpu);
        assert_near(number(&report["events"][0]["ratio"]["value"]), cpu / wall, 1e-9);
    }
}

#[test]
fn counts_agree_with_perf_stat_around_the_same_run() {
    let lab = lab!();
    needs!("perf");
    skip_unless!(may_see_kernel(&lab), "this user may not count in the kernel");
    skip_unless!(lab.can("perf stat -e page-faults true"), "perf does not run on this kernel");
    lab.compile("cc", "faults.c", "");
    lab.build_with("cc", "bakery.c", "-o bakery");
    // perf would take a bare `rec` for its own `stat record`.
    let perf = "perf stat -x, -o perf.csv -e page-faults -e task-clock env";
    let ours = &stat(&lab, perf, "-- sh -c './app 25000; ./bakery; ./bakery'")["counts"];
    let csv = fs::read_to_string(lab.path("perf.csv")).unwrap();
    let theirs = |event: &str| -> f64 {
        let line = csv.lines().find(|line| line.contains(event)).unwrap();
        line.split(',').next().unwrap().parse::<f64>().unwrap()
            * if line.contains("msec") { 1e6 } else { 1.0 }
    };
    assert_near(number(&ours["page-faults"]) / theirs("page-faults"), 1.0, 0.01);
    assert_near(number(&ours["cpu-time"]) / theirs("task-clock"), 1.0, 0.01);
}

#[test]
fn a_tracepoint_is_counted_exactly() {
    let lab = lab!();
    let tracefs = "unshare -m sh -c 'mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; \"$@\"' -";
    let exists = format!("{tracefs} test -e /sys/kernel/tracing/events/syscalls/sys_enter_write");
    skip_unless!(
        is_root() && lab.can(&exists),
        "it needs root, a mount namespace and tracepoints of system calls"
    );
    lab.compile("cc", "faults.c", "");
    let report = stat(&lab, tracefs, "-e syscalls:sys_enter_write -- ./app 1");
    assert_eq!(report["counts"], json!({"syscalls:sys_enter_write": "done\n".len()}));
    let said = lab.fails(125, &format!("{tracefs} rec --stat -e sched:sched_switch:u -- true"));
    assert!(said.contains("only in the kernel"), "{said}");
}

#[test]
fn instructions_are_counted_under_either_name() {
    let lab = lab!();
    skip_unless!(lab.can("rec --stat -e instructions -e cycles -- true"), "this machine has no PMU");
    lab.build("bakery.c");
    let report = stat(&lab, "", "-e instructions -e PAPI_TOT_INS -e cycles -- ./app");
    assert!(number(&report["counts"]["instructions"]) > 1e8);
    assert_near(
        number(&report["counts"]["PAPI_TOT_INS"]) / number(&report["counts"]["instructions"]),
        1.0,
        0.1,
    );
    assert_eq!(report["events"][1]["ratio"]["unit"], "per cycle");
}

#[test]
fn the_command_keeps_its_stdout_and_its_status() {
    let lab = Lab::new();
    let output = lab.try_run("rec --stat -- sh -c 'echo out; echo err >&2; exit 7' 2>log");
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(7), "out\n".into()));
    let log = fs::read_to_string(lab.path("log")).unwrap();
    assert!(log.starts_with("err\nrec: counts for sh -c "), "{log}");
    assert!(
        ["(exit status 7)", " page-faults ", " elapsed\n", " peak memory\n"]
            .iter()
            .all(|it| log.contains(it)),
        "{log}"
    );
    assert_eq!(lab.fails(128 + 9, "rec --stat --json -o counts.json -- sh -c 'kill -9 $$'"), "");
    assert_eq!(report(&lab)["exit_status"], 128 + 9);
    lab.fails(127, "rec --stat -o counts.json -- ./absent");
    assert_eq!(report(&lab)["exit_status"], 128 + 9);
    assert!(!lab.path("out.trace").exists());
}

#[test]
fn what_cannot_be_counted_is_refused_before_the_command_starts() {
    let mut lab = lab!();
    lab.compile("cc", "no_perf.c", "-o no_perf");
    lab.drop_privileges();
    let mut cases = vec![
        ("rec --stat -e page-fault", "did you mean page-faults?"),
        ("rec --stat -e page-faults@64", "@PERIOD"),
        ("rec --stat -e PAPI_FP_OPS", "no generic event"),
        ("rec --stat -e cpu-migrations:u", "only in the kernel"),
        ("rec --stat -o absent/counts", "choose another place"),
        ("rec --stat -F 100", "cannot be used with"),
        ("./no_perf rec --stat -e page-faults:u", "seccomp"),
    ];
    if !may_see_kernel(&lab) {
        cases.push(("rec --stat -e cpu-migrations", "perf_event_paranoid"));
    }
    for (command, words) in cases {
        let said = lab.fails(125, &format!("{command} -- touch ran"));
        assert!(said.contains(words) && !lab.path("ran").exists(), "{command}: {said}");
    }
}
