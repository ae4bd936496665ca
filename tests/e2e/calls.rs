//! `heap`, `io` and `threads`: the program's own calls.

use crate::support::{Lab, assert_near, eventually, signal, text};

fn heap_lab(flags: &str) -> Option<Lab> {
    let mut lab = Lab::new();
    lab.drop_privileges();
    if !lab.can(&format!("echo 'int main() {{}}' | c++ -xc++ - {flags}")) {
        crate::support::say_skipped(&format!("c++ {flags} does not work here"));
        return None;
    }
    lab.build_with("c++", "heap.cpp", &format!("-std=c++17 {flags} -o app"));
    Some(lab)
}

fn counts_every_block(flags: &str, options: &str) {
    let Some(lab) = heap_lab(flags) else { return };
    lab.run(&format!("rec -e heap@1 {options} -- ./app"));
    let metrics =
        ["bytes", "count", "leaked", "peak"].map(|metric| lab.folded(&format!("--metric heap-{metric}")));
    for (function, expected) in [
        ("churns", [20_000_000, 200_000, 0, 0]),
        ("zeroes", [3000, 1, 0, 0]),
        ("grows", [7000, 3, 0, 0]),
        ("aligns", [400, 3, 0, 0]),
        ("news", [1600, 4, 0, 0]),
        ("hands_over", [64_000, 1000, 0, 0]),
        ("keeps_blocks", [50_000, 50, 50_000, 50_000]),
        ("keeps_what_cannot_grow", [555, 1, 555, 555]),
        ("peaks", [40 << 20, 1, 0, 40 << 20]),
        ("keeps_half_a_mapping;.*<mmap>", [1 << 20, 1, 1 << 19, 0]),
        ("remaps", [5 << 16, 2, 0, 0]),
        ("keeps_one_in_a_child", [777, 1, 777, 0]),
        ("left", [3000, 1000, 0, 0]),
        ("right", [5000, 1000, 0, 0]),
    ] {
        let found = metrics.each_ref().map(|metric| metric.weight(&format!("^;_start;.*;main;{function};")));
        assert_eq!(found, expected, "{function}");
    }
    assert!(metrics[2].weight("") < 800_000, "{:#?}", metrics[2]);
    let halves = ["..10ms", "10ms.."].map(|time| lab.folded(&format!("--time {time}")).weight(""));
    assert_eq!(halves[0] + halves[1], metrics[0].weight(""));
}

cases! { counts_every_block:
    exactly_with_the_c_librarys_allocator("", "");
    exactly_with_frame_pointers_and_beside_the_other_events("-fno-omit-frame-pointer", "-e wall-time -e io -e threads");
    exactly_beside_the_agents_timers("", "-e cpu-time --sampler agent");
    exactly_with_jemalloc("-Wl,--no-as-needed -l:libjemalloc.so.2", "");
    exactly_with_tcmalloc("-Wl,--no-as-needed -l:libtcmalloc_minimal.so.4", "");
}

#[test]
fn sampling_estimates_small_blocks_and_has_every_large_one() {
    let Some(lab) = heap_lab("") else { return };
    lab.run("rec -e heap@4096 -- ./app");
    let [bytes, count, leaked] =
        ["bytes", "count", "leaked"].map(|metric| lab.folded(&format!("--metric heap-{metric}")));
    // About 4,800 samples: the margin is seven standard deviations.
    assert_near(bytes.weight(";churns;") as f64, 20e6, 2e6);
    assert_near(count.weight(";churns;") as f64, 200e3, 20e3);
    assert_eq!((bytes.weight(";peaks;"), leaked.weight(";churns;|;hands_over;|;peaks;")), (40 << 20, 0));
}

#[test]
fn rusts_allocator_is_seen() {
    let lab = plain_lab!();
    needs!("rustc");
    lab.add("boxes.rs");
    lab.run("rustc -O -g boxes.rs -o app; rec -e heap@1 -- ./app");
    let found = (
        lab.folded("").weight(";boxes::boxes;"),
        lab.folded("--metric heap-leaked").weight(";boxes::(leaks|boxes);"),
    );
    assert_eq!(found, (80_000, 12_345));
}

#[test]
fn cpp_that_is_loaded_later_still_has_its_operators() {
    let lab = plain_lab!();
    needs!("c++");
    lab.build_with("c++", "heap.cpp", "-std=c++17 -shared -fPIC -Dmain=unused -Dfails=enter -o late.so");
    lab.compile("cc", "reload.c", "-ldl");
    lab.run("rec -e heap@1 -- ./app ./late.so");
    assert!(lab.folded("").weight(";load_and_run;enter;.*__cxa_allocate_exception;") > 0);
}

#[test]
fn an_allocator_inside_the_program_is_said_to_be_unseen() {
    let lab = plain_lab!();
    lab.run("echo 'void *__libc_malloc(long); void *malloc(long size) { return __libc_malloc(size); } int main() {}' | cc -w -xc - -o app");
    assert!(text(&lab.try_run("rec -e heap -- ./app").stderr).contains("allocator of its own"));
    assert!(lab.warnings("").contains("allocator of its own"));
    lab.run("echo 'void *malloc(); void *(*volatile taken)(); int main() { taken = malloc; }' | cc -w -no-pie -fno-pie -xc - -o app");
    assert!(!text(&lab.try_run("rec -e heap -- ./app").stderr).contains("allocator"));
}

#[test]
fn a_library_that_is_loaded_later_keeps_its_own_operators() {
    let lab = plain_lab!();
    needs!("c++");
    lab.compile("c++", "own_new.cpp", "-shared -fPIC -o own.so");
    lab.compile("cc", "reload.c", "-ldl");
    assert!(lab.run("rec -e heap -- ./app ./own.so").ends_with("from the pool\n"));
}

#[test]
fn a_handler_may_jump_out_of_a_report() {
    let lab = plain_lab!();
    lab.compile("cc", "timeouts.c", "");
    lab.run("rec -e io -- timeout -s KILL 50 ./app");
    assert!(lab.folded("--metric write-bytes").weight(";main;") > 0);
}

fn with_the_recorder_stopped(then: i32) {
    let Some(lab) = heap_lab("") else { return };
    let mut running =
        lab.start("exec rec -e heap@1 -- sh -c 'read line; echo $line; read line; ./app; echo done'");
    running.spend(1);
    signal(running.pid(), libc::SIGSTOP);
    drop(running.0.stdin.take());
    // The program's calls are more than the rings hold, so it comes to wait.
    eventually("the wait", || {
        lab.can(&format!("grep -qs nanosleep /proc/$(pgrep -x app -g {})/wchan", running.pid())).then_some(())
    });
    signal(running.pid(), then);
    assert_eq!(text(&running.finish().stdout), "done\n");
    if then == libc::SIGCONT {
        assert_eq!(lab.folded("--metric heap-count").weight(";churns;"), 200_000);
    }
}

cases! { with_the_recorder_stopped:
    the_program_waits_for_the_recorder_and_nothing_is_lost(libc::SIGCONT);
    it_stops_waiting_when_the_recorder_dies(libc::SIGKILL);
}

fn counts_each_byte_once(flags: &str) {
    let mut lab = plain_lab!();
    lab.drop_privileges();
    lab.build_with("cc", "transfers.c", &format!("{flags} -o app"));
    assert_eq!(lab.run("rec -e io -- ./app"), lab.run("./app"));
    for (metric, functions) in [
        (
            "read-bytes",
            &[
                "reads",
                "receives",
                "gets_items",
                "scans",
                "gets_inline",
                "gets_part_of_an_item",
                "scans_a_long_word",
            ][..],
        ),
        ("write-bytes", &["writes", "sends", "puts_items", "formats", "puts_inline", "prints"]),
    ] {
        let profile = lab.folded(&format!("--metric {metric}"));
        for function in functions {
            assert_eq!(
                profile.weight(&format!("^;_start;.*;main;{function};")),
                6000,
                "{function}: {profile:#?}"
            );
        }
        assert_eq!(profile.weight(""), 6000 * functions.len() as u64);
    }
}

cases! { counts_each_byte_once:
    io_of_every_family("");
    io_that_is_fortified("-D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64");
    io_that_is_not_inlined("-O0");
}

fn hangs_threads_under_their_creators(sampler: &str) {
    let mut lab = lab!();
    lab.drop_privileges();
    lab.build("lineage.c");
    lab.run(&format!("rec -e threads --sampler {sampler} -- ./app"));
    let (plain, hung) = (lab.folded(""), lab.folded("--creation-context"));
    hung.assert_ms("^;_start;.*;main;import;in_thread;.*;worker;", 150.0);
    hung.assert_ms("^;_start;.*;main;report;in_thread;.*;foreman;in_thread;.*;worker;", 50.0);
    plain.assert_never(";main;.*;worker;");
    assert_eq!(plain.weight(""), hung.weight(""));
    lab.run("rec -- true");
    assert!(lab.fails(1, "analyze --creation-context").contains("-e threads"));
}

cases! { hangs_threads_under_their_creators:
    creators_with_perf_events("perf");
    creators_with_the_agent("agent");
}

#[test]
fn a_running_process_is_refused() {
    let lab = lab!();
    assert!(lab.fails(125, "rec -e heap -p $$").contains("rec -e heap -- COMMAND"));
}
