//! The top-down tree of functions, with inclusive and exclusive values of every metric.

use std::borrow::Cow;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Query;
use crate::cct::{Cct, Site};
use crate::ids::{Id, id};
use crate::metrics::{Kind, MetricId};
use crate::profile::Profile;
use crate::symbols::{FunctionId, Link};
use crate::text::base_name;

id! {
    /// A node of a [`Tree`].
    ItemId
}

/// A function in one calling context.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    /// The caller.
    pub parent: ItemId,
    /// The function. The root has none.
    pub function: Option<FunctionId>,
    /// Whether the function is only ever inlined here.
    pub inlined: bool,
    /// Whether, for some samples, the callers above it come from separate reads of the stack.
    pub joint: bool,
    /// Whether a sibling has the same name.
    ambiguous: bool,
}

/// A metric's value at an item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// With everything that it calls.
    pub inclusive: u64,
    /// In the function itself.
    pub exclusive: u64,
}

/// A view's items. A parent comes before its children.
pub struct Tree<'a> {
    /// What it is a view of.
    pub profile: &'a Profile,
    /// What weighs and orders the items.
    pub metric: MetricId,
    items: Vec<Item>,
    /// By item, then by metric.
    costs: Vec<Cost>,
    /// Each item's children lie between its entry in `first_child` and the next.
    children: Vec<ItemId>,
    first_child: Vec<u32>,
}

impl<'a> Tree<'a> {
    /// The item that holds the total.
    pub const ROOT: ItemId = ItemId(0);

    /// Callers above callees, with all threads merged.
    pub fn top_down(profile: &'a Profile, query: &Query) -> Self {
        let values = || profile.bundles.iter().flat_map(|bundle| bundle.metrics.iter());
        let mut used = vec![false; profile.cct.nodes().len()];
        values().for_each(|(node, ..)| used[node.index()] = true);
        for (id, node) in profile.cct.nodes().rev() {
            used[node.parent.index()] |= used[id.index()];
        }

        let stands_for = representatives(profile, query);
        let mut items =
            vec![Item { parent: Self::ROOT, function: None, inlined: false, joint: false, ambiguous: false }];
        let mut known = FxHashMap::<(ItemId, FunctionId), ItemId>::default();
        let mut item_of = vec![Self::ROOT; used.len()];
        for (id, node) in profile.cct.nodes().filter(|&(id, _)| id != Cct::TOP && used[id.index()]) {
            let mut item = item_of[node.parent.index()];
            let mut joint = profile.cct.site(profile.cct.node(node.parent).site) == Site::Joint;
            for frame in profile.symbols.frames(node.site) {
                let (function, inlined) = (stands_for[frame.function.index()], frame.link == Link::Inlined);
                let parent = item;
                if (inlined && !query.inlined)
                    || (frame.link == Link::Part && items[parent.index()].function == Some(function))
                {
                    continue;
                }
                item = *known.entry((parent, function)).or_insert_with(|| {
                    items.push(Item {
                        parent,
                        function: Some(function),
                        inlined,
                        joint: false,
                        ambiguous: false,
                    });
                    ItemId::at(items.len() - 1)
                });
                items[item.index()].inlined &= inlined;
                items[item.index()].joint |= std::mem::take(&mut joint);
            }
            item_of[id.index()] = item;
        }

        let width = profile.metrics.len();
        let mut costs = vec![Cost::default(); items.len() * width];
        for (node, metric, value) in values() {
            let cost = &mut costs[item_of[node.index()].index() * width + metric.index()];
            cost.exclusive = match profile.metric(metric).kind {
                Kind::Cost => cost.exclusive.saturating_add(value),
                Kind::Property => cost.exclusive.max(value),
            };
            cost.inclusive = cost.exclusive;
        }
        let mut tree = Self {
            profile,
            metric: query.metric,
            items,
            costs,
            children: Vec::new(),
            first_child: Vec::new(),
        };
        tree.include_callees();
        tree.order_children();
        tree
    }

    fn include_callees(&mut self) {
        let width = self.profile.metrics.len();
        for (metric, _) in self.profile.metrics().filter(|(_, metric)| metric.kind == Kind::Cost) {
            for (index, item) in self.items.iter().enumerate().skip(1).rev() {
                let inclusive = self.costs[index * width + metric.index()].inclusive;
                let parent = &mut self.costs[item.parent.index() * width + metric.index()];
                parent.inclusive = parent.inclusive.saturating_add(inclusive);
            }
        }
    }

    fn order_children(&mut self) {
        let mut first_child = vec![0; self.items.len() + 1];
        self.items[1..].iter().for_each(|item| first_child[item.parent.index()] += 1);
        let mut end = 0;
        for count in &mut first_child {
            end += *count;
            *count = end;
        }
        let mut children = vec![Self::ROOT; self.items.len() - 1];
        for (index, item) in self.items.iter().enumerate().skip(1) {
            first_child[item.parent.index()] -= 1;
            children[first_child[item.parent.index()] as usize] = ItemId::at(index);
        }
        for bounds in first_child.windows(2).filter(|bounds| bounds[1] - bounds[0] > 1) {
            let siblings = &mut children[bounds[0] as usize..bounds[1] as usize];
            siblings.sort_unstable_by_key(|&item| (self.name(item), self.module(item), self.scope(item)));
            for pair in siblings.windows(2) {
                if self.name(pair[0]) == self.name(pair[1]) {
                    pair.iter().for_each(|item| self.items[item.index()].ambiguous = true);
                }
            }
            siblings.sort_by_key(|&item| Reverse(self.cost(item).inclusive));
        }
        (self.children, self.first_child) = (children, first_child);
    }

    /// How many items there are, the root included.
    pub fn size(&self) -> usize {
        self.items.len()
    }

    /// What an item is.
    pub fn item(&self, item: ItemId) -> &Item {
        &self.items[item.index()]
    }

    /// An item's children, costliest first.
    pub fn children(&self, item: ItemId) -> &[ItemId] {
        &self.children[self.first_child[item.index()] as usize..self.first_child[item.index() + 1] as usize]
    }

    /// An item's value of the query's metric.
    pub fn cost(&self, item: ItemId) -> Cost {
        self.cost_in(item, self.metric)
    }

    /// An item's value of any metric.
    pub fn cost_in(&self, item: ItemId, metric: MetricId) -> Cost {
        self.costs[item.index() * self.profile.metrics.len() + metric.index()]
    }

    /// The total of the query's metric.
    pub fn total(&self) -> u64 {
        self.cost(Self::ROOT).inclusive
    }

    /// The function's name.
    pub fn name(&self, item: ItemId) -> &'a str {
        self.item(item).function.map_or("", |function| &self.profile.symbols.function(function).name)
    }

    /// The name of the function's module.
    pub fn module(&self, item: ItemId) -> &'a str {
        self.item(item).function.map_or("", |function| self.profile.symbols.module(function))
    }

    fn scope(&self, item: ItemId) -> Option<&'a str> {
        let symbols = &self.profile.symbols;
        Some(symbols.text(symbols.function(self.item(item).function?).scope?))
    }

    /// The name, followed by where the function is declared if a sibling has the same one.
    pub fn label(&self, item: ItemId) -> Cow<'a, str> {
        let Item { parent, ambiguous, .. } = *self.item(item);
        let Some(scope) = self.scope(item).filter(|_| ambiguous) else { return self.name(item).into() };
        let mut namesakes = self
            .children(parent)
            .iter()
            .filter(|&&other| other != item && self.name(other) == self.name(item));
        let clashes = namesakes.any(|&other| self.scope(other).map(base_name) == Some(base_name(scope)));
        format!("{} [{}]", self.name(item), if clashes { scope } else { base_name(scope) }).into()
    }

    /// The items from the root down, each the costliest child of the last, while that holds a third
    /// of its parent's cost and more than the parent does itself.
    pub fn hot_path(&self, from: ItemId) -> impl Iterator<Item = ItemId> {
        std::iter::successors(Some(from), move |&item| {
            let (child, cost) = (*self.children(item).first()?, self.cost(item));
            let inclusive = self.cost(child).inclusive;
            (item == from || (inclusive >= cost.inclusive / 3 && inclusive >= cost.exclusive))
                .then_some(child)
        })
    }
}

/// By function, the one that stands for it in this view.
fn representatives(profile: &Profile, query: &Query) -> Vec<FunctionId> {
    let mut first = FxHashMap::default();
    let functions = profile.symbols.functions();
    functions
        .map(
            |(id, function)| {
                if query.by_name { *first.entry((&function.name, function.scope)).or_insert(id) } else { id }
            },
        )
        .collect()
}
