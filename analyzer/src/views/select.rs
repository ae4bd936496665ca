//! Applies the filters that choose samples: by thread, by time, and by the frames that they have.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Filter, Pattern, Selection};
use crate::cct::{Bundle, NodeId, Site, Special, Thread, ThreadId};
use crate::ids::Id;
use crate::metrics::{Kind, MetricId};
use crate::profile::Profile;
use crate::symbols::Symbols;

impl Selection {
    /// The threads that pass.
    pub(super) fn threads<'a>(
        &'a self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (ThreadId, &'a Thread)> {
        let named = |pattern: &Pattern, name: &str, id: u32| match id {
            0 => !name.is_empty() && pattern.matches(name),
            _ => pattern.matches(name) || pattern.as_str() == id.to_string(),
        };
        let all =
            profile.bundles.iter().enumerate().map(|(index, bundle)| (ThreadId::at(index), &bundle.thread));
        all.filter(move |(id, thread)| {
            self.filters.iter().all(|filter| match filter {
                Filter::Thread(pattern) => named(pattern, &thread.name, thread.tid),
                Filter::Process(pattern) => named(pattern, &thread.process, thread.pid),
                Filter::Picked(picked) => picked.contains(id),
                _ => true,
            })
        })
    }

    /// The threads that were picked, if any were.
    pub fn picked(&self) -> Option<&BTreeSet<ThreadId>> {
        self.filters
            .iter()
            .find_map(|filter| if let Filter::Picked(threads) = filter { Some(threads) } else { None })
    }

    /// The times that pass, if not all do.
    pub fn time(&self) -> Option<Range<u64>> {
        let ranges = self
            .filters
            .iter()
            .filter_map(|filter| if let Filter::Time(range) = filter { Some(range.clone()) } else { None });
        ranges.reduce(|both, range| both.start.max(range.start)..both.end.min(range.end))
    }

    /// By rank, whether a path passes `--focus` and `--ignore`; `None` if all do.
    pub(super) fn kept_paths(&self, profile: &Profile, symbols: &Symbols) -> Option<Vec<bool>> {
        let mut kept = None::<Vec<bool>>;
        for filter in &self.filters {
            let (Filter::Focus(pattern) | Filter::Ignore(pattern)) = filter else { continue };
            let functions: Vec<_> =
                symbols.functions().map(|(_, function)| pattern.matches(&function.name)).collect();
            let matches =
                |(site, _)| symbols.frames(site).iter().any(|frame| functions[frame.function.index()]);
            let (sites, nodes): (Vec<_>, _) =
                (profile.cct.sites().map(matches).collect(), &profile.preorder().nodes);
            let (mut matched, wanted) = (vec![false; nodes.len()], matches!(filter, Filter::Focus(_)));
            let kept = kept.get_or_insert_with(|| vec![true; nodes.len()]);
            for (rank, &(parent, site)) in nodes.iter().enumerate() {
                matched[rank] = matched[parent as usize] || sites[site.index()];
                kept[rank] &= matched[rank] == wanted;
            }
        }
        kept
    }

    /// Where a node of a thread's is, if the thread is hung under its creator.
    #[inline]
    pub(super) fn place(&self, bundle: &Bundle, node: NodeId) -> NodeId {
        if self.creation_context { bundle.hung.get(&node).copied().unwrap_or(node) } else { node }
    }

    /// The costs that it is of: the thread's own, or those by variable.
    pub(super) fn costs<'a>(&self, bundle: &'a Bundle) -> Option<&'a Bundle> {
        if self.data { bundle.data.as_deref() } else { Some(bundle) }
    }
}

/// Gives `take` a thread's costs within `time`, or all of them.
#[inline]
pub fn each_cost(
    profile: &Profile,
    selection: &Selection,
    thread: ThreadId,
    time: Option<&Range<u64>>,
    mut take: impl FnMut(NodeId, MetricId, u64),
) {
    let own = profile.bundle(thread);
    let Some(bundle) = selection.costs(own) else { return };
    let mut take = |node, metric, value| {
        let node = selection.place(own, node);
        take(node, metric, value);
        if let Some(whole) = profile.metric(metric).part_of {
            take(node, whole, value);
        }
    };
    let Some(time) = time else {
        return bundle.metrics.iter().for_each(|(node, metric, value)| take(node, metric, value));
    };
    if selection.data {
        let properties =
            bundle.metrics.iter().filter(|&(_, metric, _)| profile.metric(metric).kind == Kind::Property);
        properties.for_each(|(node, metric, value)| take(node, metric, value));
    }
    let counter = profile.sample_counter_of(thread);
    for sample in bundle.samples_in(time) {
        take(sample.node, sample.metric, sample.weight);
        if let Some(counter) = counter {
            take(sample.node, counter, 1);
        }
    }
    let later_waits = &bundle.waits[bundle.waits.partition_point(|wait| wait.time.end < time.start)..];
    for span in later_waits.iter().take_while(|wait| wait.time.start < time.end).chain(&bundle.spread) {
        if let part @ 1.. = span.part_in(time) {
            take(span.node, span.metric, part);
        }
    }
    for &(node, metric, value) in &bundle.unsampled {
        if let part @ 1.. = unsampled_part(profile, thread, node, value, time) {
            take(node, metric, part);
        }
    }
}

/// Costs with no samples have no exact times. A thread's last moments are at its end, and the
/// rest is spread over its life as the whole run's unsampled time is.
pub fn unsampled_part(
    profile: &Profile,
    thread: ThreadId,
    node: NodeId,
    value: u64,
    time: &Range<u64>,
) -> u64 {
    let Thread { life, pid, .. } = &profile.bundle(thread).thread;
    let at_end =
        *pid != 0 && profile.cct.site(profile.cct.node(node).site) == Site::Special(Special::TooShort);
    let before = |time: u64| match time {
        0 => 0,
        _ if time >= life.end => value,
        _ if at_end || time <= life.start => 0,
        _ => (value as f64 * profile.run_of(thread).unsampled_by(life, time)) as u64,
    };
    before(time.end).saturating_sub(before(time.start))
}
