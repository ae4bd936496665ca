//! A thread's selected costs in the order of time.

use std::collections::BTreeMap;

use super::select::each_cost;
use super::{InstanceId, Scope};
use crate::cct::ThreadId;
use crate::metrics::MetricId;

/// A cost at an instant.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// In nanoseconds of the recording.
    pub time: u64,
    /// The end of its path.
    pub instance: InstanceId,
    /// How much.
    pub weight: u64,
}

impl Scope<'_> {
    /// They add up to the thread's cost. What lasts is halved between its two ends, and what has no time
    /// is at the thread's end.
    pub fn moments(&self, thread: ThreadId, metric: MetricId) -> Vec<Moment> {
        let (profile, selection, leaf) = (self.profile, &self.selection, self.leaves_of(thread));
        let (own, selected) = (profile.bundle(thread), selection.time());
        let mut untimed = BTreeMap::<InstanceId, u64>::new();
        each_cost(profile, selection, thread, selected.as_ref(), |node, of, value| {
            if let Some(instance) = leaf(node).filter(|_| of == metric) {
                untimed.entry(instance).and_modify(|sum| *sum = sum.saturating_add(value)).or_insert(value);
            }
        });
        let (time, mut moments) = (selected.unwrap_or(0..u64::MAX), Vec::new());
        let mut place = |time, node, weight: u64| {
            let instance = leaf(selection.place(own, node));
            if let Some((instance, left)) =
                instance.and_then(|instance| Some((instance, untimed.get_mut(&instance)?)))
            {
                let weight = weight.min(*left);
                *left -= weight;
                moments.push(Moment { time, instance, weight });
            }
        };
        let counts = |of: MetricId| of == metric || profile.metric(of).part_of == Some(metric);
        let Some(bundle) = selection.costs(own) else { return Vec::new() };
        for sample in bundle.samples_in(&time) {
            if counts(sample.metric) {
                place(sample.time, sample.node, sample.weight);
            } else if profile.sample_counter_of(thread) == Some(metric) {
                place(sample.time, sample.node, 1);
            }
        }
        for span in bundle.waits.iter().chain(&bundle.spread).filter(|span| counts(span.metric)) {
            let weight = span.part_in(&time);
            place(span.time.start.max(time.start), span.node, weight / 2);
            place(span.time.end.min(time.end), span.node, weight - weight / 2);
        }
        let time = own.thread.life.end.min(time.end);
        moments.extend(untimed.into_iter().map(|(instance, weight)| Moment { time, instance, weight }));
        moments.retain(|moment| moment.weight > 0);
        moments.sort_by_key(|moment| moment.time);
        moments
    }
}
