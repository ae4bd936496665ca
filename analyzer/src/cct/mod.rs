//! Calling-context trees. A node is a call path down to one call site or instruction.
//!
//! Paths are interned in one arena that every thread's [`Bundle`] shares, so ten thousand threads
//! cost what they touched. A node's parent always comes before it.

use std::ops::Range;

use callgrove_format::address::{Address, FileOffset};

use rustc_hash::FxHashMap;

use crate::ids::{Id, Interner, id};
use crate::metrics::{Cct2Metrics, MetricId};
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    nodes: Interner<NodeId, Node>,
}

impl Default for Cct {
    fn default() -> Self {
        let mut cct = Self { sites: Interner::default(), nodes: Interner::default() };
        cct.root(Site::Top);
        cct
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
        self.nodes.intern(Node { parent, site })
    }

    /// The node for `site` under the top, attached on first use.
    pub fn root(&mut self, site: Site) -> NodeId {
        let site = self.site_id(site);
        self.child(Self::TOP, site)
    }

    /// A node's parent and site.
    pub fn node(&self, node: NodeId) -> Node {
        self.nodes[node]
    }

    /// What a site is.
    pub fn site(&self, site: SiteId) -> Site {
        self.sites[site]
    }

    /// Every node, parents first.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes.iter()
    }

    /// Every site.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = (SiteId, &Site)> {
        self.sites.iter()
    }

    /// The sites from a node up to its root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = SiteId> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent));
        nodes.take_while(|&node| node != Self::TOP).map(|node| self.nodes[node].site)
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
        let mut nodes = Vec::with_capacity(other.nodes.len());
        nodes.push(Self::TOP);
        for (_, node) in other.nodes().skip(1) {
            nodes.push(self.child(nodes[node.parent.index()], sites[node.site.index()]));
        }
        move |node| nodes[node.index()]
    }
}

id! {
    /// A [`Bundle`] of a profile.
    ThreadId
}

/// Who a bundle belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    /// The process id. Zero marks the bundle for costs that belong to no one thread.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
    /// The thread's last name.
    pub name: String,
    /// The name of the program that its process ran last.
    pub process: String,
    /// When it began and ended, in nanoseconds of the recording.
    pub life: Range<u64>,
}

impl Thread {
    /// Its name and id.
    pub fn label(&self) -> String {
        Self::describe(&self.name, self.tid)
    }

    /// Its process's name and id.
    pub fn process_label(&self) -> String {
        Self::describe(&self.process, self.pid)
    }

    fn describe(name: &str, id: u32) -> String {
        if id == 0 { "<no one thread>".to_owned() } else { format!("{name} ({id})").trim_start().to_owned() }
    }
}

/// One sample, for what depends on when it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// In nanoseconds of the recording.
    pub time: u64,
    /// How much of `metric` it stands for.
    pub weight: u64,
    /// Its call path.
    pub node: NodeId,
    /// Its event's metric.
    pub metric: MetricId,
}

/// A cost that is spread evenly over a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// In nanoseconds of the recording.
    pub time: Range<u64>,
    /// Its call path.
    pub node: NodeId,
    /// Its metric.
    pub metric: MetricId,
    /// How much.
    pub weight: u64,
}

impl Span {
    /// The part of its weight that falls in `time`. Those of adjoining times add up.
    pub fn part_in(&self, time: &Range<u64>) -> u64 {
        let Range { start, end } = self.time;
        let before = |time: u64| match time {
            _ if time <= start => 0,
            _ if time >= end => self.weight,
            _ => (u128::from(self.weight) * u128::from(time - start) / u128::from(end - start)) as u64,
        };
        before(time.end).saturating_sub(before(time.start))
    }
}

/// One thread's part of the tree: the nodes that have its metrics, and the paths and roots above them.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// Whose it is.
    pub thread: Thread,
    /// Its costs.
    pub metrics: Cct2Metrics,
    /// The samples behind those costs, in the order of time.
    pub samples: Vec<Sample>,
    /// The costs that have no samples.
    pub unsampled: Vec<(NodeId, MetricId, u64)>,
    /// The times for which it was blocked at a known place, in order.
    pub waits: Vec<Span>,
    /// The costs whose times are known only roughly.
    pub spread: Vec<Span>,
    /// The costs that have a data address, again, under `<data>`.
    pub data: Option<Box<Bundle>>,
    /// For the nodes of both, the same paths under the one that created the thread.
    pub hung: FxHashMap<NodeId, NodeId>,
}

impl Bundle {
    /// Multiplies an event's costs by a fraction, rounding down, and returns their new sum.
    pub fn scale(&mut self, metric: MetricId, numerator: u64, denominator: u64) -> u64 {
        let scale = |value: &mut u64| {
            *value = (u128::from(*value) * u128::from(numerator) / u128::from(denominator))
                .try_into()
                .unwrap_or(u64::MAX);
            *value
        };
        let samples =
            self.samples.iter_mut().filter(|sample| sample.metric == metric).map(|sample| &mut sample.weight);
        let unsampled = self.unsampled.iter_mut().filter(|cost| cost.1 == metric).map(|cost| &mut cost.2);
        samples.chain(unsampled).for_each(|value| _ = scale(value));
        self.metrics.values_mut(metric).map(scale).fold(0, u64::saturating_add)
    }

    /// The samples taken during `time`.
    pub fn samples_in(&self, time: &Range<u64>) -> &[Sample] {
        let first = self.samples.partition_point(|sample| sample.time < time.start);
        &self.samples[first..self.samples.partition_point(|sample| sample.time < time.end).max(first)]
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
