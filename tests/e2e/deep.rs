//! Stacks that are deeper than the kernel's copy are completed from reads, or else stay partial.

use crate::support::{Lab, PARTIAL};

const TALL: &str = "^;_start;.*;main;tall;(descend;){200}work;";

fn partial_by(lab: &Lab, cause: &str) -> u64 {
    lab.summary()["partial_by_cause"][cause].as_u64().unwrap_or(0)
}

fn is_completed(kind: &str, function: &str, path: &str) {
    let lab = lab!();
    lab.compile("cc", "deep.c", "");
    lab.profile_until_complete(&format!("./app {kind}"), function, path);
    assert!(lab.summary()["completed_from_reads"].as_u64() > Some(0));
    assert!(lab.run("analyze --text").contains("[joint]"));
    lab.folded("--no-stack-reads").assert_never(&format!("^;[^<].*;{function};"));
}

cases! { is_completed:
    many_frames("tall", "work", TALL);
    many_frames_that_are_later_overwritten("returns", "work", "^;_start;.*;main;returns;tall;(descend;){200}work;");
    many_frames_in_a_thread("starts_thread", "work", "^;[^<].*;in_thread;tall;(descend;){200}work;");
    a_caller_wider_than_the_copy("wide_caller", "work", "^;_start;.*;main;wide_caller;work;");
    an_innermost_frame_wider_than_the_copy("wide_innermost", "wide_innermost", "^;_start;.*;main;wide_innermost;");
}

fn no_caller_is_invented(kind: &str) {
    let lab = lab!();
    lab.compile("cc", "deep.c", "");
    let profile = lab.profile(&format!("./app {kind} 500"));
    for side in ["left", "right"] {
        profile.assert_true_or_partial(&format!("work_for_{side}"), &format!(";main;{kind};{side};descend;"));
    }
    assert!(partial_by(&lab, "callers_vary") > 0);
}

cases! { no_caller_is_invented:
    callers_that_alternate("alternates");
    a_caller_that_changes_once("changes_once");
}

#[test]
fn a_recording_with_no_reads_has_partial_stacks_and_says_why() {
    let lab = lab!();
    lab.compile("cc", "deep.c", "");
    lab.run("rec --no-stack-reads -- ./app tall 200");
    let profile = lab.folded("");
    assert_eq!(profile.ms(&format!("^{PARTIAL}(descend;)+work;")), profile.ms(";work;"));
    assert!(partial_by(&lab, "too_deep") > 0 && lab.summary()["completed_from_reads"] == 0);
    assert!(lab.warnings("").contains("--no-stack-reads"));
}

#[test]
fn a_process_that_refuses_reads_has_a_cause_of_its_own() {
    let mut lab = lab!();
    lab.drop_privileges();
    skip_unless!(lab.can_record(), "an ordinary user may not open perf events");
    lab.compile("cc", "deep.c", "");
    lab.profile("./app refuses 300").assert_never("^;[^<].*;work;");
    assert!(partial_by(&lab, "read_refused") > 0, "{}", lab.summary());
}
