//! One thread's costs, and when they were incurred.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::NodeId;
use crate::ids::id;
use crate::metrics::{Cct2Metrics, MetricId};
use crate::profile::RunId;

id! {
    /// A [`Bundle`] of a profile.
    ThreadId
}

/// Who a bundle belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// The recording that it is of.
    pub run: RunId,
    /// The process id. Zero marks the bundle for costs that belong to no one thread.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// The thread's last name.
    pub name: String,
    /// The name of the program that its process ran last.
    pub process: String,
    /// When it began and ended, in nanoseconds of the recording.
    pub life: Range<u64>,
}

impl Thread {
    /// The name of the bundle for costs that belong to no one thread.
    pub const NO_ONE: &str = "<no one thread>";

    /// Whether it is no thread, but a stream of a GPU.
    pub fn is_stream(&self) -> bool {
        self.tid == 0 && self.pid != 0
    }

    /// Its name and id.
    pub fn label(&self) -> String {
        if self.is_stream() { self.name.clone() } else { Self::describe(&self.name, self.tid) }
    }

    /// Its process's name and id.
    pub fn process_label(&self) -> String {
        Self::describe(&self.process, self.pid)
    }

    fn describe(name: &str, id: u32) -> String {
        if id == 0 && name.is_empty() {
            Self::NO_ONE.to_owned()
        } else {
            format!("{name} ({id})").trim_start().to_owned()
        }
    }
}

/// One sample, for what depends on when it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// In nanoseconds of the recording.
    pub time: u64,
    /// How much of `metric` it stands for.
    pub weight: u64,
    /// Its call path.
    pub node: NodeId,
    /// Its event's metric.
    pub metric: MetricId,
}

/// A cost that is spread evenly over a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// In nanoseconds of the recording.
    pub time: Range<u64>,
    /// Its call path.
    pub node: NodeId,
    /// Its metric.
    pub metric: MetricId,
    /// How much.
    pub weight: u64,
}

impl Span {
    /// The part of its weight that falls in `time`. Those of adjoining times add up.
    pub fn part_in(&self, time: &Range<u64>) -> u64 {
        let Range { start, end } = self.time;
        let before = |time: u64| match time {
            _ if time <= start => 0,
            _ if time >= end => self.weight,
            _ => (u128::from(self.weight) * u128::from(time - start) / u128::from(end - start)) as u64,
        };
        before(time.end).saturating_sub(before(time.start))
    }
}

/// One thread's part of the tree: the nodes that have its metrics, and the paths and roots above them.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// Whose it is.
    pub thread: Thread,
    /// Its costs.
    pub metrics: Cct2Metrics,
    /// The samples behind those costs, in the order of time.
    pub samples: Vec<Sample>,
    /// The costs that have no samples.
    pub unsampled: Vec<(NodeId, MetricId, u64)>,
    /// The times for which it was blocked at a known place or, as a stream, at work; in order.
    pub waits: Vec<Span>,
    /// The costs whose times are known only roughly.
    pub spread: Vec<Span>,
    /// The costs that have a data address, again, under `<data>`.
    pub data: Option<Box<Bundle>>,
    /// For the nodes of both, the same paths under the one that created the thread.
    pub hung: FxHashMap<NodeId, NodeId>,
}

impl Bundle {
    /// Multiplies an event's costs by a fraction, rounding down, and returns their new sum.
    pub fn scale(&mut self, metric: MetricId, numerator: u64, denominator: u64) -> u64 {
        let scale = |value: &mut u64| {
            *value = (u128::from(*value) * u128::from(numerator) / u128::from(denominator))
                .try_into()
                .unwrap_or(u64::MAX);
            *value
        };
        let samples =
            self.samples.iter_mut().filter(|sample| sample.metric == metric).map(|sample| &mut sample.weight);
        let unsampled = self.unsampled.iter_mut().filter(|cost| cost.1 == metric).map(|cost| &mut cost.2);
        samples.chain(unsampled).for_each(|value| _ = scale(value));
        self.metrics.values_mut(metric).map(scale).fold(0, u64::saturating_add)
    }

    /// Does `change` to it, and to its costs by variable.
    pub fn with_data(&mut self, mut change: impl FnMut(&mut Self)) {
        self.data.iter_mut().for_each(|data| change(data));
        change(self);
    }

    /// Gives its nodes and metrics the ids that they have in another profile.
    pub fn renumber(&mut self, node: impl Fn(NodeId) -> NodeId, metric: impl Fn(MetricId) -> MetricId) {
        self.hung = self.hung.iter().map(|(&from, &to)| (node(from), node(to))).collect();
        let cost = |(at, of, value)| (node(at), metric(of), value);
        self.with_data(|costs| {
            costs.metrics = Vec::from_iter(costs.metrics.iter().map(cost)).into();
            costs.unsampled.iter_mut().for_each(|unsampled| *unsampled = cost(*unsampled));
            for sample in &mut costs.samples {
                (sample.node, sample.metric) = (node(sample.node), metric(sample.metric));
            }
            for span in costs.waits.iter_mut().chain(&mut costs.spread) {
                (span.node, span.metric) = (node(span.node), metric(span.metric));
            }
        });
    }

    /// Moves everything later.
    pub fn delay(&mut self, by: u64) {
        let later =
            |time: &mut Range<u64>| *time = time.start.saturating_add(by)..time.end.saturating_add(by);
        later(&mut self.thread.life);
        self.with_data(|costs| {
            costs.samples.iter_mut().for_each(|sample| sample.time = sample.time.saturating_add(by));
            costs.waits.iter_mut().chain(&mut costs.spread).for_each(|span| later(&mut span.time));
        });
    }

    /// Frees what only `--time` and the timeline need.
    pub fn forget_times(&mut self) {
        self.with_data(|costs| (costs.samples, costs.waits, costs.spread) = Default::default());
    }

    /// The samples taken during `time`.
    pub fn samples_in(&self, time: &Range<u64>) -> &[Sample] {
        let first = self.samples.partition_point(|sample| sample.time < time.start);
        &self.samples[first..self.samples.partition_point(|sample| sample.time < time.end).max(first)]
    }
}
