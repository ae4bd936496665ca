//! What is measured, and cct2metrics: the sparse map from a node to its values.

use callgrove_format::record::Unit;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::cct::NodeId;
use crate::ids::id;

id! {
    /// A [`Metric`] of a profile.
    MetricId
}

/// Something that nodes have values of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    /// The name that `--metric` takes.
    pub name: String,
    /// The base unit.
    pub unit: Unit,
    /// How values combine.
    pub kind: Kind,
    /// The metric that has no values of its own, but is the sum of this one and others.
    pub part_of: Option<MetricId>,
    /// How much of it one sample stands for; zero if it is counted exactly.
    pub grain: u64,
    /// The metric whose relative error it has, where its own samples weigh very differently.
    pub follows: Option<MetricId>,
}

impl Metric {
    /// The name of the one that counts samples.
    pub const SAMPLES: &str = "samples";

    /// The names of those that GPU streams have, and threads do not.
    pub const OF_STREAMS: [&str; 2] = ["gpu-time", "gpu-copy-bytes"];

    /// A cost that stands alone.
    pub fn cost(name: &str, unit: Unit) -> Self {
        Self { name: name.to_owned(), unit, kind: Kind::Cost, part_of: None, grain: 0, follows: None }
    }
}

/// How a metric's values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Incremented, summed over threads, and included in every caller.
    Cost,
    /// Set, as a variable's size is. It is never summed.
    Property,
}

/// One node's values.
pub type MetricSet = SmallVec<[(MetricId, u64); 2]>;

/// The values of the nodes that have any.
#[derive(Clone, Debug, Default)]
pub struct Cct2Metrics {
    sets: FxHashMap<NodeId, MetricSet>,
    /// Values that need no more looking up, in a third of the room. A node may have several of a metric.
    listed: Vec<(NodeId, MetricId, u64)>,
}

impl From<Vec<(NodeId, MetricId, u64)>> for Cct2Metrics {
    fn from(mut listed: Vec<(NodeId, MetricId, u64)>) -> Self {
        listed.shrink_to_fit();
        Self { sets: FxHashMap::default(), listed }
    }
}

impl Cct2Metrics {
    /// Adds to a [`Kind::Cost`].
    #[inline]
    pub fn increment(&mut self, node: NodeId, metric: MetricId, amount: u64) {
        let value = self.value(node, metric);
        *value = value.saturating_add(amount);
    }

    /// Sets a [`Kind::Property`].
    pub fn set(&mut self, node: NodeId, metric: MetricId, value: u64) {
        *self.value(node, metric) = value;
    }

    /// The values of one metric.
    pub fn values_mut(&mut self, metric: MetricId) -> impl Iterator<Item = &mut u64> {
        let listed = self.listed.iter_mut().map(|(_, known, value)| (*known, value));
        let all = self.sets.values_mut().flatten().map(|(known, value)| (*known, value)).chain(listed);
        all.filter(move |(known, _)| *known == metric).map(|(_, value)| value)
    }

    /// Every value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, MetricId, u64)> {
        self.sets
            .iter()
            .flat_map(|(&node, set)| set.iter().map(move |&(metric, value)| (node, metric, value)))
            .chain(self.listed.iter().copied())
    }

    #[inline]
    fn value(&mut self, node: NodeId, metric: MetricId) -> &mut u64 {
        let set = self.sets.entry(node).or_default();
        let at = set.iter().position(|&(known, _)| known == metric).unwrap_or_else(|| {
            set.push((metric, 0));
            set.len() - 1
        });
        &mut set[at].1
    }
}
