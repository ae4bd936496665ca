//! Calling-context trees. A node is a call path down to one call site or instruction.
//!
//! Paths are interned in one arena that every thread's [`Bundle`] shares, so ten thousand threads
//! cost what they touched. A node's parent always comes before it.

mod bundle;

pub use bundle::{Bundle, Sample, Span, Thread, ThreadId};
use callgrove_format::address::{Address, FileOffset};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::ids::{Id, Interner, id};
use crate::module::ModuleId;

id! {
    /// A node of a [`Cct`].
    NodeId
}
id! {
    /// A distinct [`Site`] of a [`Cct`].
    SiteId
}

id! {
    /// A distinct name that a JIT compiler gave.
    JitId
}

id! {
    /// A distinct name of something that holds data.
    VariableId
}

/// What a node stands for. A caller's address lies within its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// The node above all roots.
    Top,
    /// The root of stacks that reach the program's entry point.
    ProgramStart,
    /// The root of stacks that reach the start of a thread.
    ThreadStart,
    /// A root that shows as a frame.
    Special(Special),
    /// An instruction in a binary.
    Code(ModuleId, FileOffset),
    /// An instruction in the kernel.
    Kernel(Address),
    /// A function that a JIT compiler made and named.
    Jit(JitId),
    /// A place whose frames another tool named, by its number.
    Named(u32),
    /// A kernel or a copy on a GPU, by the number of its name.
    Gpu(u32),
    /// What owned the data that the paths below this touched.
    Variable(VariableId),
    /// The frames above this come from separate reads of the stack, and those below from the sample.
    Joint,
    /// An instruction in memory that no binary backs, and that has no name.
    Anonymous,
    /// An instruction outside every known mapping.
    Unknown,
}

/// The nodes that hold what no complete call path can be charged with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Special {
    /// Stacks that could not be followed to their root.
    Partial,
    /// What the counter saw in the kernel, where this recording did not sample.
    KernelNotSampled,
    /// The same for user code.
    UserNotSampled,
    /// What threads did between their last sample and their end.
    TooShort,
    /// The estimated cost of dropped samples.
    Lost,
    /// What happened while the kernel had suspended sampling.
    Throttled,
    /// CPU time for which no sample fired: process teardown, setuid programs, a paused virtual CPU.
    NotObserved,
    /// Waits whose stacks were not caught, and idleness while no thread ran.
    Idle,
    /// Time spent waiting for a CPU. Where the place is known, this ends that path.
    Preempted,
    /// The root of the costs by variable.
    Data,
    /// Ends the path of memory that was mapped, and not allocated.
    Mapped,
    /// Time for which a GPU did nothing, and no code can be charged.
    GpuIdle,
}

impl Special {
    /// The name that every output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Partial => "<partial call paths>",
            Self::KernelNotSampled => "<kernel, not sampled>",
            Self::UserNotSampled => "<user, not sampled>",
            Self::TooShort => "<too short to sample>",
            Self::Lost => "<lost samples>",
            Self::Throttled => "<throttled>",
            Self::NotObserved => "<not observed>",
            Self::Idle => "<idle>",
            Self::Preempted => "<preempted>",
            Self::Data => "<data>",
            Self::Mapped => "<mmap>",
            Self::GpuIdle => "<gpu idle>",
        }
    }
}

/// A node's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The caller. The top is its own parent.
    pub parent: NodeId,
    /// What the node stands for.
    pub site: SiteId,
}

/// The arena of call paths.
#[derive(Clone, Debug)]
pub struct Cct {
    sites: Interner<SiteId, Site>,
    nodes: Vec<Node>,
    /// By node, its first child with that child's site, or else the top. Most have no other, and need no hashing.
    firsts: Vec<(SiteId, NodeId)>,
    others: FxHashMap<Node, NodeId>,
}

impl Default for Cct {
    fn default() -> Self {
        let mut sites = Interner::default();
        let site = sites.intern(Site::Top);
        let (nodes, firsts) = (vec![Node { parent: Self::TOP, site }], vec![(site, Self::TOP)]);
        Self { sites, nodes, firsts, others: FxHashMap::default() }
    }
}

impl Cct {
    /// The node above all roots.
    pub const TOP: NodeId = NodeId(0);

    /// The id of a site, which is added if it is new.
    pub fn site_id(&mut self, site: Site) -> SiteId {
        self.sites.intern(site)
    }

    /// The node for `site` under `parent`, which is added if it is new.
    #[inline]
    pub fn child(&mut self, parent: NodeId, site: SiteId) -> NodeId {
        let (node, new) = (Node { parent, site }, NodeId::at(self.nodes.len()));
        let child = match &mut self.firsts[parent.index()] {
            first @ (_, Self::TOP) => {
                *first = (site, new);
                new
            }
            &mut (known, first) if known == site => return first,
            _ => *self.others.entry(node).or_insert(new),
        };
        if child == new {
            self.nodes.push(node);
            self.firsts.push((site, Self::TOP));
        }
        child
    }

    /// The node for `site` under the top, attached on first use.
    pub fn root(&mut self, site: Site) -> NodeId {
        let site = self.site_id(site);
        self.child(Self::TOP, site)
    }

    /// A node's parent and site.
    pub fn node(&self, node: NodeId) -> Node {
        self.nodes[node.index()]
    }

    /// What a site is.
    pub fn site(&self, site: SiteId) -> Site {
        self.sites[site]
    }

    /// Every node, parents first.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId::at(index), node))
    }

    /// Every site.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = (SiteId, &Site)> {
        self.sites.iter()
    }

    /// The sites from a node up to its root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = SiteId> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.node(node).parent));
        nodes.take_while(|&node| node != Self::TOP).map(|node| self.node(node).site)
    }

    /// Copies the part of a path below its ancestor `above` to under `onto`. The path is in `source`,
    /// or else in this tree. `copies` remembers earlier work, and belongs to one source.
    pub fn graft(
        &mut self,
        source: Option<&Self>,
        node: NodeId,
        above: NodeId,
        onto: NodeId,
        copies: &mut FxHashMap<(NodeId, NodeId), NodeId>,
    ) -> NodeId {
        let (tree, mut path, mut at) = (source.unwrap_or(self), Vec::new(), node);
        while at != above && at != Self::TOP && !copies.contains_key(&(onto, at)) {
            path.push((at, tree.site(tree.node(at).site)));
            at = tree.node(at).parent;
        }
        path.into_iter().rfold(
            copies.get(&(onto, at)).copied().unwrap_or(onto),
            |parent, (original, site)| {
                let site = self.site_id(site);
                *copies.entry((onto, original)).or_insert(self.child(parent, site))
            },
        )
    }

    /// Adds another tree's paths, and returns the id here of each of its nodes.
    pub fn absorb(&mut self, other: &Self) -> impl Fn(NodeId) -> NodeId + use<> {
        let sites: Vec<_> = other.sites().map(|(_, &site)| self.site_id(site)).collect();
        self.absorb_as(other, &sites)
    }

    /// The same, given the id here of each of its sites.
    pub fn absorb_as(&mut self, other: &Self, sites: &[SiteId]) -> impl Fn(NodeId) -> NodeId + use<> {
        let mut nodes = Vec::with_capacity(other.nodes.len());
        nodes.push(Self::TOP);
        for (_, node) in other.nodes().skip(1) {
            nodes.push(self.child(nodes[node.parent.index()], sites[node.site.index()]));
        }
        move |node| nodes[node.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(cct: &mut Cct, path: &[u64]) -> NodeId {
        path.iter().fold(cct.root(Site::ThreadStart), |parent, &address| {
            let site = cct.site_id(Site::Kernel(Address(address)));
            cct.child(parent, site)
        })
    }

    #[test]
    fn absorbing_shares_the_paths_that_both_trees_have() {
        let (mut first, mut second) = (Cct::default(), Cct::default());
        let shared = add(&mut first, &[1, 2]);
        let (new, same) = (add(&mut second, &[2, 1]), add(&mut second, &[1, 2]));
        let renumber = first.absorb(&second);
        assert_eq!(first.nodes().len(), 6);
        assert_eq!((renumber(same), renumber(new)), (shared, add(&mut first, &[2, 1])));
    }
}
