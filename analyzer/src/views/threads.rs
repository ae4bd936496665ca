//! How costs spread over processes and their threads.

use super::{Cost, Grouping, Item, Scope};
use crate::cct::ThreadId;
use crate::ids::Id;

/// Processes above their threads, each with its part of `item`'s costs, or else of the total.
pub fn spread(scope: &Scope, item: Option<&Item>) -> Item {
    const INSIDE: u8 = 1;
    const MEMBER: u8 = 2;
    let mut marks = vec![if item.is_some() { 0 } else { INSIDE | MEMBER }; scope.size()];
    for member in item.into_iter().flat_map(|item| item.members(scope)) {
        let at = member.costed.index();
        if marks[at] & INSIDE == 0 {
            marks[at..scope.instance(member.costed).end.index()].fill(INSIDE);
        }
        marks[at] |= MEMBER;
    }
    let (profile, width) = (scope.profile, scope.profile.metrics.len());
    let mut costs = vec![Cost::default(); profile.bundles.len() * width];
    scope.each_cost(|thread, instance, metric, value| {
        let (cost, mark) = (&mut costs[thread.index() * width + metric.index()], marks[instance.index()]);
        cost.inclusive = cost.inclusive.wrapping_add(value * u64::from(mark & INSIDE != 0));
        cost.exclusive = cost.exclusive.wrapping_add(value * u64::from(mark & MEMBER != 0));
    });
    let thread = |(name, threads): (String, Vec<ThreadId>)| {
        let own: Vec<_> = threads.iter().map(|id| &costs[id.index() * width..][..width]).collect();
        Item::of_threads(scope, name, threads, &own, Vec::new())
    };
    let process = |(name, threads): (String, Vec<_>)| {
        let children =
            Grouping::Thread.split(profile, threads.iter().copied()).into_iter().map(thread).collect();
        Item::of_threads(scope, name, threads, &[], children)
    };
    let selected = scope.selection.threads(profile).map(|(id, _)| id);
    let processes = Grouping::Process.split(profile, selected).into_iter().map(process).collect();
    Item::of_threads(scope, "all".to_owned(), Vec::new(), &[], processes)
}
