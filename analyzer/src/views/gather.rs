//! Adds up some threads' costs by node.

use super::Selection;
use super::select::each_cost;
use crate::cct::{NodeId, ThreadId};
use crate::ids::Id;
use crate::metrics::Kind;
use crate::profile::Profile;

/// The nodes that have costs, in the order of their ranks.
#[derive(Clone, Default)]
pub struct NodeCosts {
    pub ranks: Vec<u32>,
    /// For each of them, a value of every metric.
    pub values: Vec<u64>,
}

/// Has a place for every node, and leaves them clear, so that each of many small groups costs only what it touches.
pub struct Gatherer<'a> {
    profile: &'a Profile,
    /// By node, then by metric.
    values: Vec<u64>,
    touched: Vec<bool>,
}

impl<'a> Gatherer<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let nodes = profile.cct.nodes().len();
        Self { profile, values: vec![0; nodes * profile.metrics.len()], touched: vec![false; nodes] }
    }

    pub fn gather(&mut self, threads: &[ThreadId], selection: &Selection) -> NodeCosts {
        let time = selection.time();
        let (metrics, preorder, mut nodes) = (&self.profile.metrics, self.profile.preorder(), Vec::new());
        for &thread in threads {
            each_cost(self.profile, selection, thread, time.as_ref(), |node, metric, value| {
                let sum = &mut self.values[node.index() * metrics.len() + metric.index()];
                *sum = if metrics[metric.index()].kind == Kind::Cost {
                    sum.saturating_add(value)
                } else {
                    value.max(*sum)
                };
                if !std::mem::replace(&mut self.touched[node.index()], true) {
                    nodes.push(node);
                }
            });
        }
        // Reading them off is quicker than sorting, unless they are few.
        let ranked: Vec<(u32, NodeId)> = if nodes.len() > self.touched.len() / 32 {
            (0..).zip(preorder.ids.iter().copied()).filter(|(_, node)| self.touched[node.index()]).collect()
        } else {
            let mut ranked: Vec<_> = nodes.iter().map(|&node| (preorder.rank(node), node)).collect();
            ranked.sort_unstable();
            ranked
        };
        let mut values = Vec::with_capacity(ranked.len() * metrics.len());
        for (_, node) in &ranked {
            self.touched[node.index()] = false;
            values.extend(
                self.values[node.index() * metrics.len()..][..metrics.len()].iter_mut().map(std::mem::take),
            );
        }
        NodeCosts { ranks: ranked.into_iter().map(|(rank, _)| rank).collect(), values }
    }
}
