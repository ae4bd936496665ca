//! Charges the time for which a device did nothing to what the threads that issue its work were doing.
//!
//! Each idle moment is shared equally among those that are running. If all wait, most wait for another, so it goes to
//! the one whose work ends the gap. A wait has exact times, and takes its share of them. A sample takes its weight
//! if the device was idle at that instant: gaps are often shorter than a period, and would otherwise go to the
//! call that spins until the next kernel has finished.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Target;
use crate::cct::{Bundle, Cct, NodeId, Site, Span, Special, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::replay::layout::WaitMetrics;

/// One device, as one process sees it: when it was busy, and with whose work.
#[derive(Default)]
pub struct Device {
    pub busy: Vec<(Range<u64>, Option<ThreadId>)>,
}

/// A stretch of idleness that a thread shares with one number of issuers, itself included.
struct Gap {
    time: Range<u64>,
    issuers: u64,
    /// Its share of the gaps before.
    before: f64,
}

/// Those of one thread.
#[derive(Default)]
struct Gaps(Vec<Gap>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stretch {
    Busy,
    Alive(ThreadId),
    Waiting(ThreadId),
}

impl Gap {
    /// The thread's share of all idleness up to a time that is not past this gap.
    fn until(&self, time: u64) -> f64 {
        self.before + time.saturating_sub(self.time.start) as f64 / self.issuers as f64
    }
}

impl Gaps {
    fn push(&mut self, time: Range<u64>, issuers: u64) {
        let before = self.0.last().map_or(0.0, |gap| gap.until(gap.time.end));
        self.0.push(Gap { time, issuers, before });
    }

    /// An issuer's part of this instant.
    fn share_at(&self, time: u64) -> f64 {
        let gap = self.0.get(self.0.partition_point(|gap| gap.time.end <= time));
        gap.filter(|gap| gap.time.start <= time).map_or(0.0, |gap| 1.0 / gap.issuers as f64)
    }

    /// An issuer's part of the idleness during `time`, and the part of `time` that has all of that.
    fn share_of(&self, time: &Range<u64>) -> Option<(u64, Range<u64>)> {
        let later = &self.0[self.0.partition_point(|gap| gap.time.end <= time.start)..];
        let gaps = &later[..later.partition_point(|gap| gap.time.start < time.end)];
        let (first, last) = (gaps.first()?, gaps.last()?);
        let time = time.start.max(first.time.start)..time.end.min(last.time.end);
        let until = |gap: &Gap, time| gap.until(time).round() as u64;
        Some((until(last, time.end).saturating_sub(until(first, time.start)), time))
    }
}

impl Device {
    /// Each issuer's gaps, and under `None` those in which there was none.
    fn gaps(mut self, life: Range<u64>, bundles: &[Bundle]) -> BTreeMap<Option<ThreadId>, Gaps> {
        self.busy.sort_unstable_by_key(|(time, _)| time.start);
        let of_thread = |id: ThreadId| {
            let Bundle { thread, waits, .. } = &bundles[id.index()];
            let waits = waits.iter().map(move |wait| (&wait.time, Stretch::Waiting(id)));
            waits.chain([(&thread.life, Stretch::Alive(id))])
        };
        let issuers: BTreeSet<_> = self.busy.iter().filter_map(|(_, issuer)| *issuer).collect();
        let stretches = self.busy.iter().map(|(time, _)| (time, Stretch::Busy));
        let changes = stretches
            .chain(issuers.into_iter().flat_map(of_thread))
            .filter(|(time, _)| !time.is_empty())
            .flat_map(|(time, what)| [(time.start, what, 1i32), (time.end, what, -1)]);
        let mut changes: Vec<_> = changes.chain([(life.end, Stretch::Busy, 0)]).collect();
        changes.sort_unstable();

        let (mut gaps, mut since) = (BTreeMap::<_, Gaps>::new(), life.start);
        let (mut depths, mut alive, mut running) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
        let is_in = |depths: &BTreeMap<Stretch, i32>, what| depths.get(&what) > Some(&0);
        for (time, what, change) in changes {
            let time = time.min(life.end).max(since);
            if time > since && !is_in(&depths, Stretch::Busy) {
                let next = self.busy.get(self.busy.partition_point(|(busy, _)| busy.start < time));
                let next = next.and_then(|(_, issuer)| *issuer).filter(|issuer| alive.contains(issuer));
                let mut blame =
                    |thread, among: usize| gaps.entry(thread).or_default().push(since..time, among as u64);
                match [&running, &alive].into_iter().find(|threads| !threads.is_empty()) {
                    Some(threads) if next.is_none() || !running.is_empty() => {
                        threads.iter().for_each(|&thread| blame(Some(thread), threads.len()));
                    }
                    _ => blame(next, 1),
                }
            }
            *depths.entry(what).or_default() += change;
            since = time;
            if let Stretch::Alive(thread) | Stretch::Waiting(thread) = what {
                let is_alive = is_in(&depths, Stretch::Alive(thread));
                let is_running = is_alive && !is_in(&depths, Stretch::Waiting(thread));
                for (threads, is_one) in [(&mut alive, is_alive), (&mut running, is_running)] {
                    _ = if is_one { threads.insert(thread) } else { threads.remove(&thread) };
                }
            }
        }
        gaps
    }

    /// `owner` bears the idleness of times when no issuer was alive.
    pub fn blame(
        self,
        life: Range<u64>,
        owner: Option<ThreadId>,
        metric: MetricId,
        host: Option<WaitMetrics>,
        target: &mut Target,
    ) {
        let unknown = target.cct.root(Site::Special(Special::GpuIdle));
        for (issuer, gaps) in self.gaps(life, target.bundles) {
            let Some(bundle) = issuer.or(owner).map(|thread| &mut target.bundles[thread.index()]) else {
                continue;
            };
            let Some((whole, time)) = issuer.and(gaps.share_of(&bundle.thread.life)) else {
                add(
                    bundle,
                    metric,
                    gaps.0.into_iter().map(|Gap { time, .. }| (unknown, time.clone(), time.end - time.start)),
                );
                continue;
            };
            let mut charges = host.map_or(Vec::new(), |host| explain(&gaps, whole, bundle, host, target.cct));
            let left = charges.iter().fold(whole, |left, charge| left.saturating_sub(charge.2));
            charges.push((unknown, time, left));
            add(bundle, metric, charges);
        }
    }
}

type Charge = (NodeId, Range<u64>, u64);

fn add(bundle: &mut Bundle, metric: MetricId, charges: impl IntoIterator<Item = Charge>) {
    for (node, time, weight) in charges.into_iter().filter(|charge| charge.2 > 0) {
        bundle.metrics.increment(node, metric, weight);
        bundle.spread.push(Span { time, node, metric, weight });
    }
}

/// Where a thread was, for at most its `whole` share.
fn explain(gaps: &Gaps, whole: u64, bundle: &Bundle, host: WaitMetrics, cct: &Cct) -> Vec<Charge> {
    let waited = |wait: &Span| gaps.share_of(&wait.time).map(|(share, time)| (wait.node, time, share));
    let mut charges: Vec<_> = bundle.waits.iter().filter_map(waited).collect();
    let left = charges.iter().fold(whole, |left, charge| left.saturating_sub(charge.2));

    let running = bundle
        .samples
        .iter()
        .filter(|sample| sample.metric == host.cpu)
        .map(|sample| (sample.node, sample.time, sample.weight));
    let preempted = bundle
        .spread
        .iter()
        .filter(|span| span.metric == host.off_cpu && cct.node(span.node).parent != Cct::TOP);
    let instants = running.chain(preempted.map(|span| (span.node, span.time.end, span.weight)));
    let estimates: Vec<_> = instants
        .map(|(node, time, weight)| (node, time, weight as f64 * gaps.share_at(time)))
        .filter(|estimate| estimate.2 > 0.0)
        .collect();
    let scale = (left as f64 / estimates.iter().map(|estimate| estimate.2).sum::<f64>()).min(1.0);
    charges
        .extend(estimates.into_iter().map(|(node, time, share)| (node, time..time, (share * scale) as u64)));
    charges
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::cct::{Sample, Thread};
    use crate::quality::Quality;

    const HOST: fn() -> WaitMetrics = || {
        let [wall, cpu, off_cpu, idle] = [1, 2, 3, 4].map(MetricId::at);
        WaitMetrics { wall, cpu, off_cpu, idle }
    };

    /// Each thread's charges by node, and last those of no thread.
    fn blamed(
        cct: &mut Cct,
        mut bundles: Vec<Bundle>,
        busy: Vec<(Range<u64>, usize)>,
        life: Range<u64>,
    ) -> Vec<Vec<(NodeId, u64)>> {
        let device = Device {
            busy: busy.into_iter().map(|(time, issuer)| (time, Some(ThreadId::at(issuer)))).collect(),
        };
        bundles.push(Bundle::default());
        let (owner, quality) = (ThreadId::at(bundles.len() - 1), &mut Quality::default());
        device.blame(
            life,
            Some(owner),
            MetricId::at(0),
            Some(HOST()),
            &mut Target { cct, bundles: &mut bundles, quality },
        );
        let charges = |bundle: &Bundle| {
            BTreeSet::from_iter(bundle.metrics.iter().map(|(node, _, value)| (node, value)))
        };
        bundles.iter().map(|bundle| charges(bundle).into_iter().collect()).collect()
    }

    fn living(life: Range<u64>) -> Bundle {
        Bundle { thread: Thread { life, ..Thread::default() }, ..Bundle::default() }
    }

    #[test]
    fn gaps_shorter_than_a_period_go_to_the_code_that_ran_in_them() {
        let mut cct = Cct::default();
        let [prepare, spin] = [0, 1].map(|number| cct.root(Site::Named(number)));
        // Of each 10, the host prepares for 3 and spins for 7; it is sampled every 21.
        let sample = |time| Sample {
            time,
            weight: 21,
            node: if time % 10 < 3 { prepare } else { spin },
            metric: HOST().cpu,
        };
        let thread = Bundle { samples: (0..2100).step_by(21).map(sample).collect(), ..living(0..2100) };
        let busy = (0..210).map(|step| (10 * step + 3..10 * step + 10, 0)).collect();
        assert_eq!(blamed(&mut cct, vec![thread], busy, 0..2100), [vec![(prepare, 630)], vec![]]);
    }

    #[test]
    fn a_thread_that_only_waits_for_another_issuer_is_not_blamed() {
        let mut cct = Cct::default();
        let [load, join, pop, forward, backward] =
            [0, 1, 2, 3, 4].map(|number| cct.root(Site::Named(number)));
        let thread = |waits: &[(NodeId, Range<u64>)], node, time| {
            let wait = |(node, time): &(NodeId, Range<u64>)| Span {
                time: time.clone(),
                node: *node,
                metric: HOST().wall,
                weight: 1,
            };
            let samples = vec![Sample { time, weight: 50, node, metric: HOST().cpu }];
            Bundle { waits: waits.iter().map(wait).collect(), samples, ..living(0..200) }
        };
        // The first loads, computes and issues; computes again, and wakes the second, which does the same.
        let threads = vec![
            thread(&[(load, 0..100), (join, 150..200)], forward, 105),
            thread(&[(pop, 0..150)], backward, 160),
        ];
        assert_eq!(
            blamed(&mut cct, threads, vec![(110..130, 0), (170..200, 1)], 0..200),
            [vec![(load, 100), (forward, 30)], vec![(backward, 20)], vec![]]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_idle_moment_is_shared_equally_among_the_issuers_that_are_running(
            busy in vec((0..50u64, 0..9u64), 0..9),
            lives in vec((0..50u64, 0..40u64), 1..4),
        ) {
            let times = |pairs: &[(u64, u64)]| Vec::from_iter(pairs.iter().map(|(start, length)| 6 * start..6 * (start + length)));
            let (busy, lives, mut expected) = (times(&busy), times(&lives), vec![0; lives.len() + 1]);
            for moment in (30..300).step_by(6).filter(|moment| !busy.iter().any(|time| time.contains(moment))) {
                let mut alive: Vec<_> = (0..lives.len()).filter(|&thread| lives[thread].contains(&moment)).collect();
                alive.extend(alive.is_empty().then_some(lives.len()));
                alive.iter().for_each(|&thread| expected[thread] += 6 / alive.len() as u64);
            }
            // Each is an issuer by work that takes no time.
            let busy = busy.into_iter().map(|time| (time, 0)).chain((0..lives.len()).map(|thread| (0..0, thread))).collect();
            let charged = blamed(&mut Cct::default(), lives.into_iter().map(living).collect(), busy, 30..300);
            prop_assert_eq!(Vec::from_iter(charged.iter().map(|charges| charges.iter().map(|charge| charge.1).sum::<u64>())), expected);
        }
    }
}
