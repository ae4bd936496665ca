//! However a recording ends, it leaves a trace that can be read.

use std::io::Write;

use crate::support::{eventually, signal, text};

#[test]
fn a_signal_to_the_job_or_to_rec_alone_ends_the_command_and_completes_the_trace() {
    let lab = lab!();
    lab.build("obey.c");
    for (sign, number) in [(-1, libc::SIGTERM), (1, libc::SIGTERM), (1, libc::SIGUSR1)] {
        let mut running = lab.start("exec rec -- ./app");
        running.spend(200);
        let _input = running.0.stdin.take();
        signal(sign * running.pid(), number);
        assert_eq!(running.finish().status.code(), Some(128 + number));
        lab.folded("").assert_ms(";main;as_told;", 200.0);
        assert_eq!(lab.summary()["intact"], true);
    }
}

#[test]
fn a_crash_is_reported_and_its_profile_kept() {
    let lab = lab!();
    lab.build("obey.c");
    lab.fails(128 + libc::SIGSEGV, "ulimit -c 0; echo 200 -1 | rec -- ./app");
    lab.folded("").assert_ms(";main;as_told;", 200.0);
}

#[test]
fn killing_the_recorder_spares_the_command_and_what_was_written() {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start("exec rec -- ./app");
    eventually("a chunk of samples", || {
        running.spend(100);
        (lab.folded("").ms(";as_told;") > 0.0).then_some(())
    });
    signal(running.pid(), libc::SIGKILL);
    running.spend(10);
    running.finish();
    let output = lab.try_run("analyze --folded");
    assert!(text(&output.stdout).contains(";main;as_told") && text(&output.stderr).contains("no end"));
}

#[test]
fn a_trace_that_cannot_grow_spares_the_command() {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start("ulimit -f 8; exec rec --store-size 0 -- ./app");
    writeln!(running.0.stdin.as_mut().unwrap(), "2000 1").unwrap();
    let output = running.finish();
    let said = text(&output.stderr);
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(125), "2000\n1\n"), "{said}");
    assert!(said.contains("File too large") && said.contains("status 3"), "{said}");
    assert_eq!(lab.summary()["intact"], false);
}

#[test]
fn damage_costs_only_its_own_chunk_and_is_reported() {
    use callgrove_format::chunk::{Kind, TraceFile};

    let lab = lab!();
    lab.build("obey.c");
    lab.fails(3, "echo 1200 | rec -- ./app");
    let (whole, bytes) = (lab.folded(""), std::fs::read(lab.path("out.trace")).unwrap());
    let trace = TraceFile::open(std::fs::File::open(lab.path("out.trace")).unwrap()).unwrap();
    let first_samples = trace.chunks().iter().find(|chunk| chunk.kind() == Kind::SAMPLES).unwrap();
    for (chunk, loses_samples) in [(&trace.chunks()[0], false), (first_samples, true)] {
        let mut damaged = bytes.clone();
        damaged[chunk.bytes().end as usize - 5] ^= 1;
        std::fs::write(lab.path("damaged"), damaged).unwrap();
        let said = text(&lab.try_run("analyze damaged").stderr);
        assert!(said.contains(&format!("damaged from byte {}", chunk.bytes().start)), "{said}");
        let rest = lab.folded("damaged");
        assert_eq!(rest.ms(";as_told;") < whole.ms(";as_told;"), loses_samples);
        assert!(rest.ms(";main;as_told;") > 500.0);
        crate::support::assert_near(rest.ms(""), whole.ms(""), 2.0);
    }
}
