//! Stacks pass through unusual frames, and never skip a caller.

fn reaches_work_by(kind: &str, path: &str) {
    let lab = lab!();
    lab.compile("cc", "frames.c", "-falign-functions=1");
    lab.profile(&format!("./app {kind}")).assert_path("work", path);
}

cases! { reaches_work_by:
    realigned_stacks("realigned", "^;_start;.*;main;realigned;realigned_twice;work;");
    a_signal_frame("same_stack", "^;_start;.*;main;same_stack;interrupted;raise;.*;handler;work;");
    a_call_as_the_last_instruction("ends_with_call", "^;_start;.*;main;ends_with_call;never_returns;work;");
    a_fork_with_no_exec("forks", "^;_start;.*;main;forks;never_returns;work;");
    a_vfork("vforks", "^;_start;.*;main;vforks;work;");
    a_coroutine("switches_context", "^;([^;<]+;)?coroutine;work;");
}

fn a_signal_stack_leads_to_the_interrupted_code(kind: &str, root: &str) {
    let lab = lab!();
    lab.compile("cc", "frames.c", "");
    let path = format!("^;{root};signal_stack;interrupted;raise;.*;handler;work;");
    lab.profile_until_complete(&format!("./app {kind}"), "work", &path);
}

cases! { a_signal_stack_leads_to_the_interrupted_code:
    the_main_threads_signal_stack("signal_stack", "_start;.*;main");
    another_threads_signal_stack("threads_signal_stack", "[^<].*;in_thread");
}

#[test]
fn a_signal_frame_needs_no_tables() {
    needs!("musl-gcc");
    let lab = lab!();
    // musl only declares the functions for contexts.
    lab.compile("musl-gcc", "frames.c", "-static -Wl,--unresolved-symbols=ignore-all");
    let path = "^;_start;(.*;)?main;same_stack;interrupted;raise;.*;handler;work;";
    lab.profile("./app same_stack").assert_path("work", path);
}

#[test]
fn the_vdso_has_its_callers() {
    let lab = lab!();
    lab.compile("cc", "frames.c", "");
    let profile = lab.profile("./app read_clock");
    assert!(lab.run("analyze --addresses").contains("[vdso]"));
    profile.assert_path("[^;]*(vdso|clock_gettime)[^;]*", "^;_start;.*;main;read_clock;");
}

#[cfg(target_arch = "x86_64")]
mod assembly {
    /// The callers keep frame pointers, so going by those alone would give a stack that looks right.
    fn has_its_caller(function: &str) {
        let lab = lab!();
        lab.compile("cc", "assembly.c", "-fno-omit-frame-pointer");
        let profile = lab.profile(&format!("./app {function}"));
        profile.assert_path(function, &format!("^;_start;.*;main;caller;{function};"));
    }

    cases! { has_its_caller:
        a_frame_based_on_another_register("based_on_rbx");
        a_frame_found_by_an_expression("by_expression");
        a_return_address_in_a_register("returns_by_register");
        no_tables_and_a_frame_pointer("bare_with_record");
        no_tables_and_no_frame_pointer("bare_without_record");
        no_tables_and_a_return_by_a_jump("bare_with_jump");
        no_tables_and_no_size("bare_label");
    }
}
