//! The one data model that every view reads.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::OnceLock;

use callgrove_format::record::{System, Trigger, Unit};

use crate::cct::{Bundle, Cct, ThreadId};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::module::Module;
use crate::quality::Quality;
use crate::symbols::Symbols;
use crate::views::{NodeCosts, Preorder};

/// A recording, unwound and named.
#[derive(Default)]
pub struct Profile {
    /// What was recorded.
    pub info: RunInfo,
    /// What was measured. The first is the default.
    pub metrics: Vec<Metric>,
    /// The call paths.
    pub cct: Cct,
    /// Each thread's costs.
    pub bundles: Vec<Bundle>,
    /// The frames of each site.
    pub symbols: Symbols,
    /// How far to trust it.
    pub quality: Quality,
    /// The binaries, for whatever needs their code.
    pub(crate) modules: Vec<Module>,
    /// At some times of the recording, how much of the first event had gone unsampled so far.
    pub(crate) unsampled: Vec<(u64, u64)>,
    /// The position of the metric whose samples show best what ran when.
    pub(crate) pacemaker: usize,
    /// The metrics whose samples have data addresses.
    pub(crate) addressed: BTreeSet<MetricId>,
    pub(crate) preorder: OnceLock<Preorder>,
    /// The costs of all threads together, which most selections start from.
    pub(crate) all_costs: OnceLock<NodeCosts>,
    pub(crate) with_loops: OnceLock<Symbols>,
}

impl Profile {
    /// Why threads cannot be hung under their creators.
    pub const NO_CREATORS: &str = "the creation of threads was not recorded; record with -e threads";
    /// Why there is no view of data.
    pub const NO_ADDRESSES: &str = "no sample has a data address; record with -e page-faults -e heap";
    /// Why nothing can be placed in time.
    pub const NO_TIMES: &str = "this kind of input has no times; record with `rec` to get them";

    /// Whether its costs have times.
    pub fn has_times(&self) -> bool {
        self.quality.foreign.is_none()
    }

    /// The metrics with their ids.
    pub fn metrics(&self) -> impl Iterator<Item = (MetricId, &Metric)> {
        self.metrics.iter().enumerate().map(|(index, metric)| (MetricId::at(index), metric))
    }

    /// What a metric is.
    pub fn metric(&self, metric: MetricId) -> &Metric {
        &self.metrics[metric.index()]
    }

    /// A thread's bundle.
    pub fn bundle(&self, thread: ThreadId) -> &Bundle {
        &self.bundles[thread.index()]
    }

    /// The metric that counts samples, which is the last. Another tool's profile may have none.
    pub fn sample_counter(&self) -> Option<MetricId> {
        self.metrics().last().filter(|(_, metric)| metric.name == Metric::SAMPLES).map(|(id, _)| id)
    }

    /// The nanoseconds between a running thread's samples, if they are taken by time; else 0.
    pub fn sample_period(&self) -> u64 {
        let clocks = self.info.events.iter().filter(|event| event.unit == Unit::Nanoseconds);
        clocks.map(|event| event.period).max().unwrap_or(0)
    }

    /// The metric to weigh the data view by: `wanted` if it has data addresses, or else the first that does.
    pub fn metric_with_addresses(&self, wanted: MetricId) -> Option<MetricId> {
        let first = *self.addressed.first()?;
        Some(if self.addressed.contains(&wanted) || Some(wanted) == self.sample_counter() {
            wanted
        } else {
            first
        })
    }

    /// Whether the creation of threads was recorded.
    pub fn knows_creators(&self) -> bool {
        self.info.events.iter().any(|event| event.trigger == Trigger::Creation)
    }

    /// The symbols with a frame for each loop. Finding those takes a while, the first time.
    pub fn symbols_with_loops(&self) -> &Symbols {
        self.with_loops.get_or_init(|| self.symbols.with_loops(&self.cct, &self.modules))
    }

    pub(crate) fn preorder(&self) -> &Preorder {
        self.preorder.get_or_init(|| Preorder::of(&self.cct))
    }

    /// The fraction of what went unsampled during `life` that had done so by `time`.
    pub(crate) fn unsampled_by(&self, life: &Range<u64>, time: u64) -> f64 {
        let so_far = |time: u64| {
            let (before, after) =
                self.unsampled.split_at(self.unsampled.partition_point(|&(at, _)| at <= time));
            let (from, low) = before.last().copied().unwrap_or_default();
            let rise =
                |&(to, high): &(u64, u64)| (high - low) as f64 * (time - from) as f64 / (to - from) as f64;
            low as f64 + after.first().map_or(0.0, rise)
        };
        match so_far(life.end) - so_far(life.start) {
            whole if whole > 0.0 => (so_far(time) - so_far(life.start)) / whole,
            _ => (time - life.start) as f64 / (life.end - life.start) as f64,
        }
    }
}

/// Facts about a recording, fit to print.
#[derive(Clone, Debug, Default)]
pub struct RunInfo {
    /// The command line, quoted for a shell.
    pub command: String,
    /// The command's exit status, if the trace reaches its end.
    pub status: Option<u8>,
    /// Whether the recording ended in good order.
    pub has_end: bool,
    /// For how many nanoseconds it was paused.
    pub paused: u64,
    /// The machine's name.
    pub host: String,
    /// Its kernel's release.
    pub kernel: String,
    /// Its architecture.
    pub arch: String,
    /// Its number of CPUs.
    pub cpus: u32,
    /// Its hardware, and what the user could record on it, where the trace says.
    pub system: Option<System>,
    /// When recording began, in nanoseconds since 1970.
    pub started: u64,
    /// How long it lasted, in nanoseconds.
    pub duration: u64,
    /// What triggered samples.
    pub events: Vec<EventInfo>,
    /// The input's size in bytes.
    pub size: u64,
}

/// How an event was sampled.
#[derive(Clone, Debug)]
pub struct EventInfo {
    /// Its name.
    pub name: String,
    /// The amount between two samples.
    pub period: u64,
    /// What the period is in.
    pub unit: Unit,
    /// Whether user code was sampled.
    pub user: bool,
    /// Whether the kernel was sampled.
    pub kernel: bool,
    /// What triggered its samples.
    pub trigger: Trigger,
    /// The kernel's `precise_ip`.
    pub precision: u8,
    /// The fraction of the time for which it had a hardware counter, if that was not all of it.
    pub share: Option<f64>,
}
