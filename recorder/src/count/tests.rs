//! Regions whose page faults are known, since each touches fresh pages.

use std::process::Command;

use memmap2::{Advice, MmapMut};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::*;
use crate::events::testing::{Tree, skip};

/// The faults that a test's own code and data may add.
const SLACK: u64 = 100;

fn touch(pages: usize) {
    let page = rustix::param::page_size();
    let mut memory = MmapMut::map_anon(pages * page).unwrap();
    let _ = memory.advise(Advice::NoHugePage);
    memory.iter_mut().step_by(page).for_each(|byte| *byte = 1);
    std::hint::black_box(&memory);
}

#[track_caller]
fn assert_faults(count: &Count, pages: u64) {
    assert!((pages..pages + SLACK).contains(&count.value.unwrap()), "{count:?} is not {pages}");
}

#[test]
fn only_what_happens_between_start_and_stop_counts() {
    let mut set = EventSet::new(["page-faults"]).unwrap();
    touch(500);
    assert_eq!(set.read().unwrap()[0].value, Some(0));
    set.start().unwrap();
    touch(1000);
    set.start().unwrap();
    assert_faults(&set.read().unwrap()[0], 1000);
    set.stop().unwrap();
    touch(500);
    set.stop().unwrap();
    set.start().unwrap();
    touch(2000);
    std::thread::spawn(|| touch(500)).join().unwrap();
    assert_faults(&set.read().unwrap()[0], 3000);
    set.reset().unwrap();
    touch(700);
    set.stop().unwrap();
    assert_faults(&set.read().unwrap()[0], 700);
    set.reset().unwrap();
    touch(500);
    assert_eq!(set.read().unwrap()[0].value, Some(0));
}

#[test]
fn user_and_kernel_time_add_up_to_the_threads_clock() {
    let mut set = EventSet::new(["cpu-time:u", "cpu-time:k"]).unwrap();
    let now = crate::machine::Clock::own_cpu_time;
    let before = now();
    set.start().unwrap();
    let start = now();
    while now() - start < 20_000_000 {}
    set.stop().unwrap();
    let sum: u64 = set.read().unwrap().iter().map(|count| count.value.unwrap()).sum();
    assert!((19_900_000..now() - before + 100_000).contains(&sum), "{sum}");
}

#[test]
fn a_refused_event_leaves_the_set_as_it_was() {
    let mut set = EventSet::new(["wall-time"]).unwrap();
    for (name, words) in
        [("wall-time", "twice"), ("cpu-tim", "mean cpu-time?"), ("cs@5", "@PERIOD"), ("wall-time:u", ":u")]
    {
        let message = format!("{:#}", set.add(name).unwrap_err());
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(set.read().unwrap().len(), 1);
}

/// Two CPUs pose as two kinds of core, whose PMUs count page faults.
#[test]
fn time_on_another_kind_of_core_is_not_taken_for_multiplexing() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    if cpus.len() < 2 || EventSet::new(["page-faults:u"]).is_err() {
        return skip("it needs two CPUs and perf events");
    }
    let tree = Tree::bare();
    for (name, cpu) in ["large", "small"].into_iter().zip(&cpus) {
        tree.pmu(name, &format!("type 1;cpus {cpu}"), "event config:0-7", "misses event=2");
    }
    let count = |scope, work: &dyn Fn(usize)| {
        let mut set = EventSet { catalog: tree.catalog(), ..EventSet::empty(scope).unwrap() };
        ["misses:u", "large/misses/:u", "small/misses/:u"].iter().try_for_each(|name| set.add(name)).unwrap();
        set.start().unwrap();
        for (&cpu, amount) in cpus.iter().zip([1, 3]) {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(None, &only).unwrap();
            work(amount);
        }
        set.stop().unwrap();
        let counts = set.read().unwrap();
        assert!(counts.iter().all(|count| count.running > 0.99), "{counts:?}");
        counts
    };
    for (count, pages) in count(Scope::Thread, &|amount| touch(1000 * amount)).iter().zip([4000, 1000, 3000])
    {
        assert_faults(count, pages);
    }
    let run = |times| (0..times).for_each(|_| assert!(Command::new("true").status().unwrap().success()));
    let values: Vec<_> =
        count(Scope::Commands, &run).iter().map(|count| count.value.unwrap() as f64).collect();
    assert!(
        (values[0] / values[1] - 4.0).abs() < 1.0 && (values[2] / values[1] - 3.0).abs() < 1.0,
        "{values:?}"
    );
}

#[test]
fn more_events_than_counters_are_scaled_to_about_the_same() {
    let mut set = EventSet::empty(Scope::Thread).unwrap();
    // Spaces make the names differ.
    let add = |spaces: usize| set.add(&format!("cpu/{:spaces$}instructions/:u", ""));
    if let Err(error) = (0..24).try_for_each(add) {
        return skip(&format!("it needs an x86 PMU with one kind of core: {}", error.root_cause()));
    }
    set.start().unwrap();
    (0..2_000_000_000_u64).for_each(|step| _ = std::hint::black_box(step));
    set.stop().unwrap();
    let counts = set.read().unwrap();
    for count in &counts {
        let ratio = count.value.unwrap() as f64 / counts[0].value.unwrap() as f64;
        assert!(count.running < 1.0 && (0.7..1.4).contains(&ratio), "{counts:#?}");
    }
    assert!(counts[0].value > Some(2_000_000_000));
}
