//! The one data model that every view reads.

mod comparison;
mod finish;
mod merge;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use callgrove_format::record::{Trigger, Unit};
pub use comparison::Comparison;
pub(crate) use merge::{Merger, NamedSites};
pub use run::{EventInfo, Run, RunId, RunInfo};

use crate::cct::{Bundle, Cct, ThreadId};
use crate::ids::Id;
use crate::metrics::{Kind, Metric, MetricId};
use crate::module::Module;
use crate::quality::Quality;
use crate::symbols::{Location, Symbols};
use crate::views::{NodeCosts, Preorder};

/// Recordings, unwound and named.
///
/// A reader makes one with only its runs and their costs. Those are merged, and then [`finish`](Self::finish)ed.
#[derive(Default)]
pub struct Profile {
    /// What was recorded, in all.
    pub info: RunInfo,
    /// The recordings, with those of the base last.
    pub runs: Vec<Run>,
    /// How they are matched with the base, if there is one.
    pub comparison: Option<Comparison>,
    /// What was measured. The first is the default, and the base's come last.
    pub metrics: Vec<Metric>,
    /// The call paths.
    pub cct: Cct,
    /// Each thread's costs.
    pub bundles: Vec<Bundle>,
    /// The frames of each site.
    pub symbols: Symbols,
    /// How far to trust it.
    pub quality: Quality,
    /// How it was asked to be shown when it was packed.
    pub presets: Presets,
    /// The binaries, for whatever needs their code.
    pub(crate) modules: Vec<Arc<Module>>,
    /// The metrics whose samples have data addresses.
    pub(crate) addressed: BTreeSet<MetricId>,
    pub(crate) preorder: OnceLock<Preorder>,
    /// The costs of all threads together, which most selections start from.
    pub(crate) all_costs: OnceLock<NodeCosts>,
    pub(crate) with_loops: OnceLock<Symbols>,
}

/// The options that remove frames. A pack keeps every frame, and these with them.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Presets {
    /// The patterns of `--hide`.
    pub hide: BTreeSet<String>,
    /// `--no-inline`.
    pub no_inline: bool,
    /// `--collapse-recursion`.
    pub collapse_recursion: bool,
}

impl Presets {
    /// Applies the other's too.
    pub fn add(&mut self, other: Self) {
        self.hide.extend(other.hide);
        self.no_inline |= other.no_inline;
        self.collapse_recursion |= other.collapse_recursion;
    }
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
        !self.info.timeless
    }

    /// The metrics with their ids.
    pub fn metrics(&self) -> impl Iterator<Item = (MetricId, &Metric)> {
        self.metrics.iter().enumerate().map(|(index, metric)| (MetricId::at(index), metric))
    }

    /// The metrics that are not the base's.
    pub fn own_metrics(&self) -> &[Metric] {
        &self.metrics
            [..self.comparison.as_ref().map_or(self.metrics.len(), |comparison| comparison.twins.len())]
    }

    /// The metrics that add up, each followed by the base's as `NAME.base`.
    pub fn named_costs(&self) -> impl Iterator<Item = (MetricId, String)> {
        let own =
            self.metrics().take(self.own_metrics().len()).filter(|(_, metric)| metric.kind == Kind::Cost);
        own.flat_map(|(id, Metric { name, .. })| {
            [(id, name.clone())].into_iter().chain(self.twin(id).map(|twin| (twin, format!("{name}.base"))))
        })
    }

    /// The base's counterpart of a metric.
    pub fn twin(&self, metric: MetricId) -> Option<MetricId> {
        *self.comparison.as_ref()?.twins.get(metric.index())?
    }

    /// A place in the source, in the file that stands for its own if that is the base's.
    #[inline]
    pub fn matched(&self, at: Location) -> Location {
        self.comparison.as_ref().map_or(at, |comparison| Location { file: comparison.file(at.file), ..at })
    }

    /// The recording that a thread is of.
    pub fn run_of(&self, thread: ThreadId) -> &Run {
        &self.runs[self.bundle(thread).thread.run.index()]
    }

    /// Whether either side has several recordings.
    pub fn has_ranks(&self) -> bool {
        self.runs.len() > 1 + usize::from(self.comparison.is_some())
    }

    /// Puts before the name of a thread, or of its process, what tells it from those of other recordings.
    pub fn qualified(&self, thread: ThreadId, name: String) -> String {
        match (self.run_of(thread), self.has_ranks()) {
            (Run { is_base: false, .. }, false) => name,
            (Run { is_base: true, .. }, false) => format!("base: {name}"),
            (run, true) => format!("{}rank {}: {name}", if run.is_base { "base " } else { "" }, run.number),
        }
    }

    /// A thread's name and id.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        self.qualified(thread, self.bundle(thread).thread.label())
    }

    /// What a metric is.
    pub fn metric(&self, metric: MetricId) -> &Metric {
        &self.metrics[metric.index()]
    }

    /// A thread's bundle.
    pub fn bundle(&self, thread: ThreadId) -> &Bundle {
        &self.bundles[thread.index()]
    }

    /// The metric that counts samples. Another tool's profile may have none.
    pub fn sample_counter(&self) -> Option<MetricId> {
        self.own_metrics().iter().position(|metric| metric.name == Metric::SAMPLES).map(MetricId::at)
    }

    /// The one that counts a thread's, which is another in the base.
    pub fn sample_counter_of(&self, thread: ThreadId) -> Option<MetricId> {
        self.run_of(thread)
            .metrics
            .iter()
            .copied()
            .find(|&metric| self.metric(metric).name == Metric::SAMPLES)
    }

    /// The nanoseconds between a running thread's samples, if they are taken by time; else 0.
    pub fn sample_period(&self) -> u64 {
        let clocks = self
            .info
            .events
            .iter()
            .filter(|event| event.unit == Unit::Nanoseconds && !event.trigger.is_call());
        clocks.map(|event| event.period).max().unwrap_or(0)
    }

    /// The metric to weigh the data view by: `wanted` if it has data addresses, or else the first that does.
    pub fn metric_with_addresses(&self, wanted: MetricId) -> Option<MetricId> {
        let first = *self.addressed.first().filter(|first| first.index() < self.own_metrics().len())?;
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
}
