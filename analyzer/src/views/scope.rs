//! The selected call paths, written out frame by frame.
//!
//! An *instance* is one frame of one path. Instances are in preorder and nothing is merged, so a
//! scope is built without hashing, an inclusive cost is the difference of two running sums, and
//! "is this inside that?" is a comparison.

mod build;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Selection;
use super::item::Cost;
use crate::cct::{NodeId, Site, ThreadId};
use crate::ids::{Id, id};
use crate::metrics::MetricId;
use crate::profile::Profile;
use crate::symbols::{Frame, FunctionId, Link, Location, Origin, Symbols};
use crate::text::base_name;

id! {
    /// One frame of one path of a [`Scope`].
    InstanceId
}
id! {
    /// What instances are merged by: a function or, after those, one of a scope's own names.
    LabelId
}

#[derive(Clone, Copy)]
pub(super) struct Instance {
    pub parent: InstanceId,
    /// The first instance that is not inside this one.
    pub end: InstanceId,
    pub label: LabelId,
    /// The rank of the node that it comes from, and which of its site's frames it is.
    rank: u32,
    frame: Option<u16>,
    pub inlined: bool,
    /// Whether it is a call, and not a loop, a line or a group.
    pub is_call: bool,
    pub joint: bool,
}

/// A name that is no function's.
#[derive(PartialEq, Eq, Hash)]
enum Extra {
    Root,
    /// What is left of a path whose every frame is hidden.
    Hidden,
    Line(Location),
    /// A thread or a process, and its position among the groups.
    Group(String, usize),
}

/// Some threads whose paths are merged.
struct Group {
    threads: Vec<ThreadId>,
    /// For each node that has a cost, by rank, the instance that bears it.
    leaves: Vec<(u32, InstanceId)>,
}

/// A way back to a frame, or to its like, in another scope of the same profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    rank: u32,
    function: FunctionId,
}

/// The call paths of a selection.
pub struct Scope<'p> {
    /// What they are from.
    pub profile: &'p Profile,
    /// What chose them.
    pub selection: Selection,
    /// The profile's names, with those of loops if they were asked for.
    pub symbols: &'p Symbols,
    instances: Vec<Instance>,
    /// For each metric, the sum of the exclusive values of the instances before each one.
    sums: Vec<Vec<u64>>,
    extras: Vec<Extra>,
    groups: Vec<Group>,
    /// By thread.
    group_of: Vec<Option<u32>>,
    /// The instances in order of label, and where each label's begin.
    by_label: OnceLock<(Vec<InstanceId>, Vec<u32>)>,
}

impl<'p> Scope<'p> {
    /// The instance above all paths.
    pub const ROOT: InstanceId = InstanceId(0);

    /// How many instances there are.
    pub fn size(&self) -> usize {
        self.instances.len()
    }

    /// How many labels there are.
    pub fn label_count(&self) -> usize {
        self.symbols.functions().len() + self.extras.len()
    }

    #[inline]
    pub(super) fn instance(&self, instance: InstanceId) -> &Instance {
        &self.instances[instance.index()]
    }

    /// An instance's label.
    pub fn label_of(&self, instance: InstanceId) -> LabelId {
        self.instance(instance).label
    }

    /// Whether an instance is an inlined copy of its function.
    pub fn is_inlined(&self, instance: InstanceId) -> bool {
        self.instance(instance).inlined
    }

    /// The instances from this one up to the first of its path.
    pub fn path(&self, instance: InstanceId) -> impl Iterator<Item = InstanceId> {
        std::iter::successors(Some(instance), |&inner| Some(self.instance(inner).parent))
            .take_while(|&outer| outer != Self::ROOT)
    }

    /// The frame above an instance, unless that is the root or the name of a thread or a process.
    pub(super) fn caller(&self, instance: InstanceId) -> Option<InstanceId> {
        let top = |parent: InstanceId| {
            if self.selection.by.is_some() { self.instance(parent).parent } else { parent }
        };
        Some(self.instance(instance).parent).filter(|&parent| top(parent) != Self::ROOT)
    }

    pub(super) fn children(&self, parent: InstanceId) -> impl Iterator<Item = InstanceId> {
        let end = self.instance(parent).end;
        let within = move |child: InstanceId| (child < end).then_some(child);
        std::iter::successors(within(InstanceId(parent.0 + 1)), move |&child| {
            within(self.instance(child).end)
        })
    }

    /// An instance's values of a metric.
    #[inline]
    pub fn cost(&self, instance: InstanceId, metric: MetricId) -> Cost {
        let (sums, at) = (&self.sums[metric.index()], instance.index());
        Cost {
            inclusive: sums[self.instance(instance).end.index()].wrapping_sub(sums[at]),
            exclusive: sums[at + 1].wrapping_sub(sums[at]),
        }
    }

    /// The selection's total of a metric.
    pub fn total(&self, metric: MetricId) -> u64 {
        self.cost(Self::ROOT, metric).inclusive
    }

    pub(super) fn site(&self, instance: InstanceId) -> Site {
        self.profile.cct.site(self.profile.preorder().nodes[self.instance(instance).rank as usize].1)
    }

    fn frame(&self, instance: InstanceId) -> Option<&'p Frame> {
        let Instance { rank, frame, .. } = *self.instance(instance);
        self.symbols.frames(self.profile.preorder().nodes[rank as usize].1).get(usize::from(frame?))
    }

    /// Where in its function's source an instance is.
    #[inline]
    pub fn location(&self, instance: InstanceId) -> Option<Location> {
        self.frame(instance)?.location.map(|location| self.profile.matched(location))
    }

    /// The function that a label stands for, if any.
    pub fn function(&self, label: LabelId) -> Option<FunctionId> {
        (label.index() < self.symbols.functions().len()).then(|| FunctionId::at(label.index()))
    }

    /// A label's whole name.
    pub fn name(&self, label: LabelId) -> Cow<'_, str> {
        match label.index().checked_sub(self.symbols.functions().len()).map(|extra| &self.extras[extra]) {
            None => self.symbols.function(FunctionId::at(label.index())).name.as_str().into(),
            Some(Extra::Root) => "all".into(),
            Some(Extra::Hidden) => "<hidden>".into(),
            Some(Extra::Line(location)) => self.place(*location).into(),
            Some(Extra::Group(name, _)) => name.as_str().into(),
        }
    }

    /// `FILE:LINE`, with the file's base name.
    pub fn place(&self, location: Location) -> String {
        format!("{}:{}", base_name(self.symbols.text(location.file)), location.line)
    }

    /// Where a label's code is.
    pub fn origin(&self, label: LabelId) -> Option<Origin> {
        self.function(label).map(|function| self.symbols.function(function).origin)
    }

    /// The name of a label's module; empty if it has none.
    pub fn module(&self, label: LabelId) -> &'p str {
        self.function(label).map_or("", |function| self.symbols.module(function))
    }

    /// A label's instances, in order.
    pub fn instances_of(&self, label: LabelId) -> &[InstanceId] {
        let (sorted, starts) = self.by_label.get_or_init(|| {
            let mut starts = vec![0; self.label_count() + 2];
            self.instances.iter().for_each(|instance| starts[instance.label.index() + 2] += 1);
            (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
            let mut sorted = vec![Self::ROOT; self.size()];
            for (at, instance) in self.instances.iter().enumerate() {
                let next = &mut starts[instance.label.index() + 1];
                sorted[*next as usize] = InstanceId::at(at);
                *next += 1;
            }
            (sorted, starts)
        });
        &sorted[starts[label.index()] as usize..starts[label.index() + 1] as usize]
    }

    /// The few labels with the greatest exclusive costs, and those costs.
    pub fn hottest(&self, metric: MetricId) -> Vec<(LabelId, u64)> {
        let mut costs: Vec<_> = (0..self.label_count()).map(|label| (LabelId::at(label), 0u64)).collect();
        for (instance, sums) in self.instances.iter().zip(self.sums[metric.index()].windows(2)) {
            let cost = &mut costs[instance.label.index()].1;
            *cost = cost.wrapping_add(sums[1].wrapping_sub(sums[0]));
        }
        costs.retain(|&(_, cost)| cost > 0);
        costs.sort_unstable_by_key(|&(label, cost)| (std::cmp::Reverse(cost), label));
        costs.truncate(8);
        costs
    }

    /// The instances whose names match, in order.
    pub fn search(&self, matches: impl Fn(&str) -> bool) -> Vec<InstanceId> {
        let wanted: Vec<_> =
            (0..self.label_count()).map(|label| matches(&self.name(LabelId::at(label)))).collect();
        (1..self.size())
            .map(InstanceId::at)
            .filter(|&instance| wanted[self.label_of(instance).index()])
            .collect()
    }

    /// The cost of the samples that have any of these instances, which must be in order.
    pub fn covered_by(&self, instances: &[InstanceId], metric: MetricId) -> u64 {
        let under_one_label = instances.iter().map(|&instance| (Self::ROOT, instance));
        self.inclusive_by_label(under_one_label, metric).first().map_or(0, |&(_, cost)| cost)
    }

    /// For each label of the first instances of the pairs, the cost of the samples that have any of the
    /// second, which must be in order; costliest first.
    pub(super) fn inclusive_by_label(
        &self,
        pairs: impl Iterator<Item = (InstanceId, InstanceId)>,
        metric: MetricId,
    ) -> Vec<(LabelId, u64)> {
        let mut sums = FxHashMap::<LabelId, (u64, InstanceId)>::default();
        for (shown, costed) in pairs {
            let (sum, covered) = sums.entry(self.label_of(shown)).or_insert((0, Self::ROOT));
            if costed >= *covered {
                (*sum, *covered) =
                    (sum.wrapping_add(self.cost(costed, metric).inclusive), self.instance(costed).end);
            }
        }
        let mut costs: Vec<_> = sums.into_iter().map(|(label, (sum, _))| (label, sum)).collect();
        costs.sort_unstable_by_key(|&(label, cost)| (std::cmp::Reverse(cost), label));
        costs
    }

    /// For a thread, what gives the instance that bears a node's cost, if the selection has it.
    pub(super) fn leaves_of(&self, thread: ThreadId) -> impl Fn(NodeId) -> Option<InstanceId> {
        let group = self.group_of[thread.index()].map(|at| &self.groups[at as usize]);
        let (leaves, preorder) = (group.map_or(&[][..], |group| &group.leaves), self.profile.preorder());
        move |node| {
            leaves.binary_search_by_key(&preorder.rank(node), |leaf| leaf.0).ok().map(|at| leaves[at].1)
        }
    }

    /// Gives `take` each selected cost with its thread, and the instance that bears it.
    pub(super) fn each_cost(&self, mut take: impl FnMut(ThreadId, InstanceId, MetricId, u64)) {
        let (preorder, time) = (self.profile.preorder(), self.selection.time());
        let mut bearers = vec![Self::ROOT; preorder.nodes.len()];
        for Group { threads, leaves } in &self.groups {
            leaves.iter().for_each(|&(rank, instance)| bearers[rank as usize] = instance);
            for &thread in threads {
                super::select::each_cost(
                    self.profile,
                    &self.selection,
                    thread,
                    time.as_ref(),
                    |node, metric, value| match bearers[preorder.rank(node) as usize] {
                        Self::ROOT => {}
                        instance => take(thread, instance, metric, value),
                    },
                );
            }
            leaves.iter().for_each(|&(rank, _)| bearers[rank as usize] = Self::ROOT);
        }
    }

    /// Each node that has a selected cost, and that cost.
    pub fn node_costs(&self, metric: MetricId) -> BTreeMap<NodeId, u64> {
        let (time, mut costs) = (self.selection.time(), BTreeMap::<_, u64>::new());
        for &thread in self.groups.iter().flat_map(|group| &group.threads) {
            let leaf = self.leaves_of(thread);
            super::select::each_cost(
                self.profile,
                &self.selection,
                thread,
                time.as_ref(),
                |node, of, value| {
                    if of == metric && leaf(node).is_some() {
                        costs.entry(node).and_modify(|sum| *sum = sum.saturating_add(value)).or_insert(value);
                    }
                },
            );
        }
        costs
    }

    /// Marks the innermost function at or above an instance.
    pub fn bookmark(&self, instance: InstanceId) -> Option<Bookmark> {
        self.path(instance).find_map(|instance| {
            let frame = self
                .frame(instance)
                .filter(|frame| frame.link != Link::Loop && self.instance(instance).is_call)?;
            let matched =
                self.profile.comparison.as_ref().map(|comparison| comparison.function(frame.function));
            Some(Bookmark { rank: self.instance(instance).rank, function: matched.unwrap_or(frame.function) })
        })
    }

    /// The marked instance; or else the costliest of its function; or else its nearest caller that is here.
    pub fn find(&self, mark: Bookmark, metric: MetricId) -> Option<InstanceId> {
        let nodes = &self.profile.preorder().nodes;
        let of = |function: FunctionId| self.instances_of(LabelId::at(function.index())).iter().copied();
        let at = |rank, function| of(function).find(|&instance| self.instance(instance).rank == rank);
        let callers = || {
            let ranks =
                std::iter::successors(Some(mark.rank), |&rank| (rank != 0).then(|| nodes[rank as usize].0));
            let frames = ranks.flat_map(|rank| {
                self.symbols
                    .frames(nodes[rank as usize].1)
                    .iter()
                    .rev()
                    .map(move |frame| (rank, frame.function))
            });
            frames.take(64).find_map(|(rank, function)| at(rank, function))
        };
        at(mark.rank, mark.function)
            .or_else(|| of(mark.function).max_by_key(|&instance| self.cost(instance, metric).inclusive))
            .or_else(callers)
    }
}
