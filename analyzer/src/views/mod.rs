//! Views: pure functions from a profile and a query to rows. Every output and the terminal share them.
//!
//! Each sample's cost is counted exactly once, so every view of a selection has the same total.

mod outline;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tree;

pub use outline::{Outline, Row};
pub use tree::{Cost, Item, ItemId, Tree};

use crate::ids::Id;
use crate::metrics::MetricId;

/// What to show of a profile.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// What to weigh and sort by.
    pub metric: MetricId,
    /// Whether inlined functions are frames.
    pub inlined: bool,
    /// Whether functions of one name in different binaries are one. Outputs that show only names need this.
    pub by_name: bool,
}

impl Default for Query {
    fn default() -> Self {
        Self { metric: MetricId::at(0), inlined: true, by_name: false }
    }
}
