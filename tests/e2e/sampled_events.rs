//! Events other than time, each with a metric of its own.

use crate::support::{Folded, Lab, assert_near};

fn count(profile: &Folded, pattern: &str) -> f64 {
    profile.weight(pattern) as f64
}

fn finds_the_page_faults(event: &str) {
    let mut lab = lab!();
    lab.drop_privileges();
    lab.build("pages.c");
    lab.run(&format!("rec -e {event} -e cpu-time -- ./app"));
    let faults = lab.folded("");
    let slack = 500.0 + count(&faults, "<lost samples>");
    assert_near(count(&faults, "^;_start;.*;main;many;touch;"), 12_000.0, slack);
    assert_near(count(&faults, "^;_start;.*;main;few;touch;"), 4000.0, slack);
    assert_near(count(&faults, ""), 16_100.0, 200.0);
    assert!(lab.folded("--metric cpu-time").ms(";main;many;touch;") > 0.0);
}

cases! { finds_the_page_faults:
    page_faults_by_period("page-faults@50");
    page_faults_by_default("page-faults");
    page_faults_by_rate("page-faults -F 1000");
}

/// Whether `rec` can sample the event, or else says why not before the command starts.
fn offers(lab: &Lab, event: &str) -> bool {
    let output = lab.try_run(&format!("rec -e {event} -- touch ran"));
    assert_eq!(output.status.success(), lab.path("ran").exists());
    output.status.success()
}

#[test]
fn a_tracepoint_has_the_stack_of_each_hit() {
    let lab = lab!();
    skip_unless!(offers(&lab, "syscalls:sys_enter_madvise"), "this user has no tracepoints for system calls");
    lab.build("pages.c");
    lab.run("rec -e syscalls:sys_enter_madvise@1 -- ./app");
    let profile = lab.folded("");
    assert_eq!(
        [";main;many;touch;", ";main;few;touch;"].map(|path| count(&profile, path).round()),
        [1.0, 1.0]
    );
}

#[test]
fn instructions_fall_where_they_are_executed() {
    let lab = lab!();
    skip_unless!(offers(&lab, "PAPI_TOT_INS:u"), "this machine has no PMU");
    lab.build("pages.c");
    lab.run("rec -e PAPI_TOT_INS:u -e cycles:u -- ./app");
    let profile = lab.folded("");
    assert_near(count(&profile, ";main;many;") / count(&profile, ";main;"), 0.75, 0.08);
}
