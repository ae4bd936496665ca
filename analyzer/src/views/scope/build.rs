//! Writes out the selected paths: adds inlined frames, loops and lines, and removes hidden frames and recursion.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::{Extra, Group, Instance, InstanceId, LabelId, Scope};
use crate::cct::{NodeId, Site, SiteId, ThreadId};
use crate::ids::{Id, Interner};
use crate::metrics::Kind;
use crate::profile::Profile;
use crate::symbols::{Link, Symbols};
use crate::views::select::each_cost;
use crate::views::{Filter, Selection, preorder};

impl<'p> Scope<'p> {
    /// Selects.
    pub fn new(profile: &'p Profile, selection: &Selection) -> Self {
        let symbols = if selection.loops { profile.symbols_with_loops() } else { &profile.symbols };
        let mut builder = Builder::new(profile, selection, symbols);
        let mut gatherer = Gatherer::new(profile, selection, symbols);
        let mut groups = Vec::new();
        for (index, (name, threads)) in selection.groups(profile, selection.by).into_iter().enumerate() {
            let ranks = gatherer.gather(&threads);
            if !ranks.is_empty() {
                let top = name.map_or(Self::ROOT, |name| {
                    builder.add_extra(Self::ROOT, Extra::Group(name, index), 0, None)
                });
                groups.push(Group { threads, leaves: builder.add_paths(top, &ranks, &mut gatherer) });
            }
        }
        let Builder { mut instances, mut own, extras, .. } = builder;
        if selection.collapse_recursion {
            restore_order(&mut instances, &mut own, &mut groups);
        }
        for at in (1..instances.len()).rev() {
            let Instance { parent, end, .. } = instances[at];
            instances[parent.index()].end = instances[parent.index()].end.max(end);
        }
        for values in &mut own {
            values.resize(instances.len() + 1, 0);
            values.iter_mut().fold(0u64, |sum, value| sum.wrapping_add(std::mem::replace(value, sum)));
        }
        let mut group_of = vec![None; profile.bundles.len()];
        for (group, at) in groups.iter().zip(0..) {
            group.threads.iter().for_each(|thread| group_of[thread.index()] = Some(at));
        }
        let (selection, extras) = (selection.clone(), extras.into_values());
        Self {
            profile,
            selection,
            symbols,
            instances,
            sums: own,
            extras,
            groups,
            group_of,
            by_label: OnceCell::new(),
        }
    }
}

/// Adds up the selected costs of one group of threads after another.
struct Gatherer<'a> {
    profile: &'a Profile,
    time: Option<std::ops::Range<u64>>,
    kept: Option<Vec<bool>>,
    /// By node, then by metric.
    values: Vec<u64>,
    touched: Vec<bool>,
    /// By rank: the node if it has a cost, and whether it is on a path that has one.
    bearers: Vec<Option<NodeId>>,
    used: Vec<bool>,
}

impl<'a> Gatherer<'a> {
    fn new(profile: &'a Profile, selection: &Selection, symbols: &Symbols) -> Self {
        let (nodes, kept) = (profile.cct.nodes().len(), selection.kept_paths(profile, symbols));
        let values = vec![0; nodes * profile.metrics.len()];
        Self {
            profile,
            time: selection.time(),
            kept,
            values,
            touched: vec![false; nodes],
            bearers: vec![None; nodes],
            used: vec![false; nodes],
        }
    }

    /// Returns the ranks of the nodes on the group's paths, in order.
    fn gather(&mut self, threads: &[ThreadId]) -> Vec<u32> {
        let (metrics, preorder, mut nodes) = (&self.profile.metrics, self.profile.preorder(), Vec::new());
        for &thread in threads {
            each_cost(self.profile, thread, self.time.as_ref(), |node, metric, value| {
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
        let mut ranks = Vec::new();
        for node in nodes {
            self.touched[node.index()] = false;
            let mut rank = preorder.rank(node);
            if self.kept.as_ref().is_some_and(|kept| !kept[rank as usize]) {
                self.values_of(node).fill(0);
                continue;
            }
            self.bearers[rank as usize] = Some(node);
            while rank != 0 && !std::mem::replace(&mut self.used[rank as usize], true) {
                ranks.push(rank);
                rank = preorder.nodes[rank as usize].0;
            }
        }
        // Reading them off is quicker than sorting, unless they are few.
        if ranks.len() > self.used.len() / 32 {
            ranks.clear();
            ranks.extend((0..self.used.len() as u32).filter(|&rank| self.used[rank as usize]));
        }
        ranks.sort_unstable();
        ranks.iter().for_each(|&rank| self.used[rank as usize] = false);
        ranks
    }

    fn values_of(&mut self, node: NodeId) -> &mut [u64] {
        let width = self.profile.metrics.len();
        &mut self.values[node.index() * width..][..width]
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    selection: &'a Selection,
    symbols: &'a Symbols,
    /// By function; `None` if it is hidden.
    labels: Vec<Option<LabelId>>,
    joint: Option<SiteId>,
    instances: Vec<Instance>,
    /// By metric, then by instance, as far as any has a value.
    own: Vec<Vec<u64>>,
    extras: Interner<LabelId, Extra>,
    calls: CallStack,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile, selection: &'a Selection, symbols: &'a Symbols) -> Self {
        let mut first = FxHashMap::default();
        let hides = |name: &str| {
            selection
                .filters
                .iter()
                .any(|filter| matches!(filter, Filter::Hide(pattern) if pattern.matches(name)))
        };
        let labels = symbols.functions().map(|(id, function)| {
            let id = if selection.by_name {
                *first.entry((&function.name, function.scope)).or_insert(id)
            } else {
                id
            };
            (!hides(&function.name)).then(|| LabelId::at(id.index()))
        });
        let labels: Vec<_> = labels.collect();
        let mut builder = Self {
            profile,
            selection,
            symbols,
            calls: CallStack { depths: vec![0; labels.len()], ..CallStack::default() },
            labels,
            joint: profile.cct.sites().find(|(_, site)| **site == Site::Joint).map(|(id, _)| id),
            instances: Vec::with_capacity(profile.cct.nodes().len()),
            own: vec![Vec::new(); profile.metrics.len()],
            extras: Interner::default(),
        };
        builder.add_extra(Scope::ROOT, Extra::Root, 0, None);
        builder
    }

    fn add(&mut self, parent: InstanceId, label: LabelId, rank: u32, frame: Option<u16>) -> InstanceId {
        let end = InstanceId::at(self.instances.len() + 1);
        self.instances.push(Instance {
            parent,
            end,
            label,
            rank,
            frame,
            inlined: false,
            is_call: false,
            joint: false,
        });
        InstanceId::at(self.instances.len() - 1)
    }

    fn add_extra(&mut self, parent: InstanceId, extra: Extra, rank: u32, frame: Option<u16>) -> InstanceId {
        let label = LabelId::at(self.labels.len() + self.extras.intern(extra).index());
        self.add(parent, label, rank, frame)
    }

    /// Adds a group's paths under `top`, and returns the instance that bears each node's cost.
    fn add_paths(&mut self, top: InstanceId, ranks: &[u32], costs: &mut Gatherer) -> Vec<(u32, InstanceId)> {
        let nodes = &self.profile.preorder().nodes;
        // For each node on the way to this one: its rank, its last instance, and the call stack before it.
        let (mut open, mut leaves) =
            (Vec::<(u32, InstanceId, Checkpoint)>::new(), Vec::with_capacity(ranks.len()));
        self.calls.roll_back(Checkpoint::default());
        for &rank in ranks {
            let (parent, site) = nodes[rank as usize];
            while let Some((.., checkpoint)) = open.pop_if(|(open, ..)| *open != parent) {
                self.calls.roll_back(checkpoint);
            }
            let checkpoint = self.calls.checkpoint();
            let joint = Some(nodes[parent as usize].1) == self.joint;
            let last = self.add_frames(open.last().map_or(top, |&(_, last, _)| last), rank, site, joint);
            open.push((rank, last, checkpoint));
            let Some(node) = costs.bearers[rank as usize].take() else { continue };
            let Instance { rank: last_rank, frame, .. } = self.instances[last.index()];
            let line = frame
                .filter(|_| self.selection.lines)
                .and_then(|at| self.symbols.frames(nodes[last_rank as usize].1)[usize::from(at)].location);
            let bearer = match line {
                Some(location) => self.add_extra(last, Extra::Line(location), last_rank, frame),
                None if last == Scope::ROOT => self.add_extra(last, Extra::Hidden, rank, None),
                None => last,
            };
            for (own, value) in self.own.iter_mut().zip(costs.values_of(node)) {
                own.resize(self.instances.len(), 0);
                own[bearer.index()] = own[bearer.index()].saturating_add(std::mem::take(value));
            }
            leaves.push((rank, bearer));
        }
        leaves
    }

    /// Adds a site's frames under `last`, and returns the last.
    #[inline]
    fn add_frames(&mut self, mut last: InstanceId, rank: u32, site: SiteId, mut joint: bool) -> InstanceId {
        for (frame, position) in self.symbols.frames(site).iter().zip(0..) {
            let inlined = frame.link == Link::Inlined;
            let Some(label) =
                self.labels[frame.function.index()].filter(|_| !(inlined && self.selection.no_inline))
            else {
                continue;
            };
            let is_call = frame.link != Link::Loop;
            if frame.link == Link::Part && self.instances[last.index()].label == label {
                continue;
            }
            if self.selection.collapse_recursion && is_call {
                last = self.calls.enter(label, last);
            }
            last = self.add(last, label, rank, Some(position));
            let added = &mut self.instances[last.index()];
            (added.inlined, added.is_call, added.joint) = (inlined, is_call, std::mem::take(&mut joint));
        }
        last
    }
}

/// The functions on the path being written, each once, and how to undo the changes to it.
#[derive(Default)]
struct CallStack {
    /// Each function and the instance above it. Entries from `length` on are stale, and kept for undoing.
    entries: Vec<(LabelId, InstanceId)>,
    length: usize,
    /// By label, where in `entries` it was last put.
    depths: Vec<u32>,
    /// What each addition overwrote: the position and its entry, the label and its depth.
    undo: Vec<(usize, (LabelId, InstanceId), LabelId, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Checkpoint {
    length: usize,
    undo: usize,
}

impl CallStack {
    /// Calls `label` from `caller`, and returns the instance to put it under.
    fn enter(&mut self, label: LabelId, caller: InstanceId) -> InstanceId {
        let depth = self.depths[label.index()] as usize;
        if depth < self.length && self.entries[depth].0 == label {
            self.length = depth + 1;
            return self.entries[depth].1;
        }
        self.entries.resize(self.entries.len().max(self.length + 1), (label, caller));
        self.undo.push((
            self.length,
            std::mem::replace(&mut self.entries[self.length], (label, caller)),
            label,
            depth as u32,
        ));
        self.depths[label.index()] = self.length as u32;
        self.length += 1;
        caller
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { length: self.length, undo: self.undo.len() }
    }

    #[inline]
    fn roll_back(&mut self, to: Checkpoint) {
        while let Some((position, entry, label, depth)) =
            (self.undo.len() > to.undo).then(|| self.undo.pop()).flatten()
        {
            (self.entries[position], self.depths[label.index()]) = (entry, depth);
        }
        self.length = to.length;
    }
}

/// Collapsing recursion puts instances under earlier ones, out of order.
fn restore_order(instances: &mut Vec<Instance>, own: &mut [Vec<u64>], groups: &mut [Group]) {
    let ranks = preorder::number(&instances.iter().map(|instance| instance.parent.0).collect::<Vec<_>>());
    let mut ordered = instances.clone();
    for (instance, &rank) in instances.iter().zip(&ranks) {
        ordered[rank as usize] = Instance {
            parent: InstanceId(ranks[instance.parent.index()]),
            end: InstanceId(rank + 1),
            ..*instance
        };
    }
    *instances = ordered;
    for values in own {
        let mut ordered = vec![0; ranks.len() + 1];
        values.iter().zip(&ranks).for_each(|(&value, &rank)| ordered[rank as usize] = value);
        *values = ordered;
    }
    groups
        .iter_mut()
        .flat_map(|group| &mut group.leaves)
        .for_each(|(_, bearer)| *bearer = InstanceId(ranks[bearer.index()]));
}
