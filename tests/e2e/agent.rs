//! The agent samples where perf events are refused, and the program does not notice.

use crate::support::{Folded, Lab, eventually, is_root, signal, text};

fn profile(lab: &Lab, command: &str) -> Folded {
    lab.run(&format!("rec --sampler agent -- {command}"));
    lab.folded("")
}

/// Each thread's time after its last tick is too short to sample, and its first tick bears what came before.
#[track_caller]
fn assert_work(profile: &Folded, expected: f64) {
    let (sampled, left) = (profile.ms(";work;"), profile.ms("<too short to sample>|<lost samples>"));
    assert!(
        sampled <= expected * 1.1 + 20.0 && sampled + left >= expected * 0.9 - 20.0 && sampled > 0.0,
        "{profile:#?}"
    );
    profile.assert_path("work", "^;(_start|(__)?clone3?|thread_start|__start_context|libc.so.6\\+0x\\w+);");
    profile.assert_never("callgrove");
}

#[test]
fn a_refusal_of_perf_events_takes_one_line_and_the_profile_is_the_same() {
    let mut lab = plain_lab!();
    lab.drop_privileges();
    lab.compile("cc", "no_perf.c", "-o no_perf");
    lab.build("bakery.c");
    let said = text(&lab.try_run("./no_perf rec -- ./app").stderr);
    assert!(
        matches!(said.lines().collect::<Vec<_>>()[..], [first, _, _] if first.contains("agent") && first.contains("perf")),
        "{said}"
    );
    lab.folded("").assert_bakery();
    assert_eq!(lab.summary()["sampler"], "agent");
    for options in ["--sampler perf", "-e page-faults", "-p $$"] {
        assert!(lab.fails(125, &format!("./no_perf rec {options} -- touch ran")).contains("perf"));
    }
    assert!(!lab.path("ran").exists());
}

fn survives(way: &str) {
    let lab = plain_lab!();
    lab.compile("cc", "awkward.c", "-Wl,-z,now");
    let profile = profile(&lab, &format!("./app {way}"));
    assert_work(&profile, 200.0);
    assert!(profile.ms(";syscall;") < 20.0, "{profile:#?}");
}

cases! { survives:
    a_program_that_blocks_signals("blocks_signals");
    one_that_blocks_them_by_a_system_call("blocks_signals_unseen");
    one_that_handles_every_signal("handles_signals");
    one_that_works_in_a_handler("works_in_a_handler");
    one_that_waits_for_the_agents_signal("waits_for_the_agents_signal");
    a_small_stack_that_is_full("fills_a_small_stack");
    a_tiny_signal_stack("has_a_tiny_signal_stack");
    a_program_that_closes_every_descriptor("closes_descriptors");
    every_way_to_start_a_program("starts_programs");
    every_way_to_end_a_thread("ends_threads");
    a_child_that_is_killed("kills_a_child");
    a_coroutine("switches_stacks");
    one_on_a_part_of_the_threads_stack("carves_a_guard_from_its_stack");
    a_jump_out_of_a_handler_of_the_agents_signal("jumps_out_of_its_handler");
    a_sandbox_that_kills("forbids_system_calls");
}

/// The program checks its calls. How many ticks its short bursts meet is up to the scheduler.
#[test]
fn system_calls_that_a_signal_would_end_are_undisturbed() {
    let lab = plain_lab!();
    lab.compile("cc", "awkward.c", "");
    let profile = profile(&lab, "./app polls_between_ticks");
    assert!(profile.ms(";") >= 190.0, "{profile:#?}");
}

#[test]
fn a_thread_that_dodges_ticks_on_a_busy_cpu_keeps_its_total() {
    let lab = plain_lab!();
    lab.compile("cc", "awkward.c", "");
    let cpu = lab.run("awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status");
    let pin = format!("taskset -c {}", cpu.trim());
    lab.run(&format!("{pin} ./app plain & rec --sampler agent -- {pin} ./app reads_its_clock; wait"));
    let profile = lab.folded("");
    assert!(profile.ms(";work;|^;<") >= 190.0, "{profile:#?}");
}

#[test]
fn exceptions_and_dlopen_in_two_threads() {
    let lab = plain_lab!();
    needs!("c++");
    lab.compile("cc", "plugin.c", "-shared -fPIC -o plugin.so");
    lab.compile("c++", "throws.cpp", "-ldl");
    let profile = profile(&lab, "./app");
    assert!(
        profile.ms(";work;") + profile.ms("^;<") >= 170.0 && profile.ms(";work;.*;__cxa_throw;") > 0.0,
        "{profile:#?}"
    );
}

#[test]
fn libraries_that_take_turns_at_one_address_keep_their_names() {
    let lab = plain_lab!();
    for name in ["one", "two"] {
        lab.compile("cc", "plugin.c", &format!("-shared -fPIC -Dinside=inside_{name} -o {name}.so"));
    }
    lab.compile("cc", "reload.c", "-ldl");
    let profile = profile(&lab, "./app ./one.so ./two.so ./one.so");
    profile.assert_ms(";main;load_and_run;enter;inside_one;", 160.0);
    profile.assert_ms(";main;load_and_run;enter;inside_two;", 80.0);
}

#[test]
fn a_deep_stack_is_whole_with_no_reads() {
    let lab = plain_lab!();
    lab.compile("cc", "deep.c", "");
    lab.run("rec --sampler agent --no-stack-reads -- ./app tall 200");
    lab.folded("").assert_path("work", "^;_start;.*;main;tall;(descend;){200}work;");
}

fn enters(compiler: &str, flags: &str) {
    let lab = plain_lab!();
    needs!(compiler);
    skip_unless!(
        lab.can(&format!("echo 'int main() {{}}' | {compiler} {flags} -xc - && ./a.out")),
        "{compiler} {flags} does not work here"
    );
    lab.build_with(compiler, "bakery.c", &format!("{flags} -o app"));
    profile(&lab, "./app").assert_ms(";main;knead;mix;", 500.0);
    lab.run("rec -e heap@1 -e io -e threads -- ./app");
}

#[test]
fn a_sanitizer_does_not_see_the_stack_being_copied() {
    let lab = plain_lab!();
    skip_unless!(
        lab.can("echo 'int main() {}' | cc -fsanitize=address -xc - && ./a.out"),
        "AddressSanitizer does not work here"
    );
    lab.build_with("cc", "obey.c", "-fsanitize=address -o app");
    lab.fails(3, "echo 100 | rec --sampler agent -- ./app");
}

#[test]
fn go_with_cgo_is_still_preempted() {
    let lab = plain_lab!();
    needs!("go");
    lab.add("preempted.go");
    lab.run(concat!(
        "GOCACHE='",
        env!("CARGO_TARGET_TMPDIR"),
        "/go' CGO_ENABLED=1 go build -o app preempted.go"
    ));
    assert!(profile(&lab, "timeout -s KILL 50 ./app").ms(";main.spin;") > 0.0);
}

cases! { enters:
    a_program_with_another_c_library("musl-gcc", "");
    a_program_with_address_sanitizer("cc", "-fsanitize=address");
    a_program_with_thread_sanitizer("cc", "-fsanitize=thread");
    a_program_that_has_its_own_profiler("cc", "-fno-omit-frame-pointer -pg");
}

#[test]
fn a_static_program_runs_unharmed_and_the_reason_is_given() {
    let lab = plain_lab!();
    lab.build_with("cc", "obey.c", "-static -o app");
    for command in ["./app", "sh -c './app; exit $?'"] {
        let output = lab.try_run(&format!("echo 20 | rec --sampler agent -- {command}"));
        assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(3), "20\n"));
        assert!(text(&output.stderr).contains("linked statically; link it dynamically"), "{output:?}");
        assert!(lab.warnings("").contains("could not record ./app"));
    }
}

#[test]
fn a_setuid_program_runs_unharmed_and_the_reason_is_given() {
    let mut lab = plain_lab!();
    skip_unless!(is_root(), "only root can make a setuid program of another user's");
    lab.build("obey.c");
    lab.run("chmod u+s app");
    lab.drop_privileges();
    let output = lab.try_run("echo 20 | rec --sampler agent -- ./app");
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(3), "20\n"));
    assert!(text(&output.stderr).contains("setuid") && !text(&output.stderr).contains("ld.so"), "{output:?}");
}

#[test]
fn so_does_one_in_namespaces_of_its_own() {
    let lab = plain_lab!();
    skip_unless!(lab.can("unshare -rpf true"), "this user may not make namespaces");
    for options in ["-r", "-rpf"] {
        let output =
            lab.try_run(&format!("rec --sampler agent -- unshare {options} sh -c 'env echo inside'"));
        assert_eq!(text(&output.stdout), "inside\n");
        assert!(
            text(&output.stderr).contains("namespaces of its own") && !text(&output.stderr).contains("ld.so"),
            "{output:?}"
        );
    }
}

fn outlives_the_recorder(setup: &str) {
    let lab = plain_lab!();
    lab.build("obey.c");
    let mut running =
        lab.start(&format!("{setup} exec rec --sampler agent -- sh -c './app; ./app </dev/null; echo $?'"));
    running.spend(100);
    eventually("the samples", || {
        (lab.path("out.trace").exists() && lab.folded("").ms(";as_told;") > 0.0).then_some(())
    });
    signal(running.pid(), libc::SIGKILL);
    eventually("the recorder's end", || running.0.try_wait().unwrap());
    running.spend(100);
    let output = running.finish();
    assert_eq!((text(&output.stdout).as_str(), text(&output.stderr).as_str()), ("3\n", ""));
}

cases! { outlives_the_recorder:
    the_program_outlives_the_recorder("");
    so_it_does_with_no_cache_to_unpack_the_agent_in("XDG_CACHE_HOME=/proc/none");
}

#[test]
fn only_two_variables_and_no_descriptor_are_added() {
    let lab = plain_lab!();
    let same = "ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; env | grep -v -e ^LD_PRELOAD= -e ^CALLGROVE_AGENT= | sort";
    assert_eq!(
        lab.run(&format!("rec --sampler agent -- sh -c \"{same}\"")),
        lab.run(&format!("sh -c \"{same}\""))
    );
    assert!(
        lab.run("LD_PRELOAD=libm.so.6 rec --sampler agent -- printenv LD_PRELOAD")
            .ends_with(".so:libm.so.6\n")
    );
}
