//! `wall-time`: where threads wait. The programs time their own waits, so a busy machine changes no result.

use crate::support::{Lab, assert_near};

/// Records a way of `waits.c` unprivileged, and returns the two times that it prints.
fn record(sampler: &str, flags: &str, way: &str) -> Option<(Lab, f64, f64)> {
    let mut lab = Lab::new();
    lab.drop_privileges();
    if !lab.can(&format!("cc --version; rec --sampler {sampler} -e wall-time -- true")) {
        crate::support::say_skipped(&format!("wall-time cannot be recorded with {sampler} here"));
        return None;
    }
    lab.build_with("cc", "waits.c", &format!("{flags} -o app"));
    let printed = lab.run(&format!("rec --sampler {sampler} -e wall-time -- ./app {way}"));
    let mut times = printed.lines().map(|line| line.parse().unwrap());
    Some((lab, times.next().unwrap(), times.next().unwrap()))
}

fn finds_each_wait(sampler: &str, flags: &str) {
    let Some((lab, dozed, listened)) = record(sampler, flags, "long") else { return };
    let [wall, cpu, off] =
        ["wall-time", "cpu-time", "off-cpu"].map(|metric| lab.folded(&format!("--metric {metric}")));
    // A recorder that is kept from the CPU sees less of a wait.
    let slack = 10.0 + off.ms("^;<(idle|preempted)>;").min(100.0);
    assert_near(off.ms("^;_start;.*;main;doze;"), dozed, slack);
    assert_near(off.ms("^;_start;.*;main;listen;"), listened, slack);
    cpu.assert_ms(";main;work;", 100.0);
    assert_near(wall.ms(""), cpu.ms("") + off.ms(""), 1e-6);
    assert_near(lab.folded("--metric idle").ms("^;<idle>;"), dozed + listened, slack);
    let halves = ["..0.3s", "0.3s.."].map(|time| lab.folded(&format!("--time {time}")).ms(";doze;"));
    assert_near(halves[0] + halves[1], wall.ms(";doze;"), 1e-6);
    assert!(halves[0] <= 205.0, "{halves:?}");
}

cases! { finds_each_wait:
    switches_give_each_wait_its_stack("perf", "");
    so_they_do_with_frame_pointers("perf", "-O0 -fno-omit-frame-pointer");
    polling_gives_each_wait_its_stack("agent", "");
    so_it_does_with_frame_pointers("agent", "-fno-omit-frame-pointer");
}

fn gives_no_neighbour_a_short_wait(sampler: &str) {
    let Some((lab, dozed, blinked)) = record(sampler, "", "short") else { return };
    let off = lab.folded("--metric off-cpu");
    assert!(off.ms(";doze;") <= dozed + 10.0 && off.ms("^;<idle>;") > 0.0, "{off:#?}");
    assert!(off.ms(";blink;|^;<(idle|preempted)>;") >= 0.8 * blinked, "{blinked}: {off:#?}");
}

cases! { gives_no_neighbour_a_short_wait:
    switches_put_short_waits_under_idle("perf");
    polling_puts_short_waits_under_idle("agent");
}

fn tells_preempted_from_blocked(sampler: &str) {
    let Some((lab, first, second)) = record(sampler, "", "crowded") else { return };
    let off = lab.folded("--metric off-cpu");
    assert!(
        off.ms(";<preempted>;$") >= 0.7 * (first + second) && off.ms(";work;<preempted>;$") > 0.0,
        "{first} {second}: {off:#?}"
    );
    off.assert_never(";work;$");
}

cases! { tells_preempted_from_blocked:
    switches_tell_preempted_from_blocked("perf");
    polling_tells_preempted_from_blocked("agent");
}

fn blames_the_serial_part(sampler: &str) {
    let lab = plain_lab!();
    lab.build("imbalance.c");
    skip_unless!(
        lab.can(&format!("rec --sampler {sampler} -e wall-time -- ./app")),
        "wall-time cannot be recorded with {sampler} here"
    );
    let idle = lab.folded("--metric idle");
    // With the agent, a thread that waits for a CPU passes for one that runs.
    let most = 2.0 * lab.folded("").ms(";main;prepare;|^;<") + 30.0;
    // What is not observed has a node of its own, in `cpu-time` too.
    let unobserved = idle.ms("^;<not observed>").min(2.0 * lab.folded("").ms("^;<"));
    let serial = idle.ms(";main;prepare;") + unobserved;
    assert!(
        (400.0 * 0.7..most).contains(&(serial + idle.ms("^;<(too|idle|kernel)").min(200.0))),
        "{idle:#?}"
    );
    assert!(serial > idle.ms(";share;") / 2.0, "{idle:#?}");
}

#[test]
fn idleness_that_the_agent_did_not_see_caused_is_not_given_to_the_next_sample() {
    let lab = plain_lab!();
    lab.compile("cc", "awkward.c", "");
    skip_unless!(
        lab.can("rec --sampler agent -e wall-time -- ./app keeps_a_thread_idle_unseen"),
        "wall-time cannot be recorded with the agent here"
    );
    let idle = lab.folded("--metric idle");
    assert!(idle.ms("^;<not observed>;") >= 350.0, "{idle:#?}");
}

cases! { blames_the_serial_part:
    switches_charge_idleness_to_the_serial_part("perf");
    polling_charges_idleness_to_the_serial_part("agent");
}
