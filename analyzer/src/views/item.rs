//! Items, and the one way in which they are made: by grouping instances.

use std::cell::OnceCell;
use std::hash::Hash;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::stats::KnownStats;
use super::{InstanceId, LabelId, Scope};
use crate::cct::ThreadId;
use crate::ids::Id;
use crate::metrics::{Kind, MetricId};
use crate::symbols::Location;

/// A metric's values at an item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// With everything that it calls. Of a recursive function's instances on a path, only the outermost counts.
    pub inclusive: u64,
    /// In the function itself.
    pub exclusive: u64,
}

impl Cost {
    /// One of the two.
    pub fn part(self, inclusive: bool) -> u64 {
        if inclusive { self.inclusive } else { self.exclusive }
    }
}

/// One row of a view.
#[derive(Clone, Debug)]
pub struct Item {
    /// What it is an instance of, unless it is a module, a file, a thread or the like.
    pub label: Option<LabelId>,
    /// Its name, where that is not simply its label's.
    pub(super) text: Option<Box<str>>,
    /// The line that calls it, where calls from different lines are kept apart.
    pub call_site: Option<Location>,
    /// Whether it is only ever inlined here.
    pub inlined: bool,
    /// Whether, for some samples, the callers above it come from separate reads of the stack.
    pub joint: bool,
    /// How far below the root it is.
    pub(super) level: u32,
    pub(super) costs: SmallVec<[Cost; 2]>,
    pub(super) members: Members,
    /// By metric.
    pub(super) stats: OnceCell<Box<[KnownStats]>>,
}

/// An instance whose cost an item has, and the instance on the same path that the item shows.
/// They differ where an item is a caller of the function whose cost it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub costed: InstanceId,
    pub shown: InstanceId,
}

impl From<InstanceId> for Member {
    fn from(instance: InstanceId) -> Self {
        Self { costed: instance, shown: instance }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Members {
    /// Every instance of the item's label.
    Labelled,
    /// These, in the order of their costed instances.
    Listed(SmallVec<[Member; 2]>),
    /// None: it stands for these threads, and has these children.
    Threads(Rc<(Vec<ThreadId>, Vec<Item>)>),
}

impl Item {
    pub(super) fn new(scope: &Scope, members: Members) -> Self {
        let costs = smallvec![Cost::default(); scope.profile.metrics.len()];
        Self {
            label: None,
            text: None,
            call_site: None,
            inlined: false,
            joint: false,
            level: 0,
            costs,
            members,
            stats: OnceCell::new(),
        }
    }

    /// An item that is the sum of its children, and of `own` costs.
    pub(super) fn of_threads(
        scope: &Scope,
        name: String,
        threads: Vec<ThreadId>,
        own: &[&[Cost]],
        children: Vec<Self>,
    ) -> Self {
        let mut costs: SmallVec<[Cost; 2]> = smallvec![Cost::default(); scope.profile.metrics.len()];
        for part in children.iter().map(|child| &child.costs[..]).chain(own.iter().copied()) {
            for (sum, cost) in costs.iter_mut().zip(part) {
                *sum = Cost {
                    inclusive: sum.inclusive.wrapping_add(cost.inclusive),
                    exclusive: sum.exclusive.wrapping_add(cost.exclusive),
                };
            }
        }
        Self {
            text: Some(name.into()),
            costs,
            ..Self::new(scope, Members::Threads(Rc::new((threads, children))))
        }
    }

    /// Its values of a metric.
    pub fn cost(&self, metric: MetricId) -> Cost {
        self.costs[metric.index()]
    }

    /// The threads that it stands for, if it is a thread or a process.
    pub fn threads(&self) -> &[ThreadId] {
        if let Members::Threads(inner) = &self.members { &inner.0 } else { &[] }
    }

    pub(super) fn members<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = Member> + 'a {
        let (labelled, listed): (&[_], &[_]) = match (&self.members, self.label) {
            (Members::Labelled, Some(label)) => (scope.instances_of(label), &[]),
            (Members::Listed(listed), _) => (&[], listed),
            _ => (&[], &[]),
        };
        labelled.iter().map(|&instance| instance.into()).chain(listed.iter().copied())
    }

    /// Counts a member's costs. `covered` is the end of the last member whose inclusive costs were counted.
    #[inline]
    pub(super) fn count(&mut self, scope: &Scope, member: Member, covered: &mut InstanceId) {
        let outermost = member.costed >= *covered;
        if outermost {
            *covered = scope.instance(member.costed).end;
        }
        for (sum, (metric, description)) in self.costs.iter_mut().zip(scope.profile.metrics()) {
            let Cost { inclusive, exclusive } = scope.cost(member.costed, metric);
            *sum = match description.kind {
                Kind::Cost => Cost {
                    inclusive: sum.inclusive.wrapping_add(if outermost { inclusive } else { 0 }),
                    exclusive: sum.exclusive.wrapping_add(exclusive),
                },
                Kind::Property => {
                    Cost { inclusive: sum.exclusive.max(exclusive), exclusive: sum.exclusive.max(exclusive) }
                }
            };
        }
    }
}

/// An item for each key among the members, which must be in order. Each has its first member's label.
pub(super) fn group<K: Copy + Eq + Hash>(
    scope: &Scope,
    members: impl Iterator<Item = (K, Member)>,
) -> Vec<(K, Item)> {
    /// Up to this many keys are quicker to look through than to hash.
    const FEW: usize = 8;
    let (mut items, mut covered, mut positions) =
        (Vec::<(K, Item)>::new(), SmallVec::<[_; FEW]>::new(), FxHashMap::default());
    for (key, member) in members {
        let first = items.iter().take(FEW).position(|(known, _)| *known == key);
        let at = first.unwrap_or_else(|| {
            if items.len() < FEW { items.len() } else { *positions.entry(key).or_insert(items.len()) }
        });
        let shown = scope.instance(member.shown);
        if at == items.len() {
            items.push((
                key,
                Item {
                    label: Some(shown.label),
                    inlined: true,
                    ..Item::new(scope, Members::Listed(SmallVec::new()))
                },
            ));
            covered.push(Scope::ROOT);
        }
        let item = &mut items[at].1;
        item.count(scope, member, &mut covered[at]);
        (item.inlined, item.joint) = (item.inlined && shown.inlined, item.joint || shown.joint);
        if let Members::Listed(listed) = &mut item.members {
            listed.push(member);
        }
    }
    items
}

/// An item for each label, over all its instances.
pub(super) fn by_label(scope: &Scope) -> Vec<Item> {
    let (mut items, mut slots) = (Vec::<Item>::new(), vec![(u32::MAX, Scope::ROOT); scope.label_count()]);
    for instance in (1..scope.size()).map(InstanceId::at) {
        let (label, inlined) = (scope.label_of(instance), scope.instance(instance).inlined);
        let (at, covered) = &mut slots[label.index()];
        if *at == u32::MAX {
            *at = items.len() as u32;
            items.push(Item { label: Some(label), inlined, ..Item::new(scope, Members::Labelled) });
        }
        let item = &mut items[*at as usize];
        item.count(scope, instance.into(), covered);
        item.inlined &= inlined;
    }
    items
}
