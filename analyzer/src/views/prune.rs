//! Cuts a profile down to a selection, for packing.

use super::select::{each_cost, unsampled_part};
use super::{Filter, Selection};
use crate::cct::{Bundle, NodeId, Span, ThreadId};
use crate::profile::{Presets, Profile};

impl Selection {
    /// Drops the samples that do not pass. The options that remove frames are noted, to apply when it is opened.
    pub fn prune(&self, profile: &mut Profile) {
        let hidden = |filter: &Filter| {
            if let Filter::Hide(pattern) = filter { Some(pattern.as_str().to_owned()) } else { None }
        };
        let (hide, no_inline) = (self.filters.iter().filter_map(hidden).collect(), self.no_inline);
        profile.presets.add(Presets { hide, no_inline, collapse_recursion: self.collapse_recursion });
        let filters: Vec<_> =
            self.filters.iter().filter(|filter| hidden(filter).is_none()).map(ToString::to_string).collect();
        if filters.is_empty() {
            return;
        }
        let kept = self
            .kept_paths(profile, if self.loops { profile.symbols_with_loops() } else { &profile.symbols });
        let prune = |(id, thread): (ThreadId, &crate::cct::Thread)| {
            let own = profile.bundle(id);
            let passes = |node| {
                kept.as_ref().is_none_or(|kept| kept[profile.preorder().rank(self.place(own, node)) as usize])
            };
            let [costs, data] = [false, true].map(|data| self.pruned(profile, id, data, &passes));
            let mut thread = thread.clone();
            if let Some(time) = self.time() {
                let within = |at: u64| at.clamp(thread.life.start, thread.life.end);
                thread.life = within(time.start)..within(time.end.max(time.start));
            }
            let mut hung = own.hung.clone();
            hung.retain(|&node, _| passes(node));
            Bundle { thread, hung, data: data.map(Box::new), ..costs.unwrap_or_default() }
        };
        profile.bundles = self.threads(profile).map(prune).collect();
        let caveat = format!(
            "it was packed with {}, and has only those samples, though the counts of samples are of all",
            filters.join(", ")
        );
        profile.runs.iter_mut().for_each(|run| run.quality.caveats.push(caveat.clone()));
    }

    /// A thread's costs that pass, or those by variable.
    fn pruned(
        &self,
        profile: &Profile,
        thread: ThreadId,
        data: bool,
        passes: &dyn Fn(NodeId) -> bool,
    ) -> Option<Bundle> {
        let (plain, selected) = (Self { data, ..Self::default() }, self.time());
        let (costs, time) = (plain.costs(profile.bundle(thread))?, selected.clone().unwrap_or(0..u64::MAX));
        let mut metrics = Vec::new();
        each_cost(profile, &plain, thread, selected.as_ref(), |node, metric, value| {
            let is_sum = profile.metrics.iter().any(|part| part.part_of == Some(metric));
            metrics.extend((!is_sum && passes(node)).then_some((node, metric, value)));
        });
        let clip = |spans: &[Span]| {
            let clip = |span: &Span| {
                let within = |at: u64| at.min(time.end).max(time.start);
                Span {
                    time: within(span.time.start)..within(span.time.end),
                    weight: span.part_in(&time),
                    ..*span
                }
            };
            spans.iter().map(clip).filter(|span| span.weight > 0 && passes(span.node)).collect()
        };
        let part =
            |&(node, metric, value)| (node, metric, unsampled_part(profile, thread, node, value, &time));
        Some(Bundle {
            metrics: metrics.into(),
            samples: costs.samples_in(&time).iter().copied().filter(|sample| passes(sample.node)).collect(),
            unsampled: costs.unsampled.iter().filter(|cost| passes(cost.0)).map(part).collect(),
            waits: clip(&costs.waits),
            spread: clip(&costs.spread),
            ..Bundle::default()
        })
    }
}
