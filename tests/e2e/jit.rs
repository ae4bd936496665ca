//! Generated code has the names that its compiler gave it at the time, and its callers.

use crate::support::{Folded, Lab};

/// Records a program that prints the path of its perf map, and analyzes once all that it wrote is gone.
fn profile(lab: &Lab, command: &str) -> Folded {
    lab.run(&format!("map=$(rec -- {command}); rm -f \"$map\" jit-*.dump"));
    lab.folded("")
}

#[cfg(target_arch = "x86_64")]
mod generated {
    use super::profile;

    #[test]
    fn a_jitdump_dates_the_reuse_of_an_address_exactly() {
        let lab = lab!();
        lab.compile("cc", "generate.c", "");
        let profile = profile(&lab, "./app dump");
        for name in ["first", "second"] {
            profile
                .assert_path(&format!("from_{name}"), &format!("^;_start;.*;main;run;{name};from_{name};"));
            profile.assert_path(name, "^;_start;.*;main;run;");
        }
    }

    #[test]
    fn a_perf_map_names_both_users_of_an_address() {
        let lab = lab!();
        lab.compile("cc", "generate.c", "");
        let profile = profile(&lab, "./app map");
        profile.assert_path("from_(first|second)", "^;_start;.*;main;run;(first|second);from_");
        // A map has no times, so the change is only as exact as the recorder's looks at it.
        for (name, other) in [("first", "second"), ("second", "first")] {
            let [right, wrong] = [name, other].map(|caller| profile.ms(&format!(";{caller};from_{name};")));
            assert!(right > wrong, "{profile:#?}");
        }
    }

    fn has_callers_but_no_name(how: &str) {
        let lab = lab!();
        lab.compile("cc", "generate.c", "");
        let profile = profile(&lab, &format!("./app {how}"));
        profile.assert_path("from_first", r"^;_start;.*;main;run;\[generated code\];from_first;");
        profile.assert_never("foreign");
    }

    cases! { has_callers_but_no_name:
        with_no_map("silent");
        with_an_earlier_processs_map("stale");
        with_a_link_in_place_of_the_map("link");
    }

    #[test]
    fn code_that_keeps_no_frame_pointer_does_not_lose_its_caller() {
        let lab = lab!();
        lab.compile("cc", "generate.c", "-fno-omit-frame-pointer");
        let profile = profile(&lab, "env WITHOUT_RECORD=1 ./app dump");
        profile.assert_true_or_partial("first", ";main;run;first;");
    }
}

fn javascript_is_named(option: &str) {
    needs!("node");
    let lab = lab!();
    lab.add("hot.js");
    let profile =
        profile(&lab, &format!("node {option} --no-turbo-inlining --interpreted-frames-native-stack hot.js"));
    assert!(profile.ms("^;_start;.*;outer [^;]*hot.js[^;]*;inner [^;]*hot.js") > 100.0, "{profile:#?}");
}

cases! { javascript_is_named:
    node_with_a_perf_map("--perf-basic-prof");
    node_with_a_jitdump("--perf-prof");
}

#[test]
fn java_is_named_by_the_map_that_it_writes_as_it_ends() {
    needs!("java", "javac");
    let lab = lab!();
    let options =
        "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer -XX:-Inline";
    skip_unless!(
        lab.can(&format!("java {options} -XX:-DumpPerfMapAtExit -version")),
        "this Java writes no perf map"
    );
    lab.add("Hot.java");
    lab.run("javac Hot.java");
    let profile = profile(&lab, &format!("java {options} -cp . Hot"));
    assert!(profile.ms(r"^;[^<].*;JavaMain;.*;int Hot.inner\(int\);") > 50.0, "{profile:#?}");
}

#[test]
fn python_functions_appear_among_the_interpreters() {
    let lab = lab!();
    let has_trampolines =
        |python: &&str| lab.can(&format!("{python} -c 'import sys; sys.activate_stack_trampoline'"));
    let python = ["python3", "python3.14", "python3.13", "python3.12"].into_iter().find(has_trampolines);
    skip_unless!(python.is_some(), "no Python 3.12 or later is installed");
    lab.add("hot.py");
    let profile = profile(&lab, &format!("{} -X perf hot.py", python.unwrap()));
    profile.assert_path("py::inner:[^;]*", "^;[^<].*;py::<module>:.*;py::outer:.*;py::inner:");
}
