//! The profile is the program's, and its total is the CPU time that was used.

use crate::support::{assert_near, is_root, signal, text};

#[test]
fn an_ordinary_user_gets_the_known_profile() {
    let mut lab = lab!();
    lab.drop_privileges();
    skip_unless!(lab.can_record(), "an ordinary user may not open perf events");
    lab.build("bakery.c");
    let profile = lab.profile("./app");
    profile.assert_bakery();
    profile.assert_ms("", 1000.0);
    lab.folded("--no-inline").assert_never("glaze");
    let summary = lab.summary();
    assert!(
        summary["complete"].as_f64().unwrap() >= 0.99 * summary["samples"].as_f64().unwrap(),
        "{summary}"
    );
}

#[test]
fn threads_forks_and_execs_are_followed() {
    let lab = lab!();
    lab.build("tasks.c");
    let profile = lab.profile("./app");
    for path in ["^;_start;.*;main;after_fork;", "^;_start;.*;main;after_exec;", "^;[^<].*;in_thread;"] {
        profile.assert_ms(path, 200.0);
    }
    let summary = lab.summary();
    assert_eq!((summary["processes"].as_u64(), summary["threads"].as_u64()), (Some(2), Some(3)));
}

#[test]
fn unsampled_kernel_time_has_its_node_and_advice() {
    let lab = lab!();
    lab.build("unseen.c");
    lab.run("rec -e cpu-time:u -- ./app kernel");
    lab.folded("").assert_ms("^;<kernel, not sampled>;", 400.0);
    assert!(text(&lab.try_run("analyze").stderr).contains("perf_event_paranoid"));
}

#[test]
fn root_sees_named_kernel_frames_under_their_callers() {
    let lab = lab!();
    skip_unless!(is_root(), "only root is sure to be allowed to sample the kernel");
    lab.build("unseen.c");
    // The second run reads the kernel's symbols from the cache.
    for _ in 0..2 {
        lab.profile("./app kernel").assert_ms(";main;read_zeroes;.*;(ksys_read|vfs_read);", 400.0);
    }
}

#[test]
fn threads_shorter_than_a_period_are_counted() {
    let lab = lab!();
    lab.build("unseen.c");
    lab.run("rec -F 100 -- ./app short");
    let profile = lab.folded("");
    assert!(profile.ms("<too short to sample>|;blink;") > 300.0 && profile.ms("") >= 400.0, "{profile:?}");
}

#[test]
fn a_short_thread_is_not_charged_for_its_parents_time() {
    let lab = lab!();
    lab.build("handover.c");
    let profile = lab.profile("./app");
    assert!(profile.ms(";in_thread;") < 300.0 && profile.ms("") >= 600.0, "{profile:?}");
}

#[test]
fn what_a_stopped_recorder_loses_is_counted() {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start("exec rec -- ./app");
    running.spend(100);
    signal(running.pid(), libc::SIGSTOP);
    running.spend(500);
    signal(running.pid(), libc::SIGCONT);
    running.spend(100);
    assert!(text(&running.finish().stderr).contains("to lose fewer"));
    let (profile, lost) = (lab.folded(""), lab.summary()["lost"].as_f64().unwrap());
    assert!(lost > 300.0);
    assert_near(profile.ms("<lost samples>"), lost, 20.0);
    profile.assert_ms("", 700.0);
}

#[test]
fn recorders_with_almost_no_locked_memory_shrink_their_stack_copies() {
    let mut lab = lab!();
    lab.drop_privileges();
    skip_unless!(lab.can_record(), "an ordinary user may not open perf events");
    lab.build("bakery.c");
    // Enough for the smallest rings, should other recorders hold all that the user shares.
    lab.run("ulimit -l $((64 * $(getconf _NPROCESSORS_ONLN) * $(getconf PAGESIZE) / 4096)); rec -- ./app");
    assert!(lab.summary()["stack_window"].as_u64().unwrap() < 65_528);
    lab.folded("").assert_ms("", 1000.0);
}

#[test]
fn a_trace_is_private_and_holds_none_of_the_programs_data() {
    use std::os::unix::fs::PermissionsExt;

    use callgrove_format::batch::{BatchReader, Head, Sample};
    use callgrove_format::chunk::TraceFile;

    let lab = lab!();
    lab.build("obey.c");
    lab.fails(3, "umask 0; echo 200 | SECRET=hunter22 rec -- ./app");
    let file = std::fs::File::open(lab.path("out.trace")).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let trace = TraceFile::open(file).unwrap();
    let mut stored = Vec::new();
    for chunk in trace.chunks() {
        let payload = trace.payload(chunk).unwrap();
        let mut samples = BatchReader::<Sample>::new(&payload);
        while chunk.kind() == Sample::CHUNK
            && let Some(entry) = samples.read().unwrap()
        {
            stored.extend(
                entry
                    .snapshot
                    .words
                    .iter()
                    .chain(entry.snapshot.registers)
                    .flat_map(|word| word.to_le_bytes()),
            );
        }
        stored.extend(&payload);
    }
    assert!(stored.len() > 100 * 4096, "the stacks that held the secret were not recorded");
    assert!(!text(&stored).contains("hunter"));
}
