//! Writes out the selected paths: adds inlined frames, loops and lines, and removes hidden frames and recursion.

use std::borrow::Cow;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::{Extra, Group, Instance, InstanceId, LabelId, Scope};
use crate::cct::{Site, SiteId};
use crate::ids::{Id, Interner};
use crate::profile::Profile;
use crate::symbols::{Link, Symbols};
use crate::views::gather::{Gatherer, NodeCosts};
use crate::views::{Filter, Selection, preorder};

impl<'p> Scope<'p> {
    /// Selects.
    pub fn new(profile: &'p Profile, selection: &Selection) -> Self {
        let symbols = if selection.loops { profile.symbols_with_loops() } else { &profile.symbols };
        let (mut builder, kept) = rayon::join(
            || Builder::new(profile, selection, symbols),
            || selection.kept_paths(profile, symbols),
        );
        let (mut gatherer, mut groups) = (None, Vec::new());
        for (index, (name, threads)) in selection.groups(profile).into_iter().enumerate() {
            let mut gather =
                || gatherer.get_or_insert_with(|| Gatherer::new(profile)).gather(&threads, selection);
            let is_everything = threads.len() == profile.bundles.len()
                && selection.time().is_none()
                && !selection.data
                && !selection.creation_context;
            let costs = if is_everything {
                Cow::Borrowed(profile.all_costs.get_or_init(gather))
            } else {
                Cow::Owned(gather())
            };
            let leaves =
                builder.add_paths(name.map(|name| Extra::Group(name, index)), &costs, kept.as_deref());
            groups.extend((!leaves.is_empty()).then_some(Group { threads, leaves }));
        }
        let Builder { mut instances, mut own, extras, .. } = builder;
        if selection.collapse_recursion {
            restore_order(&mut instances, &mut own, &mut groups);
        }
        let length = instances.len();
        let find_ends = || {
            for at in (1..length).rev() {
                let Instance { parent, end, .. } = instances[at];
                instances[parent.index()].end = instances[parent.index()].end.max(end);
            }
        };
        let add_up = |values: &mut Vec<u64>| {
            values.resize(length + 1, 0);
            values.iter_mut().fold(0u64, |sum, value| sum.wrapping_add(std::mem::replace(value, sum)));
        };
        rayon::join(find_ends, || own.iter_mut().for_each(add_up));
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
            by_label: OnceLock::new(),
        }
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
            let id = profile.comparison.as_ref().map_or(id, |comparison| comparison.function(id));
            // A loop's scope is its function's name, whatever the binary is called.
            let is_loop = profile.comparison.is_some() && id.index() >= profile.symbols.functions().len();
            let key = (&function.name, symbols.function(id).scope);
            let id = if selection.by_name || is_loop { *first.entry(key).or_insert(id) } else { id };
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
            instances: Vec::with_capacity(2 * profile.cct.nodes().len()),
            own: profile.metrics().map(|_| Vec::with_capacity(2 * profile.cct.nodes().len())).collect(),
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

    /// Adds a group's paths, under its name if it has one, and returns the instance that bears each node's cost.
    fn add_paths(
        &mut self,
        mut name: Option<Extra>,
        costs: &NodeCosts,
        kept: Option<&[bool]>,
    ) -> Vec<(u32, InstanceId)> {
        let (nodes, mut top) = (&self.profile.preorder().nodes, Scope::ROOT);
        // For each node on the way to this one: its rank, its last instance, and the call stack after it.
        let mut open = Vec::<(u32, InstanceId, Checkpoint)>::new();
        let (mut missing, mut leaves) = (Vec::new(), Vec::with_capacity(costs.ranks.len()));
        let all = costs.ranks.iter().zip(costs.values.chunks(self.own.len()));
        for (&rank, values) in all.filter(|(rank, _)| kept.is_none_or(|kept| kept[**rank as usize])) {
            if let Some(name) = name.take() {
                top = self.add_extra(Scope::ROOT, name, 0, None);
            }
            // Ranks fall on the way up, so the two paths are compared from their ends.
            let mut at = rank;
            while at != open.last().map_or(0, |&(rank, ..)| rank) {
                if open.pop_if(|(open, ..)| *open > at).is_none() {
                    missing.push(at);
                    at = nodes[at as usize].0;
                }
            }
            let (_, mut last, checkpoint) = open.last().copied().unwrap_or((0, top, Checkpoint::default()));
            self.calls.roll_back(checkpoint);
            while let Some(rank) = missing.pop() {
                let (parent, site) = nodes[rank as usize];
                last = self.add_frames(last, rank, site, Some(nodes[parent as usize].1) == self.joint);
                open.push((rank, last, self.calls.checkpoint()));
            }
            leaves.push((rank, self.charge(last, rank, values)));
        }
        leaves
    }

    /// Gives the values of the node at `rank` to its path, which ends at `last`, and returns their bearer.
    #[inline]
    fn charge(&mut self, last: InstanceId, rank: u32, values: &[u64]) -> InstanceId {
        let Instance { rank: last_rank, frame, .. } = self.instances[last.index()];
        let frames = || self.symbols.frames(self.profile.preorder().nodes[last_rank as usize].1);
        let bearer =
            match frame.filter(|_| self.selection.lines).and_then(|at| frames()[usize::from(at)].location) {
                Some(location) => {
                    self.add_extra(last, Extra::Line(self.profile.matched(location)), last_rank, frame)
                }
                None if last == Scope::ROOT => self.add_extra(last, Extra::Hidden, rank, None),
                None => last,
            };
        for (own, &value) in self.own.iter_mut().zip(values) {
            if own.len() <= bearer.index() {
                own.resize(bearer.index() + 4096, 0);
            }
            own[bearer.index()] = own[bearer.index()].saturating_add(value);
        }
        bearer
    }

    /// Adds a site's frames under `last`, and returns the last.
    #[inline]
    fn add_frames(&mut self, mut last: InstanceId, rank: u32, site: SiteId, mut joint: bool) -> InstanceId {
        // The path that touched a variable is no recursion of the one that allocated it.
        if self.selection.data && matches!(self.profile.cct.site(site), Site::Variable(_)) {
            self.calls.floor = self.calls.length;
        }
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
    /// The entries before this are of another path.
    floor: usize,
    /// By label, where in `entries` it was last put.
    depths: Vec<u32>,
    /// What each addition overwrote: the position and its entry, the label and its depth.
    undo: Vec<(usize, (LabelId, InstanceId), LabelId, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Checkpoint {
    length: usize,
    floor: usize,
    undo: usize,
}

impl CallStack {
    /// Calls `label` from `caller`, and returns the instance to put it under.
    fn enter(&mut self, label: LabelId, caller: InstanceId) -> InstanceId {
        let depth = self.depths[label.index()] as usize;
        if (self.floor..self.length).contains(&depth) && self.entries[depth].0 == label {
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
        Checkpoint { length: self.length, floor: self.floor, undo: self.undo.len() }
    }

    #[inline]
    fn roll_back(&mut self, to: Checkpoint) {
        while let Some((position, entry, label, depth)) =
            (self.undo.len() > to.undo).then(|| self.undo.pop()).flatten()
        {
            (self.entries[position], self.depths[label.index()]) = (entry, depth);
        }
        (self.length, self.floor) = (to.length, to.floor);
    }
}

/// Collapsing recursion puts instances under earlier ones, out of order.
fn restore_order(instances: &mut Vec<Instance>, own: &mut [Vec<u64>], groups: &mut [Group]) {
    let ranks = preorder::number(&instances.iter().map(|instance| instance.parent.0).collect::<Vec<_>>());
    let move_instances = || {
        let mut ordered = vec![instances[0]; ranks.len()];
        for (instance, &rank) in instances.iter().zip(&ranks) {
            let (parent, end) = (InstanceId(ranks[instance.parent.index()]), InstanceId(rank + 1));
            ordered[rank as usize] = Instance { parent, end, ..*instance };
        }
        *instances = ordered;
    };
    let move_costs = || {
        for values in own {
            let mut ordered = vec![0; ranks.len() + 1];
            values.iter().zip(&ranks).for_each(|(&value, &rank)| ordered[rank as usize] = value);
            *values = ordered;
        }
        groups
            .iter_mut()
            .flat_map(|group| &mut group.leaves)
            .for_each(|(_, bearer)| *bearer = InstanceId(ranks[bearer.index()]));
    };
    rayon::join(move_instances, move_costs);
}
