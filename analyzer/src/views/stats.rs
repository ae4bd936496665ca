//! How an item's costs vary over threads, processes or ranks.
//!
//! An item's costs are those of some ranges of instances. So each metric's costs are listed in the order
//! of their instances, with every group's running sum now and then, and no range takes long.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::item::Members;
use super::{Grouping, Item, Scope, View};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};

/// Running sums are kept after this many costs for each group.
const SPACING: usize = 4;

/// Of a cost over groups, of which those that lack it count as 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stats {
    pub min: u64,
    pub mean: f64,
    pub max: u64,
    pub stddev: f64,
}

/// An item's exclusive and inclusive ones, once they have been asked for.
pub(super) type KnownStats = [OnceCell<Option<Stats>>; 2];

impl Stats {
    /// `values` are those of some of the groups, and the others have none.
    fn of(values: impl ExactSizeIterator<Item = u64> + Clone, groups: usize) -> Option<Self> {
        let absent = groups.checked_sub(values.len()).filter(|_| groups > 0)?;
        let mean = values.clone().map(u128::from).sum::<u128>() as f64 / groups as f64;
        let squares = values.clone().map(|value| (value as f64 - mean).powi(2)).sum::<f64>()
            + absent as f64 * mean * mean;
        let min = values.clone().min().filter(|_| absent == 0).unwrap_or(0);
        Some(Self { min, mean, max: values.max().unwrap_or(0), stddev: (squares / groups as f64).sqrt() })
    }
}

/// A scope's costs by group.
pub(super) struct Spread {
    /// By thread.
    group_of: Vec<Option<u32>>,
    groups: usize,
    by_metric: Vec<OnceCell<Costs>>,
}

struct Costs {
    /// By instance, where its costs begin.
    starts: Vec<u32>,
    owners: Vec<u32>,
    values: Vec<u64>,
    /// Each group's sum of the costs before every so many.
    sums: Vec<u64>,
}

impl Spread {
    fn new(scope: &Scope, by: Grouping, of_streams: bool) -> Self {
        let (members, mut group_of) = (
            scope.selection.population(scope.profile, by, of_streams),
            vec![None; scope.profile.bundles.len()],
        );
        for (threads, group) in members.iter().zip(0..) {
            threads.iter().for_each(|thread| group_of[thread.index()] = Some(group));
        }
        Self {
            group_of,
            groups: members.len(),
            by_metric: scope.profile.metrics().map(|_| OnceCell::new()).collect(),
        }
    }

    fn stride(&self) -> usize {
        SPACING * self.groups.max(8)
    }

    fn list(&self, scope: &Scope, metric: MetricId) -> Costs {
        let each = |take: &mut dyn FnMut(usize, u32, u64)| {
            scope.each_cost(|thread, instance, of, value| match self.group_of[thread.index()] {
                Some(group) if of == metric => take(instance.index(), group, value),
                _ => {}
            })
        };
        let mut starts = vec![0u32; scope.size() + 2];
        each(&mut |instance, _, _| starts[instance + 2] += 1);
        (2..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let count = starts[scope.size() + 1] as usize;
        let (mut owners, mut values) = (vec![0; count], vec![0; count]);
        each(&mut |instance, group, value| {
            let next = &mut starts[instance + 1];
            (owners[*next as usize], values[*next as usize]) = (group, value);
            *next += 1;
        });
        let mut running = vec![0u64; self.groups];
        let mut sums = running.clone();
        for (owners, values) in owners.chunks_exact(self.stride()).zip(values.chunks(self.stride())) {
            for (&owner, &value) in owners.iter().zip(values) {
                running[owner as usize] = running[owner as usize].wrapping_add(value);
            }
            sums.extend_from_slice(&running);
        }
        Costs { starts, owners, values, sums }
    }

    /// Of the costs of some ranges of instances.
    fn stats(&self, costs: &Costs, instances: impl Iterator<Item = Range<usize>>) -> Option<Stats> {
        let ranges: Vec<_> = instances
            .map(|range| costs.starts[range.start] as usize..costs.starts[range.end] as usize)
            .collect();
        let listed = |range: Range<usize>| range.map(|at| (costs.owners[at] as usize, costs.values[at]));
        // Most items are small, and most groups have none of their cost.
        if ranges.iter().map(Range::len).sum::<usize>() < self.groups / 8 {
            let mut sums = FxHashMap::<_, u64>::default();
            for (owner, value) in ranges.into_iter().flat_map(listed) {
                sums.entry(owner).and_modify(|sum| *sum = sum.wrapping_add(value)).or_insert(value);
            }
            return Stats::of(sums.values().copied(), self.groups);
        }
        let (mut sums, stride) = (vec![0u64; self.groups], self.stride());
        for range in ranges {
            let (first, last) = (range.start.div_ceil(stride), range.end / stride);
            let mut ends = [range.clone(), 0..0];
            if first < last {
                ends = [range.start..first * stride, last * stride..range.end];
                let [before, after] = [first, last].map(|at| &costs.sums[at * self.groups..]);
                for (sum, (before, after)) in sums.iter_mut().zip(before.iter().zip(after)) {
                    *sum = sum.wrapping_add(after.wrapping_sub(*before));
                }
            }
            ends.into_iter()
                .flat_map(listed)
                .for_each(|(owner, value)| sums[owner] = sums[owner].wrapping_add(value));
        }
        Stats::of(sums.iter().copied(), self.groups)
    }

    /// Of an item that stands for threads, over only the groups of those.
    fn stats_of_threads(&self, item: &Item, value: impl Fn(&Item) -> u64) -> Option<Stats> {
        let (mut sums, mut pending) = (FxHashMap::<_, u64>::default(), vec![item]);
        while let Some(item) = pending.pop() {
            let Members::Threads(inner) = &item.members else { continue };
            let before = pending.len();
            pending.extend(inner.1.iter().filter(|child| !child.threads().is_empty()));
            let mut groups = inner.0.iter().filter_map(|thread| self.group_of[thread.index()]);
            if let Some(group) = groups.next().filter(|_| pending.len() == before) {
                // Threads that a comparison has merged by name cannot be told apart again.
                let sum = groups.all(|other| other == group).then(|| sums.entry(group).or_default())?;
                *sum = sum.wrapping_add(value(item));
            }
        }
        Stats::of(sums.values().copied(), sums.len())
    }
}

impl View<'_> {
    /// `None` unless the query asks for them, and there is a group.
    pub(super) fn stats(&self, item: &Item, metric: MetricId, inclusive: bool) -> Option<Stats> {
        let (scope, by) = (&*self.scope, self.query.stats?);
        let of_streams = Metric::OF_STREAMS.contains(&scope.profile.metric(metric).name.as_str());
        let spread = self.spreads[usize::from(of_streams)].get_or_init(|| Spread::new(scope, by, of_streams));
        let cost = item.cost(metric);
        // A root counts all of its cost as its own.
        let inclusive = inclusive || cost.exclusive == cost.inclusive;
        let compute = || {
            if let Members::Threads(_) = item.members {
                return spread.stats_of_threads(item, |item| item.cost(metric).part(inclusive));
            }
            let mut covered = 0;
            let ranges = item.members(scope).filter_map(|member| {
                let (start, end) = (member.costed.index(), scope.instance(member.costed).end.index());
                let range =
                    Some(start..if inclusive { end } else { start + 1 }).filter(|_| start >= covered)?;
                covered = range.end;
                Some(range)
            });
            spread.stats(spread.by_metric[metric.index()].get_or_init(|| spread.list(scope, metric)), ranges)
        };
        let slots = item.stats.get_or_init(|| scope.profile.metrics().map(|_| Default::default()).collect());
        *slots[metric.index()][usize::from(inclusive)].get_or_init(compute)
    }
}
