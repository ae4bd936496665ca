//! Which metrics a trace's events make, and in what order.

use callgrove_format::record::{Trigger, Unit};

use super::state::State;
use crate::cct::Bundle;
use crate::ids::Id;
use crate::metrics::{Kind, Metric, MetricId};
use crate::text::printable;

/// The metrics of a recording of `wall-time`.
#[derive(Clone, Copy)]
pub struct WaitMetrics {
    pub wall: MetricId,
    pub cpu: MetricId,
    pub off_cpu: MetricId,
    pub idle: MetricId,
}

#[derive(Clone, Copy)]
pub struct HeapMetrics {
    pub bytes: MetricId,
    pub count: MetricId,
    pub leaked: MetricId,
    pub peak: MetricId,
    /// The mean bytes between samples.
    pub period: u64,
}

#[derive(Clone, Copy)]
pub struct GpuMetrics {
    pub time: MetricId,
    pub idle: MetricId,
    pub bytes: MetricId,
}

pub struct Layout {
    /// Each event's, then a variable's size if there are any, then the count of samples.
    pub metrics: Vec<Metric>,
    /// By event, its first metric, or the first of all if it has none.
    pub first: Vec<MetricId>,
    pub waits: Option<WaitMetrics>,
    pub heap: Option<HeapMetrics>,
    pub gpu: Option<GpuMetrics>,
    /// Bytes read and written.
    pub io: Option<[MetricId; 2]>,
    pub size: Option<MetricId>,
    pub counter: MetricId,
}

impl Layout {
    pub fn of(state: &State) -> Self {
        let mut metrics = Vec::new();
        let mut add = |name: &str, unit| {
            metrics.push(Metric::cost(name, unit));
            MetricId::at(metrics.len() - 1)
        };
        let (mut first, mut heap, mut io, mut wall, mut cpu) = (Vec::new(), None, None, None, None);
        let mut gpu = None;
        for (event, counts) in state.run.events.iter().zip(&state.counts) {
            first.push(match counts.method.trigger {
                Trigger::Allocation => {
                    let (bytes, count) = (add("heap-bytes", Unit::Bytes), add("heap-count", Unit::Count));
                    let [leaked, peak] = ["heap-leaked", "heap-peak"].map(|name| add(name, Unit::Bytes));
                    heap.insert(HeapMetrics { bytes, count, leaked, peak, period: event.period.max(1) }).bytes
                }
                Trigger::Transfer => {
                    io.insert(["read-bytes", "write-bytes"].map(|name| add(name, Unit::Bytes)))[0]
                }
                Trigger::Issue => {
                    let [time, idle] = ["gpu-time", "gpu-idle"].map(|name| add(name, Unit::Nanoseconds));
                    gpu.insert(GpuMetrics { time, idle, bytes: add("gpu-copy-bytes", Unit::Bytes) }).time
                }
                Trigger::Creation => MetricId::at(0),
                Trigger::Blocking => *wall.insert(add("wall-time", event.unit)),
                _ if event.name == "cpu-time" => *cpu.insert(add("cpu-time", event.unit)),
                _ => add(&printable(event.name.as_bytes()), event.unit),
            });
        }
        let waits = wall.zip(cpu).map(|(wall, cpu)| {
            let [off_cpu, idle] = ["off-cpu", "idle"].map(|name| add(name, Unit::Nanoseconds));
            WaitMetrics { wall, cpu, off_cpu, idle }
        });
        let size = state.has_data_mappings.then(|| add("size", Unit::Bytes));
        let counter = add(Metric::SAMPLES, Unit::Count);
        size.into_iter().for_each(|size| metrics[size.index()].kind = Kind::Property);
        for waits in waits.iter() {
            [waits.cpu, waits.off_cpu]
                .into_iter()
                .for_each(|part| metrics[part.index()].part_of = Some(waits.wall));
        }
        Self { metrics, first, waits, heap, gpu, io, size, counter }
    }

    /// The metrics, with what a sample of each stands for.
    pub fn into_grained(self, state: &State, bundles: &[Bundle]) -> Vec<Metric> {
        let Self { mut metrics, first, waits, heap, gpu, counter, .. } = self;
        let mut sums = vec![(0.0, 0.0); metrics.len()];
        for sample in bundles.iter().flat_map(|bundle| &bundle.samples) {
            let ((sum, squares), weight) = (&mut sums[sample.metric.index()], sample.weight as f64);
            (*sum, *squares) = (*sum + weight, *squares + weight * weight);
        }
        let mut set = |metric: MetricId, grain| metrics[metric.index()].grain = grain;
        for ((event, counts), metric) in state.run.events.iter().zip(&state.counts).zip(first) {
            let (sum, squares) = sums[metric.index()];
            // A sum of samples varies with their squares, so the heavy ones count for more.
            let grain = if sum > 0.0 { (squares / sum).round() as u64 } else { event.period };
            match (counts.method.trigger, waits) {
                (Trigger::Blocking, Some(waits)) => [waits.wall, waits.off_cpu, waits.idle]
                    .into_iter()
                    .chain(gpu.map(|gpu| gpu.idle))
                    .for_each(|metric| set(metric, event.period)),
                (trigger, _) if trigger.is_call() => {}
                _ => set(metric, grain),
            }
        }
        set(counter, 1);
        if let Some(heap) = heap.filter(|heap| heap.period > 1) {
            [heap.bytes, heap.leaked, heap.peak].into_iter().for_each(|metric| set(metric, heap.period));
            metrics[heap.count.index()].follows = Some(heap.bytes);
        }
        metrics
    }
}
