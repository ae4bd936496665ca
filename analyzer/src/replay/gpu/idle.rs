//! Charges the time for which a device did nothing to what the threads that issue its work were doing.
//!
//! Each idle moment is shared equally among those that are alive. A wait has exact times, and takes its
//! share of them. A sample takes its weight if the device was idle at that instant: gaps are often shorter
//! than a period, and would otherwise go to the call that spins until the next kernel has finished.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Target;
use crate::cct::{Bundle, Cct, NodeId, Site, Span, Special, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::replay::layout::WaitMetrics;

/// One device, as one process sees it.
#[derive(Default)]
pub struct Device {
    pub busy: Vec<Range<u64>>,
    pub issuers: BTreeSet<ThreadId>,
}

/// A stretch of idleness with one number of issuers.
struct Gap {
    time: Range<u64>,
    issuers: u64,
    /// One issuer's share of the gaps before it.
    before: f64,
}

struct Gaps(Vec<Gap>);

impl Gaps {
    fn new(life: &Range<u64>, busy: &[Range<u64>], issuers: impl Iterator<Item = Range<u64>>) -> Self {
        let ends =
            |time: Range<u64>, what: usize| [(time.start, what, 1i64), (time.end.max(time.start), what, -1)];
        let changes =
            busy.iter().flat_map(|time| ends(time.clone(), 0)).chain(issuers.flat_map(|life| ends(life, 1)));
        let mut changes: Vec<_> = changes.chain([(life.end, 0, 0)]).collect();
        changes.sort_unstable();
        let (mut gaps, mut counts, mut since, mut before) = (Vec::new(), [0; 2], life.start, 0.0);
        for (time, what, change) in changes {
            let time = time.min(life.end).max(since);
            if let ([0, issuers], true) = (counts, time > since) {
                gaps.push(Gap { time: since..time, issuers: issuers as u64, before });
                before += if issuers > 0 { (time - since) as f64 / issuers as f64 } else { 0.0 };
            }
            (counts[what], since) = (counts[what] + change, time);
        }
        Self(gaps)
    }

    /// An issuer's part of this instant.
    fn share_at(&self, time: u64) -> f64 {
        let gap = self.0.get(self.0.partition_point(|gap| gap.time.end <= time));
        gap.filter(|gap| gap.time.start <= time && gap.issuers > 0)
            .map_or(0.0, |gap| 1.0 / gap.issuers as f64)
    }

    /// An issuer's part of the idleness during `time`, and the part of `time` that has all of that.
    fn share_of(&self, time: &Range<u64>) -> Option<(u64, Range<u64>)> {
        let later = &self.0[self.0.partition_point(|gap| gap.time.end <= time.start)..];
        let gaps = &later[..later.partition_point(|gap| gap.time.start < time.end)];
        let (first, last) = (gaps.first()?, gaps.last()?);
        let time = time.start.max(first.time.start)..time.end.min(last.time.end);
        let until = |gap: &Gap, time: u64| {
            let within = if gap.issuers > 0 {
                time.saturating_sub(gap.time.start) as f64 / gap.issuers as f64
            } else {
                0.0
            };
            (gap.before + within).round() as u64
        };
        Some((until(last, time.end).saturating_sub(until(first, time.start)), time))
    }
}

impl Device {
    /// `owner` bears the idleness of times when no issuer was alive.
    pub fn blame(
        self,
        life: Range<u64>,
        owner: Option<ThreadId>,
        metric: MetricId,
        host: Option<WaitMetrics>,
        target: &mut Target,
    ) {
        let gaps = Gaps::new(
            &life,
            &self.busy,
            self.issuers.iter().map(|thread| target.bundles[thread.index()].thread.life.clone()),
        );
        let unknown = target.cct.root(Site::Special(Special::GpuIdle));
        for thread in &self.issuers {
            let bundle = &mut target.bundles[thread.index()];
            let Some((whole, time)) = gaps.share_of(&bundle.thread.life) else { continue };
            let mut charges = host.map_or(Vec::new(), |host| explain(&gaps, whole, bundle, host, target.cct));
            charges.push((
                unknown,
                time,
                charges.iter().fold(whole, |left, charge| left.saturating_sub(charge.2)),
            ));
            add(bundle, metric, charges);
        }
        let alone = gaps
            .0
            .iter()
            .filter(|gap| gap.issuers == 0)
            .map(|gap| (unknown, gap.time.clone(), gap.time.end - gap.time.start));
        owner
            .into_iter()
            .zip([alone])
            .for_each(|(owner, alone)| add(&mut target.bundles[owner.index()], metric, alone));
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
        busy: Vec<Range<u64>>,
        life: Range<u64>,
    ) -> Vec<Vec<(NodeId, u64)>> {
        let device = Device { busy, issuers: (0..bundles.len()).map(ThreadId::at).collect() };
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
        let busy = (0..210).map(|step| 10 * step + 3..10 * step + 10).collect();
        assert_eq!(blamed(&mut cct, vec![thread], busy, 0..2100), [vec![(prepare, 630)], vec![]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_idle_moment_is_shared_equally_among_the_issuers_that_are_alive(
            busy in vec((0..50u64, 0..9u64), 0..9),
            lives in vec((0..50u64, 0..40u64), 0..4),
        ) {
            let times = |pairs: &[(u64, u64)]| Vec::from_iter(pairs.iter().map(|(start, length)| 6 * start..6 * (start + length)));
            let (busy, lives, mut expected) = (times(&busy), times(&lives), vec![0; lives.len() + 1]);
            for moment in (30..300).step_by(6).filter(|moment| !busy.iter().any(|time| time.contains(moment))) {
                let mut alive: Vec<_> = (0..lives.len()).filter(|&thread| lives[thread].contains(&moment)).collect();
                alive.extend(alive.is_empty().then_some(lives.len()));
                alive.iter().for_each(|&thread| expected[thread] += 6 / alive.len() as u64);
            }
            let charged = blamed(&mut Cct::default(), lives.into_iter().map(living).collect(), busy, 30..300);
            prop_assert_eq!(Vec::from_iter(charged.iter().map(|charges| charges.iter().map(|charge| charge.1).sum::<u64>())), expected);
        }
    }
}
