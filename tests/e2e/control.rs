//! Attaching, and recording only part of a run.

use std::fs;

use callgrove_format::chunk::{Kind, TraceFile};
use callgrove_format::record::Record;

use crate::support::{Lab, Running, assert_near, eventually, signal, text};

const PAUSE: i32 = 34;
const RESUME: i32 = 35;

/// Waits until the trace has `count` records that pass a test.
fn await_records(lab: &Lab, count: usize, test: impl Fn(&Record) -> bool) {
    eventually("a record", || {
        let (trace, mut found) = (TraceFile::open(fs::File::open(lab.path("out.trace")).ok()?).ok()?, 0);
        for chunk in trace.chunks().iter().filter(|chunk| chunk.kind() == Kind::STATE) {
            let mut rest = &trace.payload(chunk).ok()?[..];
            while !rest.is_empty() {
                found += Record::decode(&mut rest).ok()?.iter().filter(|record| test(record)).count();
            }
        }
        (found >= count).then_some(())
    });
}

/// Starts `rec`, and returns once it is recording.
fn attach(lab: &Lab, script: &str) -> Running {
    let recorder = lab.start(script);
    await_records(lab, 2, |record| matches!(record, Record::Run(_)));
    recorder
}

#[track_caller]
fn interrupt(recorder: Running) {
    signal(recorder.pid(), libc::SIGINT);
    let output = recorder.finish();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn attaching_records_only_from_then_on_and_leaves_the_program_running() {
    let mut lab = lab!();
    lab.drop_privileges();
    lab.build("obey.c");
    let mut app = lab.start("exec ./app");
    app.spend(100);
    let recorder = attach(&lab, &format!("exec rec -p {}", app.pid()));
    app.spend(200);
    interrupt(recorder);
    app.spend(50);
    lab.folded("--by process")
        .assert_ms(&format!("^;app \\({}\\);_start;.*;main;as_told;", app.pid()), 200.0);
    assert_eq!((lab.summary()["intact"].as_bool(), app.finish().status.code()), (Some(true), Some(3)));
}

#[test]
fn attaching_ends_with_the_process_or_the_duration_and_finds_a_wait_that_has_begun() {
    let lab = lab!();
    lab.build("obey.c");
    let mut app = lab.start("exec ./app");
    app.spend(1);
    if lab.can(&format!("rec -e wall-time -p {} -d 300ms", app.pid())) {
        let profile = lab.folded("");
        assert!(
            profile.ms("") >= 290.0
                && profile.ms(";main;.*read;") + profile.ms("^;<idle>") >= 0.9 * profile.ms(""),
            "{profile:#?}"
        );
    }
    lab.run("rm -f out.trace");
    let recorder = attach(&lab, &format!("exec rec -p {}", app.pid()));
    let pid = app.pid();
    app.finish();
    assert!(recorder.finish().status.success());
    assert!(lab.fails(125, &format!("rec -p {pid}")).contains(&format!("no process {pid}")));
}

#[test]
fn a_thousand_threads_and_those_that_start_meanwhile_are_each_counted_once() {
    let lab = lab!();
    lab.compile("cc", "crowd.c", "");
    let mut app = lab.start("exec ./app 1000");
    app.spend(0);
    let recorder = attach(
        &lab,
        &format!("ulimit -n $((64 * $(nproc --all) + 128)); touch breed; exec rec -p {}", app.pid()),
    );
    app.spend(15);
    interrupt(recorder);
    let profile = lab.folded("");
    let unsampled = profile.ms("<too short to sample>|<lost samples>|<not observed>");
    assert!(
        profile.ms(";as_told;") <= 640.0 && profile.ms(";as_told;") + unsampled.min(100.0) >= 580.0,
        "{profile:#?}"
    );
    let threads = fs::read_dir(format!("/proc/{}/task", app.pid())).unwrap().count();
    assert_near(lab.summary()["threads"].as_f64().unwrap(), threads as f64 + 1.0, 1.0);
}

#[test]
fn the_whole_machine_has_a_process_that_was_running_and_one_that_starts() {
    let lab = lab!();
    skip_unless!(lab.can("rec -a -- true; rm out.trace"), "this user may not record the whole machine");
    lab.build("obey.c");
    let mut old = lab.start("exec ./app");
    old.spend(50);
    let recorder = attach(&lab, "exec rec -a --store-size 0");
    let mut new = lab.start("exec ./app");
    old.spend(200);
    new.spend(100);
    interrupt(recorder);
    for (app, expected) in [(old, 200.0), (new, 100.0)] {
        lab.folded("--by process")
            .assert_ms(&format!("^;app \\({}\\);_start;.*;main;as_told;", app.pid()), expected);
    }
}

fn leaves_out_pauses(options: &str) {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start(&format!("exec rec --paused {options} -- ./app"));
    for (step, (milliseconds, then)) in [(80, RESUME), (100, PAUSE), (150, RESUME)].into_iter().enumerate() {
        running.spend(milliseconds);
        signal(running.pid(), then);
        await_records(&lab, step + 2, |record| matches!(record, Record::Pause(_)));
    }
    running.spend(60);
    assert_eq!(running.finish().status.code(), Some(3));
    let profile = lab.folded("--metric cpu-time");
    profile.assert_ms(";main;as_told;", 160.0);
    profile.assert_ms("", 160.0);
    assert!(lab.summary()["paused"].as_f64().unwrap() >= 230e6);
}

cases! { leaves_out_pauses:
    signals_pause_and_resume_perf_events("");
    signals_pause_and_resume_the_agent("--sampler agent");
    signals_pause_and_resume_wall_time("-e wall-time");
}

#[test]
fn a_delay_and_a_duration_bound_the_recording_and_not_the_command() {
    let lab = lab!();
    lab.build("obey.c");
    let output = lab.try_run("echo 50 | rec --delay 1h -- ./app");
    assert_eq!((output.status.code(), lab.summary()["total"].as_u64()), (Some(3), Some(0)));

    lab.run("rm out.trace");
    let mut running = lab.start("exec rec --delay 20ms -d 50ms -- ./app");
    await_records(&lab, 1, |record| matches!(record, Record::End(_)));
    running.spend(50);
    let output = running.finish();
    assert_eq!(output.status.code(), Some(3), "{}", text(&output.stderr));
    assert!(lab.summary()["duration"].as_f64().unwrap() >= 70e6);
    lab.folded("").assert_never(";as_told;");
}

#[test]
fn a_growing_trace_opens_and_says_that_it_has_no_end() {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start("exec rec -- ./app");
    for so_far in [100.0, 200.0] {
        running.spend(100);
        let has_it = || {
            lab.path("out.trace").exists()
                && lab.folded("").ms(";as_told;|<lost samples>|<not observed>") >= so_far - 25.0
        };
        eventually("the samples", || has_it().then_some(()));
    }
    assert!(lab.warnings("").contains("still running"));
}
