//! The one data model that every view reads.

use callgrove_format::record::Unit;

use crate::cct::{Bundle, Cct};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::module::Module;
use crate::quality::Quality;
use crate::symbols::Symbols;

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
}

impl Profile {
    /// The metrics with their ids.
    pub fn metrics(&self) -> impl Iterator<Item = (MetricId, &Metric)> {
        self.metrics.iter().enumerate().map(|(index, metric)| (MetricId::at(index), metric))
    }

    /// What a metric is.
    pub fn metric(&self, metric: MetricId) -> &Metric {
        &self.metrics[metric.index()]
    }
}

/// Facts about a recording, fit to print.
#[derive(Clone, Debug, Default)]
pub struct RunInfo {
    /// The command line, quoted for a shell.
    pub command: String,
    /// The command's exit status, if the trace reaches its end.
    pub status: Option<u8>,
    /// The machine's name.
    pub host: String,
    /// Its kernel's release.
    pub kernel: String,
    /// Its architecture.
    pub arch: String,
    /// Its number of CPUs.
    pub cpus: u32,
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
}
