//! The query that the options make of a profile.

use anyhow::{Context, Result, anyhow, bail};

use super::options::{FilterOptions, Options, Output, ViewOptions};
use crate::export::Format;
use crate::metrics::Kind;
use crate::profile::Profile;
use crate::views::{
    Aspect, Column, Derived, Filter, Grouping, Pattern, Quantity, Query, Selection, ViewKind,
};

impl Options {
    pub fn query(&self, profile: &Profile) -> Result<Query> {
        let ViewOptions {
            view,
            by,
            loops,
            lines,
            no_inline,
            collapse_recursion,
            merge_call_sites,
            depth,
            ..
        } = self.view;
        let (mut filters, presets) = (self.filters.all(), &profile.presets);
        for pattern in &presets.hide {
            filters.push(Filter::Hide(
                pattern.parse().context("the packed profile has a bad pattern; pack it again")?,
            ));
        }
        let selection = Selection {
            filters,
            by,
            no_inline: no_inline || presets.no_inline,
            loops,
            lines,
            collapse_recursion: collapse_recursion || presets.collapse_recursion,
            creation_context: self.view.creation_context,
            data: view == ViewKind::Data,
            by_name: false,
        };
        if self.scaling.is_some() && by == Some(Grouping::Rank) {
            bail!("the two runs have different ranks, so scaling is of all together; leave out --by rank");
        }
        if selection.creation_context && !profile.knows_creators() {
            bail!("{}", Profile::NO_CREATORS);
        }
        if !profile.has_times() && (selection.time().is_some() || view == ViewKind::Timeline) {
            bail!("{}", Profile::NO_TIMES);
        }
        if profile.quality.foreign.is_some()
            && (self.output() == Some(Output::Addresses) || view == ViewKind::Assembly || loops)
        {
            bail!("this kind of input has no instructions; record with `rec` to get them");
        }
        if matches!(self.output(), Some(Output::For(_)))
            && !matches!(view, ViewKind::TopDown | ViewKind::Data)
        {
            bail!("the viewer arranges the paths itself; leave out --view");
        }
        let view = if selection.data { ViewKind::TopDown } else { view };
        let depth = depth.map_or(usize::MAX, |depth| depth as usize);
        // A rebuild moves the lines that calls are on.
        let call_sites = !merge_call_sites && profile.comparison.is_none();
        let (stats, scaling) = (self.view.stats, self.scaling);
        let mut query = Query { selection, view, call_sites, depth, stats, scaling, ..Query::default() };
        // The first metric is of no use in a comparison if only one side has it.
        query.metric = profile
            .metrics()
            .map(|(id, _)| id)
            .find(|&id| profile.twin(id).is_some())
            .unwrap_or(query.metric);
        for text in &self.view.derive {
            let derived = Derived::parse(text, profile.own_metrics(), &query.derived);
            query.derived.push(derived.map_err(|why| anyhow!("cannot derive {text:?}: {why}"))?);
        }
        if let Some(name) = &self.view.metric {
            let column = column(name, profile, &query)?;
            match column.quantity {
                Quantity::Measured(metric) if profile.metric(metric).kind == Kind::Property => {
                    bail!("{name} does not add up, so it cannot be a weight; use --view data --sort {name}")
                }
                Quantity::Measured(metric)
                    if profile.comparison.is_some() && profile.twin(metric).is_none() =>
                {
                    bail!("the base did not measure {name}; compare another metric, or record the base again")
                }
                Quantity::Measured(metric) => {
                    (query.metric, query.sort) =
                        (metric, Some(column).filter(|column| column.aspect != Aspect::Value))
                }
                Quantity::Derived(_)
                    if matches!(
                        self.output(),
                        Some(
                            Output::View(Format::Folded | Format::Flamegraph)
                                | Output::Addresses
                                | Output::For(_)
                        )
                    ) =>
                {
                    bail!(
                        "{name} is derived and does not add up, so it cannot be a weight; use --text, --csv or --json"
                    )
                }
                Quantity::Derived(_) => query.sort = Some(column),
            }
        }
        if query.selection.data {
            let metric = profile.metric_with_addresses(query.metric).context(Profile::NO_ADDRESSES)?;
            if self.view.metric.is_some() && query.sort.is_none() && metric != query.metric {
                bail!(
                    "{} has no data addresses; use --metric {}",
                    profile.metric(query.metric).name,
                    profile.metric(metric).name
                );
            }
            query.metric = metric;
        }
        query.sort =
            self.view.sort.as_ref().map(|name| column(name, profile, &query)).transpose()?.or(query.sort);
        Ok(query)
    }
}

impl FilterOptions {
    fn all(&self) -> Vec<Filter> {
        let each = |patterns: &[Pattern], filter: fn(Pattern) -> Filter| {
            patterns.iter().cloned().map(filter).collect::<Vec<_>>()
        };
        let time = self.time.clone().map(Filter::Time).into_iter().collect();
        let frames = [
            each(&self.focus, Filter::Focus),
            each(&self.ignore, Filter::Ignore),
            each(&self.hide, Filter::Hide),
        ];
        [frames.concat(), each(&self.thread, Filter::Thread), each(&self.process, Filter::Process), time]
            .concat()
    }
}

/// The column that `name` stands for. Each of the parts of `METRIC.inclusive.delta` may be left out.
fn column(name: &str, profile: &Profile, query: &Query) -> Result<Column> {
    let own = profile.metrics().take(profile.own_metrics().len());
    let measured = own.map(|(id, metric)| (metric.name.as_str(), Quantity::Measured(id)));
    let derived =
        query.derived.iter().enumerate().map(|(at, derived)| (derived.name.as_str(), Quantity::Derived(at)));
    let mut quantities: Vec<_> = measured.chain(derived).collect();
    let names = Vec::from_iter(quantities.iter().map(|(name, _)| *name)).join(", ");
    quantities.push(("", Quantity::Measured(query.metric)));
    let sides = [("", query.view.weighs_inclusively()), (".inclusive", true), (".exclusive", false)];
    let found = quantities.into_iter().find_map(|(metric, quantity)| {
        let columns =
            query.aspects(profile, quantity).into_iter().flat_map(|aspect| sides.map(|side| (aspect, side)));
        let mut named = columns.filter(|(aspect, (side, _))| {
            let whole = [metric, side, aspect.suffix()].concat();
            Some(name) == if metric.is_empty() { whole.get(1..) } else { Some(&whole[..]) }
        });
        named.next().map(|(aspect, (_, inclusive))| Column { quantity, inclusive, aspect })
    });
    found.with_context(|| match name.rsplit('.').next() {
        Some("min" | "mean" | "max" | "stddev" | "imbalance") if query.stats.is_none() => {
            format!("{name} needs --stats")
        }
        Some("base" | "delta") if profile.comparison.is_none() => format!("{name} needs --base"),
        Some("loss") if query.scaling.is_none() => format!("{name} needs --scaling"),
        _ => format!("there is no metric {name:?}; choose from: {names}"),
    })
}
