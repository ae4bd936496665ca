//! Charges time off the CPU, and the idleness that it makes, to the samples that tell where.

use std::ops::Range;

use callgrove_format::record::{OffCpu, Trigger, Waited};

use super::layout::WaitMetrics;
use super::state::State;
use crate::cct::{Bundle, Cct, NodeId, Sample, Site, Span, Special};

/// A thread has run for at most about this many periods, in quarters, when its next sample comes.
/// Beyond that it was where no sample could be taken.
const USUAL_GAP: u64 = 5;

/// Why a thread may run for longer than that with no sample.
#[derive(Clone, Copy, PartialEq)]
enum Gaps {
    /// It moved between CPUs, each of which counts towards a sample of its own.
    ByChance,
    InKernel,
    /// The agent's timer did not fire.
    Unobserved,
}

/// Each bundle's samples must be in the order of time.
pub fn charge(state: &State, metrics: WaitMetrics, cct: &mut Cct, bundles: &mut [Bundle]) {
    let gaps = if state.counts.iter().any(|counts| counts.method.trigger == Trigger::Timer) {
        Gaps::Unobserved
    } else if state.run.events.iter().any(|event| event.name == "cpu-time" && event.kernel) {
        Gaps::ByChance
    } else {
        Gaps::InKernel
    };
    for (bundle, (waits, sums)) in bundles.iter_mut().zip(&state.waits) {
        let of = |metric| bundle.samples.iter().filter(|sample| sample.metric == metric).copied().collect();
        let mut thread = Thread {
            start: state.run.start,
            metrics,
            stacks: of(metrics.wall),
            ticks: of(metrics.cpu),
            cct,
            bundle,
        };
        waits.iter().for_each(|wait| thread.wait(wait));
        for (at, own) in sums.iter().enumerate() {
            thread.sums(own, &sums[at..], gaps);
        }
        bundle.waits.sort_by_key(|wait| wait.time.end);
    }
}

struct Thread<'a> {
    start: u64,
    metrics: WaitMetrics,
    /// Where it was found blocked, and its samples of CPU time.
    stacks: Vec<Sample>,
    ticks: Vec<Sample>,
    cct: &'a mut Cct,
    bundle: &'a mut Bundle,
}

impl Thread<'_> {
    fn until(&self, time: u64, length: u64) -> Range<u64> {
        let end = time.saturating_sub(self.start);
        end.saturating_sub(length)..end
    }

    fn special(&mut self, special: Special) -> NodeId {
        self.cct.root(Site::Special(special))
    }

    fn wait(&mut self, wait: &Waited) {
        let (time, metric, weight) =
            (self.until(wait.time, wait.duration), self.metrics.off_cpu, wait.duration);
        let stack =
            self.stacks[..self.stacks.partition_point(|stack| stack.time <= time.end)].last().copied();
        let node = stack.map_or_else(|| self.special(Special::Lost), |stack| stack.node);
        self.bundle.metrics.increment(node, metric, weight);
        self.bundle.waits.push(Span { time, node, metric, weight });
    }

    /// `onward` are the thread's records from this one on.
    fn sums(&mut self, sums: &OffCpu, onward: &[OffCpu], gaps: Gaps) {
        let (time, WaitMetrics { off_cpu, idle, .. }) = (self.until(sums.time, sums.span), self.metrics);
        let next = self.ticks.get(self.ticks.partition_point(|tick| tick.time < time.end)).copied();
        // Only the last record before a sample has the whole of the gap.
        let gap_end = next.map_or(u64::MAX, |tick| tick.time.saturating_add(self.start));
        let ran = onward[..onward.partition_point(|later| later.time <= gap_end)].last().unwrap_or(sums).ran;
        // The part of an amount that the next sample stands for.
        let sampled = |amount: u64| match next {
            Some(tick) if gaps == Gaps::ByChance || ran / USUAL_GAP <= tick.weight / 4 => amount,
            Some(tick) => (u128::from(amount) * u128::from(tick.weight) / u128::from(ran)) as u64,
            None => 0,
        };
        let (blame, preempted) = (sampled(sums.blame), sampled(sums.preempted));
        let unsampled = if next.is_none() && ran <= self.ticks.last().map_or(u64::MAX, |tick| 2 * tick.weight)
        {
            Special::TooShort
        } else if gaps == Gaps::InKernel {
            Special::KernelNotSampled
        } else {
            Special::NotObserved
        };
        let at_tick = next.map_or(Cct::TOP, |tick| tick.node);
        for (parent, special, metric, weight) in [
            (Cct::TOP, Some(Special::Idle), off_cpu, sums.missed),
            (at_tick, Some(Special::Preempted), off_cpu, preempted),
            (
                Cct::TOP,
                Some(Special::Preempted),
                off_cpu,
                sums.displaced.saturating_add(sums.preempted - preempted),
            ),
            (at_tick, None, idle, blame),
            (Cct::TOP, Some(unsampled), idle, sums.blame - blame),
            (Cct::TOP, Some(Special::Idle), idle, sums.unblamed),
        ] {
            if weight > 0 {
                let site = special.map(|special| self.cct.site_id(Site::Special(special)));
                let node = site.map_or(parent, |site| self.cct.child(parent, site));
                self.bundle.metrics.increment(node, metric, weight);
                self.bundle.spread.push(Span { time: time.clone(), node, metric, weight });
            }
        }
    }
}
