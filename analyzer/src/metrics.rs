//! What is measured, and cct2metrics: the sparse map from a node to its values.

use callgrove_format::record::Unit;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cct::NodeId;
use crate::ids::id;

id! {
    /// A [`Metric`] of a profile.
    MetricId
}

/// Something that nodes have values of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// The name that `--metric` takes.
    pub name: String,
    /// The base unit.
    pub unit: Unit,
    /// How values combine.
    pub kind: Kind,
}

/// How a metric's values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    /// Multiplies a metric's values by a fraction, rounding down, and returns how much that took away.
    pub fn scale_down(&mut self, metric: MetricId, numerator: u64, denominator: u64) -> u64 {
        let values = self.sets.values_mut().flatten().filter(|(known, _)| *known == metric);
        values.fold(0, |removed, (_, value)| {
            let scaled = (u128::from(*value) * u128::from(numerator) / u128::from(denominator)) as u64;
            removed.saturating_add(std::mem::replace(value, scaled) - scaled)
        })
    }

    /// Every value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, MetricId, u64)> {
        self.sets
            .iter()
            .flat_map(|(&node, set)| set.iter().map(move |&(metric, value)| (node, metric, value)))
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
