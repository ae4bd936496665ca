//! Makes a profile's total what the counters saw, by charging each gap to its special node.
//!
//! The gap's size is exact. Its split is an estimate: what a thread had counted towards its next
//! sample when it ended was too short to sample; losses and throttling take their known amounts
//! from the rest; and what remains happened where the recording did not sample.

use std::collections::BTreeMap;

use callgrove_format::record::{Event, Share, Task, Trigger, Unit};
use rustc_hash::FxHashMap;

use super::state::{Counts, State};
use super::sums::Accumulator;
use crate::cct::{Bundle, Site, Special, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;

/// Whose gap it is, `None` being no one thread's; the node; the amount.
type Gap = (Option<ThreadId>, Special, u64);

/// With `damaged`, samples may be missing from the trace, so what is unexplained counts as lost.
pub fn fill_gaps(state: &State, damaged: bool, sums: &mut Accumulator) {
    for (index, (event, counts)) in state.run.events.iter().zip(&state.counts).enumerate() {
        let metric = sums.metrics[index];
        let event = &match counts.method.trigger {
            Trigger::Blocking
            | Trigger::Allocation
            | Trigger::Transfer
            | Trigger::Creation
            | Trigger::Issue => continue,
            Trigger::Rate(_) => Event { period: mean_weight(metric, &sums.bundles), ..event.clone() },
            Trigger::Period | Trigger::Timer => event.clone(),
        };
        let handed_on = cap_surpluses(index, event, counts, sums);
        let mut gaps = gaps(event, counts, &sums.sampled[index], handed_on, damaged);
        // The kernel goes on charging a process after its events are detached.
        if let (Some(charged), Some((_, counted)), "cpu-time") =
            (state.end.as_ref().and_then(|end| end.charged_cpu_time), counts.total(), event.name.as_str())
        {
            gaps.push((None, Special::NotObserved, charged.saturating_sub(counted)));
        }
        for (thread, special, amount) in gaps.into_iter().filter(|&(.., amount)| amount > 0) {
            let (thread, node) = (
                thread.unwrap_or_else(|| sums.stranger(Task::default())),
                sums.cct.root(Site::Special(special)),
            );
            sums.bundles[thread.index()].metrics.increment(node, metric, amount);
            sums.bundles[thread.index()].unsampled.push((node, metric, amount));
        }
        // An event that had to share its hardware counter saw only part of the run.
        if let Some(share) =
            counts.share.filter(|share| (1..share.wanted).contains(&share.running) && is_partial(share))
        {
            sums.bundles.iter_mut().for_each(|bundle| _ = bundle.scale(metric, share.wanted, share.running));
        }
    }
}

/// Whether an event missed more of its time than the moments between two readings explain.
pub fn is_partial(share: &Share) -> bool {
    share.wanted.saturating_sub(share.running) > share.wanted / 200
}

fn mean_weight(metric: MetricId, bundles: &[Bundle]) -> u64 {
    let samples =
        || bundles.iter().flat_map(|bundle| &bundle.samples).filter(|sample| sample.metric == metric);
    sum(samples().map(|sample| sample.weight)).div_ceil(samples().count().max(1) as u64)
}

/// Kernels before 6.12 hand progress towards a sample from one thread to the next, so a short thread's
/// sample can stand for time that its parent spent. No thread is charged more than it counted.
/// Returns how much was taken off.
fn cap_surpluses(index: usize, event: &Event, counts: &Counts, sums: &mut Accumulator) -> u64 {
    let mut handed_on = 0u64;
    for (thread, (count, _)) in ended_threads(event, counts) {
        let Some(sampled) = sums.sampled[index].get_mut(&thread) else { continue };
        if sampled.saturating_sub(count) > event.period / 10 {
            let left = sums.bundles[thread.index()].scale(sums.metrics[index], count, *sampled);
            handed_on = handed_on.saturating_add(std::mem::replace(sampled, left).saturating_sub(left));
        }
    }
    handed_on
}

/// The count of each thread that the last total covers, and how much of it may have been towards samples that never came.
fn ended_threads(event: &Event, counts: &Counts) -> BTreeMap<ThreadId, (u64, u64)> {
    let mut threads = BTreeMap::<_, (u64, u64)>::new();
    for &(_, thread, count) in
        counts.ended.iter().filter(|ended| counts.total().is_some_and(|total| ended.0 <= total.0))
    {
        let (whole, remainder) = threads.entry(thread).or_default();
        let left = if counts.method.trigger == Trigger::Period {
            count % event.period.max(1)
        } else {
            event.period.saturating_mul(2)
        };
        (*whole, *remainder) = (whole.saturating_add(count), remainder.saturating_add(left));
    }
    threads
}

/// At the time of each of the clock's totals, or else the first event's, how much of it had gone unsampled so far.
pub fn unsampled_through_time(state: &State, metrics: &[MetricId], bundles: &[Bundle]) -> Vec<(u64, u64)> {
    let event = state.clock_event().unwrap_or(0);
    let mut totals: Vec<_> = state.counts[event]
        .totals
        .iter()
        .map(|&(time, count)| (time.saturating_sub(state.run.start), count))
        .collect();
    totals.sort_unstable();
    totals.dedup_by_key(|total| total.0);
    let mut sampled = vec![0u64; totals.len() + 1];
    for bundle in bundles {
        let mut interval =
            bundle.samples.first().map_or(0, |first| totals.partition_point(|total| total.0 < first.time));
        for sample in bundle.samples.iter().filter(|sample| sample.metric == metrics[event]) {
            interval += totals[interval..].iter().take_while(|total| total.0 < sample.time).count();
            sampled[interval] = sampled[interval].saturating_add(sample.weight);
        }
    }
    let (mut so_far, mut gap) = (0u64, 0);
    let step = |((time, count), sampled): ((u64, u64), u64)| {
        so_far = so_far.saturating_add(sampled);
        gap = count.saturating_sub(so_far).max(gap);
        (time, gap)
    };
    totals.into_iter().zip(sampled).map(step).collect()
}

fn sum(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

/// Splits `amount` in proportion to `weights`, losing nothing to rounding.
fn apportion(amount: u64, weights: &[u64]) -> Vec<u64> {
    let (mut amount, mut whole) =
        (u128::from(amount), weights.iter().map(|&weight| u128::from(weight)).sum::<u128>());
    let part = |&weight: &u64| {
        let part = amount * u128::from(weight) / whole.max(1);
        (amount, whole) = (amount - part, whole - u128::from(weight));
        part as u64
    };
    weights.iter().map(part).collect()
}

fn gaps(
    event: &Event,
    counts: &Counts,
    sampled: &FxHashMap<ThreadId, u64>,
    handed_on: u64,
    damaged: bool,
) -> Vec<Gap> {
    let period = event.period.max(1);
    let (until, total) = counts.total().unwrap_or_default();
    let lost = |covered: bool| {
        sum(counts
            .lost
            .iter()
            .filter(|&&(time, _)| (time <= until) == covered)
            .map(|&(_, count)| count.saturating_mul(period)))
    };

    let mut threads: BTreeMap<_, _> =
        ended_threads(event, counts).into_iter().map(|(thread, count)| (Some(thread), count)).collect();
    let running: Vec<_> = sampled
        .iter()
        .filter(|(thread, _)| !threads.contains_key(&Some(**thread)))
        .map(|(_, &weight)| weight)
        .collect();
    let of_running = total.saturating_sub(sum(threads.values().map(|&(count, _)| count)));
    threads.insert(None, (of_running, (period / 2).saturating_mul(running.len().max(1) as u64)));
    let sampled_of = |thread: Option<ThreadId>| {
        thread.map_or(sum(running.iter().copied()), |thread| sampled.get(&thread).copied().unwrap_or(0))
    };

    // The threads' own gaps may not quite add up to the whole, since small surpluses stand.
    let claims: Vec<_> =
        threads.iter().map(|(&thread, &(count, _))| count.saturating_sub(sampled_of(thread))).collect();
    let shares = apportion(total.saturating_sub(sum(sampled.values().copied())), &claims);

    let mut gaps = vec![(None, Special::Lost, lost(false))];
    let mut rest = Vec::new();
    for ((&thread, &(_, remainder)), share) in threads.iter().zip(shares) {
        gaps.push((thread, Special::TooShort, share.min(remainder)));
        rest.push(share.saturating_sub(remainder));
    }
    let unexplained = match (event.user, event.kernel) {
        _ if damaged => Special::Lost,
        // Only a clock is counted in more code than it is sampled in, or passes with no sample firing.
        _ if event.unit != Unit::Nanoseconds => Special::TooShort,
        (true, true) => Special::NotObserved,
        (true, false) => Special::KernelNotSampled,
        (false, _) => Special::UserNotSampled,
    };
    let throttled = if event.unit == Unit::Nanoseconds { counts.throttled } else { 0 };
    for (special, known) in [
        (Special::Lost, lost(true)),
        (Special::Throttled, throttled),
        (Special::NotObserved, handed_on),
        (unexplained, u64::MAX),
    ] {
        let parts = apportion(known.min(sum(rest.iter().copied())), &rest);
        for ((&thread, rest), part) in threads.keys().zip(&mut rest).zip(parts) {
            gaps.push((thread, special, part));
            *rest -= part;
        }
    }
    gaps
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each thread is its final count, if it ended, and its number of samples.
    fn split(
        threads: &[(Option<u64>, u64)],
        total: u64,
        lost: u64,
        throttled: u64,
    ) -> BTreeMap<Special, u64> {
        let event =
            Event { name: String::new(), unit: Unit::Nanoseconds, period: 100, user: true, kernel: false };
        let threads = || threads.iter().enumerate().map(|(index, thread)| (ThreadId::at(index), thread));
        let ended = threads().filter_map(|(id, thread)| Some((1, id, thread.0?))).collect();
        let counts =
            Counts { totals: vec![(2, total)], ended, lost: vec![(1, lost)], throttled, ..Counts::default() };
        let mut by_node = BTreeMap::new();
        for (_, special, amount) in
            gaps(&event, &counts, &threads().map(|(id, thread)| (id, thread.1 * 100)).collect(), 0, false)
        {
            *by_node.entry(special).or_default() += amount;
        }
        by_node.retain(|_, amount| *amount > 0);
        by_node
    }

    #[test]
    fn each_kind_of_gap_goes_to_its_own_node() {
        let expected = [
            (Special::KernelNotSampled, 250),
            (Special::TooShort, 90),
            (Special::Lost, 200),
            (Special::Throttled, 50),
        ];
        assert_eq!(split(&[(Some(60), 0), (Some(1030), 5)], 1090, 2, 50), expected.into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn samples_and_gaps_add_up_to_the_count(
            threads in vec((proptest::option::of(0..3000u64), 0..20u64), 0..8),
            running in 0..3000u64,
            lost in 0..9u64,
            throttled in 0..500u64,
        ) {
            let total = running + sum(threads.iter().filter_map(|thread| thread.0));
            let sampled = sum(threads.iter().map(|thread| thread.1 * 100));
            prop_assert_eq!(sampled + sum(split(&threads, total, lost, throttled).into_values()), total.max(sampled));
        }
    }
}
