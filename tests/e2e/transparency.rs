//! The command cannot tell that it is being recorded.

use crate::support::text;

#[test]
fn input_output_and_status_are_the_commands() {
    let lab = lab!();
    let output = lab.try_run("echo through | rec -- sh -c 'cat; exit 7'");
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(7), "through\n"));
    let said = text(&output.stderr);
    let lines: Vec<_> = said.lines().collect();
    assert!(
        matches!(lines[..], [first, last] if first.contains(" lost, ") && last.ends_with("analyze out.trace")),
        "{said}"
    );
}

#[test]
fn environment_descriptors_limits_and_signals_are_inherited_unchanged() {
    let lab = lab!();
    let unusual = "trap '' PIPE INT CHLD; ulimit -S -n 200; ulimit -S -l 32; exec 7</dev/null <&-;";
    for setup in ["", unusual] {
        for probe in [
            "env",
            "ls /proc/self/fd",
            "cat /proc/self/limits",
            "grep -E 'Sig(Blk|Ign)|Umask' /proc/self/status",
        ] {
            assert_eq!(
                lab.run(&format!("{setup} exec rec -- {probe}")),
                lab.run(&format!("{setup} exec {probe}"))
            );
        }
    }
}

#[test]
fn rec_can_be_the_first_process_of_a_container() {
    let lab = lab!();
    skip_unless!(lab.can("unshare -rpf --mount-proc true"), "this user may not make namespaces");
    for sampler in ["perf", "agent"] {
        lab.fails(7, &format!("unshare -rpf --mount-proc rec --sampler {sampler} -- sh -c 'exit 7'"));
    }
}

#[test]
fn a_daemon_does_not_hold_the_recorder() {
    let lab = lab!();
    lab.run("mkfifo gate; rec -- sh -c 'cat gate >got 2>&1 &'; echo alive >gate");
    crate::support::eventually("the daemon's output", || {
        (std::fs::read(lab.path("got")).ok()? == b"alive\n").then_some(())
    });
}

#[test]
fn a_command_that_cannot_start_leaves_the_earlier_trace_alone() {
    let lab = lab!();
    lab.run("echo earlier >out.trace; touch plain");
    assert!(lab.fails(127, "rec -- ./absent").contains("absent"));
    assert!(lab.fails(126, "rec -- ./plain").contains("plain"));
    assert_eq!(lab.run("cat out.trace; ls -A | grep -c -e '^.rec' -e old || true"), "earlier\n0\n");
    assert_eq!(lab.run("rec -- true; cat out.trace.old"), "earlier\n");
}

#[test]
fn a_bad_option_is_refused_before_the_command_runs() {
    let lab = lab!();
    lab.run("echo precious >victim; ln -s victim link");
    for (options, named) in [
        ("-o no/such/folder", "no/such/folder"),
        ("-o .", "folder"),
        ("-o /dev/full", "No space"),
        ("-o link", "symbolic link"),
        ("-F 0", "0"),
        ("-F 900000", "perf_event_max_sample_rate"),
        ("-e cpu-tim", "cpu-time"),
    ] {
        let said = lab.fails(125, &format!("rec {options} -- touch ran"));
        assert!(said.contains(named) && !lab.path("ran").exists(), "{options}: {said}");
    }
    assert_eq!(lab.run("cat victim"), "precious\n");
}

#[test]
fn a_pipe_that_the_command_closes_is_closed() {
    let lab = lab!();
    // Each reader opens the gate only once it has seen the end of its input.
    lab.run("mkfifo gate; rec -- sh -c 'exec >&-; cat gate >/dev/null' | { cat; : >gate; }");
    lab.run("rec -- sh -c 'exec 7>&-; cat gate' 7>&1 >/dev/null | { cat; : >gate; }");
}

#[test]
fn a_trace_that_is_being_written_is_not_displaced() {
    let lab = lab!();
    lab.build("obey.c");
    let mut running = lab.start("exec rec -- ./app");
    running.spend(100);
    crate::support::eventually("the trace", || lab.path("out.trace").exists().then_some(()));
    assert!(text(&lab.try_run("rec -- true; rec -- true").stderr).contains("another recorder"));
    running.finish();
    lab.folded("").assert_ms(";as_told;", 100.0);
    assert_eq!(lab.run("ls out.trace.[0-9]* | wc -l").trim(), "2");
}
