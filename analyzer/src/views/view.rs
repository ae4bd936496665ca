//! A scope, arranged one way: what the root is, and what each item's children are.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::item::{Member, Members, by_label, group};
use super::stats::Spread;
use super::{Aspect, Cost, InstanceId, Item, LabelId, Query, Scope, ViewKind, shorten, threads, timeline};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::sources::Sources;
use crate::symbols::{Origin, TextId};
use crate::text::base_name;

/// Callers are followed until their depth times the frames that they lead to passes this. Only
/// recursion thousands deep gets there, whose bottom-up tree would take quadratic time and memory.
const MOST_CALLER_STEPS: usize = 20_000_000;

/// One arrangement of a scope.
#[derive(Clone)]
pub struct View<'p> {
    /// The call paths.
    pub scope: Rc<Scope<'p>>,
    /// How to present them. Its selection is not looked at again.
    pub query: Query,
    pub(super) sources: &'p Sources,
    /// By function, the file that most of its sampled code is from.
    files: OnceCell<Vec<Option<TextId>>>,
    /// For the metrics of threads, and those of GPU streams.
    pub(super) spreads: Rc<[OnceCell<Spread>; 2]>,
    /// What the base's costs are multiplied by, to give those that are expected.
    pub(super) growth: f64,
}

impl<'p> View<'p> {
    /// Arranges a scope.
    pub fn new(scope: Rc<Scope<'p>>, query: Query, sources: &'p Sources) -> Self {
        let growth = query.growth(scope.profile);
        Self { scope, query, sources, files: OnceCell::new(), spreads: Rc::default(), growth }
    }

    /// The query's metric. In a comparison the base's is added, so that what has vanished still has room.
    #[inline]
    fn weigh(&self, value: impl Fn(MetricId) -> u64) -> u64 {
        let base = self.scope.profile.twin(self.query.metric).map(&value);
        value(self.query.metric)
            .saturating_add(base.map_or(0, |base| (self.growth * base as f64).ceil() as u64))
    }

    /// An item's part of the whole weight. Its children's weights add up to no more.
    pub fn weight(&self, item: &Item) -> u64 {
        self.weigh(|metric| item.cost(metric).part(self.query.view.weighs_inclusively()))
    }

    /// Its weight with all that it calls.
    pub fn inclusive_weight(&self, item: &Item) -> u64 {
        self.weigh(|metric| item.cost(metric).inclusive)
    }

    /// The weight of the selection.
    pub fn whole_weight(&self) -> u64 {
        self.weigh(|metric| self.scope.total(metric))
    }

    /// The selection's total of the query's metric.
    pub fn total(&self) -> u64 {
        self.scope.total(self.query.metric)
    }

    /// The item that holds the total.
    pub fn root(&self) -> Item {
        let scope = &*self.scope;
        match self.query.view {
            ViewKind::Threads => threads::spread(scope, None),
            ViewKind::Timeline => timeline::tree(scope, self.query.depth),
            _ => {
                let whole = |(metric, _)| Cost {
                    inclusive: scope.total(metric),
                    exclusive: if self.query.view.weighs_inclusively() { 0 } else { scope.total(metric) },
                };
                let root = Item::new(scope, Members::Listed(smallvec![Scope::ROOT.into()]));
                Item { text: Some("all".into()), costs: scope.profile.metrics().map(whole).collect(), ..root }
            }
        }
    }

    /// The root of a view of threads that shows only the costs of `item`, which is of another view of this scope.
    pub fn spread(&self, item: &Item) -> Item {
        threads::spread(&self.scope, Some(item))
    }

    /// An item's children, in order.
    pub fn children(&self, item: &Item) -> Vec<Item> {
        let scope = &*self.scope;
        let mut children = match (&item.members, self.query.view, item.level) {
            (Members::Threads(inner), ..) => inner.1.clone(),
            (_, ViewKind::TopDown, _) => self.callees(item.members(scope), self.query.call_sites),
            (_, _, 0) if scope.selection.by.is_some() && item.label.is_none() => return self.groups(),
            (_, ViewKind::Modules, 0) => self.gather(self.within(item), |label| self.module_key(label)),
            (_, ViewKind::Modules, 1) => self.gather(item.members(scope), |label| self.file_of(label)),
            (_, ViewKind::Modules, 2) => {
                items(group(scope, item.members(scope).map(|member| (scope.label_of(member.shown), member))))
            }
            (_, _, 0) if item.label.is_none() => by_label(scope),
            (_, _, 0) => {
                items(group(scope, self.within(item).map(|member| (scope.label_of(member.shown), member))))
            }
            (_, ViewKind::BottomUp, _) if is_within_reach(item) => self.callers(item.members(scope)),
            (_, ViewKind::Source, 1) => self.source_items(item),
            (_, ViewKind::Assembly, 1) => self.assembly_items(item),
            _ => Vec::new(),
        };
        children.iter_mut().for_each(|child| child.level = item.level + 1);
        let in_own_order = (self.query.view == ViewKind::Timeline
            && children.iter().all(|child| child.label.is_none()))
            || (matches!(self.query.view, ViewKind::Source | ViewKind::Assembly) && item.level == 1);
        if !in_own_order {
            self.sort(&mut children);
        }
        children
    }

    /// Each thread or process whose paths are kept apart, as the root of a view of its own.
    fn groups(&self) -> Vec<Item> {
        let mut groups = self.callees([Scope::ROOT.into()].into_iter(), false);
        groups.iter_mut().flat_map(|group| &mut group.costs).for_each(|cost| cost.exclusive = cost.inclusive);
        self.sort(&mut groups);
        groups
    }

    /// Every instance below a root.
    fn within(&self, root: &Item) -> impl Iterator<Item = Member> + use<> {
        let top = root.members(&self.scope).next().map_or(Scope::ROOT, |member| member.shown);
        (top.index() + 1..self.scope.instance(top).end.index()).map(|at| InstanceId::at(at).into())
    }

    /// Those of an item's children that have any weight.
    pub fn weighty_children(&self, item: &Item) -> Vec<Item> {
        // Most of a function's instances only pass their cost on, and their callers need not be followed.
        let bears =
            |member: &Member| self.weigh(|metric| self.scope.cost(member.costed, metric).exclusive) > 0;
        let bearing = (self.query.view == ViewKind::BottomUp && item.level == 1).then(|| Item {
            members: Members::Listed(item.members(&self.scope).filter(bears).collect()),
            ..item.clone()
        });
        let mut children = self.children(bearing.as_ref().unwrap_or(item));
        children.retain(|child| self.weight(child) > 0);
        children
    }

    /// Whether an item has children, without the cost of making them.
    pub fn has_children(&self, item: &Item) -> bool {
        let (scope, mut members) = (&*self.scope, item.members(&self.scope));
        match (&item.members, self.query.view, item.level) {
            (Members::Threads(inner), ..) => !inner.1.is_empty(),
            (_, ViewKind::TopDown, _) | (_, _, 0) => {
                members.any(|member| scope.children(member.shown).next().is_some())
            }
            (_, ViewKind::BottomUp, _) => {
                is_within_reach(item) && members.any(|member| scope.caller(member.shown).is_some())
            }
            (_, ViewKind::Modules, 1 | 2) | (_, ViewKind::Source | ViewKind::Assembly, 1) => true,
            _ => false,
        }
    }

    /// Who calls a function, and what it calls, over all its instances, with inclusive costs; costliest first.
    pub fn neighbours(&self, label: LabelId) -> [Vec<(LabelId, u64)>; 2] {
        let (scope, metric) = (&*self.scope, self.query.metric);
        let instances = scope.instances_of(label);
        let callers = || {
            let calls = instances.iter().map(|&instance| (scope.instance(instance).parent, instance));
            scope.inclusive_by_label(calls.filter(|&(caller, _)| caller != Scope::ROOT), metric)
        };
        let callees = || {
            let mut callees: Vec<_> =
                instances.iter().flat_map(|&instance| scope.children(instance)).collect();
            callees.sort();
            scope.inclusive_by_label(callees.into_iter().map(|callee| (callee, callee)), metric)
        };
        rayon::join(callers, callees).into()
    }

    fn callers(&self, members: impl Iterator<Item = Member>) -> Vec<Item> {
        let scope = &*self.scope;
        let callers =
            members.filter_map(|member| Some(Member { shown: scope.caller(member.shown)?, ..member }));
        items(group(scope, callers.map(|member| (scope.label_of(member.shown), member))))
    }

    fn callees(&self, members: impl Iterator<Item = Member>, call_sites: bool) -> Vec<Item> {
        let (scope, mut callees) = (&*self.scope, Vec::new());
        for caller in members.map(|member| member.shown) {
            let site = call_sites.then(|| scope.location(caller)).flatten();
            let key = |callee| (scope.label_of(callee), site.filter(|_| scope.instance(callee).is_call));
            callees.extend(scope.children(caller).map(|callee| (key(callee), Member::from(callee))));
        }
        // They are in order already, unless one member is inside another.
        callees.sort_by_key(|(_, member)| member.costed);
        group(scope, callees.into_iter())
            .into_iter()
            .map(|((_, call_site), item)| Item { call_site, ..item })
            .collect()
    }

    /// Groups by a module's name or a file's path.
    fn gather(
        &self,
        members: impl Iterator<Item = Member>,
        key: impl Fn(LabelId) -> Option<TextId>,
    ) -> Vec<Item> {
        let scope = &*self.scope;
        let keys: Vec<_> = (0..scope.label_count()).map(|label| key(LabelId::at(label))).collect();
        let named = |(key, item): (Option<TextId>, Item)| {
            let text = Some(key.map_or("[other]", |text| scope.symbols.text(text)).into());
            Item { label: None, text, inlined: false, joint: false, ..item }
        };
        group(scope, members.map(|member| (keys[scope.label_of(member.shown).index()], member)))
            .into_iter()
            .map(named)
            .collect()
    }

    fn module_key(&self, label: LabelId) -> Option<TextId> {
        let (Origin::User(module) | Origin::Kernel(module)) = self.scope.origin(label)? else { return None };
        Some(module)
    }

    fn file_of(&self, label: LabelId) -> Option<TextId> {
        self.files.get_or_init(|| self.scope.symbols.home_files())[self.scope.function(label)?.index()]
    }

    /// Orders siblings by the sort column, and tells apart static functions that have the same name.
    fn sort(&self, items: &mut Vec<Item>) {
        if items.len() < 2 {
            return;
        }
        let (symbols, column) = (self.scope.symbols, self.sort_column());
        let declared =
            |item: &Item| Some(symbols.text(symbols.function(self.scope.function(item.label?)?).scope?));
        if items.iter().any(|item| declared(item).is_some()) {
            let mut namesakes = FxHashMap::<_, Vec<_>>::default();
            for (at, item) in items.iter().enumerate() {
                namesakes.entry(self.name(item).into_owned()).or_default().push((at, declared(item)));
            }
            for (name, same) in
                namesakes.iter().filter(|(_, same)| same.iter().any(|(_, place)| *place != same[0].1))
            {
                for (at, place) in same.iter().filter_map(|&(at, place)| Some((at, place?))) {
                    let clashes = same
                        .iter()
                        .filter_map(|(_, other)| *other)
                        .any(|other| other != place && base_name(other) == base_name(place));
                    items[at].text =
                        Some(format!("{name} [{}]", if clashes { place } else { base_name(place) }).into());
                }
            }
        }
        let key = |item: &Item| {
            let size = |value: f64| if column.aspect == Aspect::Delta { value.abs() } else { value };
            (self.value(item, column).map_or(f64::NEG_INFINITY, size), self.inclusive_weight(item))
        };
        let mut order: Vec<_> = items.iter().map(key).zip(0..).collect();
        order.sort_by(|(first, a), (second, b)| {
            let by_name = || self.name(&items[*a]).cmp(&self.name(&items[*b]));
            second.0.total_cmp(&first.0).then(second.1.cmp(&first.1)).then_with(by_name)
        });
        let mut unordered: Vec<_> = items.drain(..).map(Some).collect();
        items.extend(order.into_iter().filter_map(|(_, at): (_, usize)| unordered[at].take()));
    }

    /// An item's whole name.
    pub fn name<'a>(&'a self, item: &'a Item) -> Cow<'a, str> {
        match (&item.text, item.label) {
            (None, Some(label)) => self.scope.name(label),
            (text, _) => text.as_deref().unwrap_or_default().into(),
        }
    }

    /// The same, with a long function's name shortened.
    pub fn short_name(&self, item: &Item) -> String {
        let (whole, function) =
            (self.name(item), item.label.map(|label| self.scope.name(label)).unwrap_or_default());
        format!("{}{}", shorten(&function), whole.strip_prefix(&*function).unwrap_or_default())
    }

    /// The name of an item's module; empty if it has none.
    pub fn module(&self, item: &Item) -> &'p str {
        item.label.map_or("", |label| self.scope.module(label))
    }

    /// The instance that best stands for an item: the one that it shows on its costliest path.
    pub fn representative(&self, item: &Item) -> Option<InstanceId> {
        let costliest = item
            .members(&self.scope)
            .max_by_key(|member| self.weigh(|metric| self.scope.cost(member.costed, metric).inclusive));
        costliest.map(|member| member.shown).filter(|&instance| instance != Scope::ROOT)
    }

    /// Whether the item that shows `instance` is this one, `Some(true)`, or lies below it, `Some(false)`.
    pub(super) fn leads_to(&self, item: &Item, instance: InstanceId) -> Option<bool> {
        let is_its_function = item.label == Some(self.scope.label_of(instance));
        let Members::Listed(listed) = &item.members else { return is_its_function.then_some(true) };
        let nearest = listed[..listed.partition_point(|member| member.costed <= instance)].last()?.costed;
        match self.query.view {
            ViewKind::TopDown => (instance < self.scope.instance(nearest).end).then_some(nearest == instance),
            _ if item.level == 0 => {
                (instance < self.scope.instance(nearest).end).then_some(nearest == instance)
            }
            _ => (nearest == instance).then_some(is_its_function),
        }
    }
}

fn is_within_reach(item: &Item) -> bool {
    !matches!(&item.members, Members::Listed(listed) if listed.len() * item.level as usize > MOST_CALLER_STEPS)
}

fn items<K>(grouped: Vec<(K, Item)>) -> Vec<Item> {
    grouped.into_iter().map(|(_, item)| item).collect()
}
