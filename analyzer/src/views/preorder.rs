//! A profile's tree with each node before its descendants and after all of its elder siblings'.
//! A node's position in that order is its *rank*.

use crate::cct::{Cct, NodeId, SiteId};
use crate::ids::Id;

pub struct Preorder {
    /// By node.
    ranks: Vec<u32>,
    /// By rank: the parent's rank, and the site.
    pub nodes: Vec<(u32, SiteId)>,
    /// By rank.
    pub ids: Vec<NodeId>,
}

impl Preorder {
    pub fn of(cct: &Cct) -> Self {
        let parents: Vec<_> = cct.nodes().map(|(_, node)| node.parent.index() as u32).collect();
        let ranks = number(&parents);
        let mut nodes = vec![(0, SiteId::at(0)); ranks.len()];
        let mut ids = vec![Cct::TOP; ranks.len()];
        for (id, node) in cct.nodes() {
            ids[ranks[id.index()] as usize] = id;
            nodes[ranks[id.index()] as usize] = (ranks[node.parent.index()], node.site);
        }
        Self { ranks, nodes, ids }
    }

    #[inline]
    pub fn rank(&self, node: NodeId) -> u32 {
        self.ranks[node.index()]
    }
}

/// Each node's rank, given each one's parent. Parents must come first.
pub fn number(parents: &[u32]) -> Vec<u32> {
    let mut sizes = vec![1; parents.len()];
    for (node, &parent) in parents.iter().enumerate().skip(1).rev() {
        sizes[parent as usize] += sizes[node];
    }
    let (mut ranks, mut next_free) = (vec![0; parents.len()], vec![1; parents.len()]);
    for (node, &parent) in parents.iter().enumerate().skip(1) {
        ranks[node] = next_free[parent as usize];
        next_free[parent as usize] += sizes[node];
        next_free[node] = ranks[node] + 1;
    }
    ranks
}
