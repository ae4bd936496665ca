//! How an item differs from the base, and whether chance could account for that.

use callgrove_format::record::Unit;

use super::{Item, Query, Scaling, View, ViewKind};
use crate::metrics::MetricId;
use crate::profile::Profile;
use crate::text::quantity;

/// A profile has hundreds of rows, so a difference counts from this many standard errors.
const STANDARD_ERRORS: f64 = 3.0;
/// How many functions are named as the causes of a regression.
const CULPRITS: usize = 5;

/// A cost, before and after.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// In the base.
    pub base: u64,
    /// In the other runs.
    pub now: u64,
    /// What that would be if nothing had changed but, in weak scaling, the number of ranks.
    pub expected: f64,
    /// How far from that sampling alone could put it.
    pub margin: f64,
}

impl Change {
    /// How much it has grown.
    pub fn delta(self) -> i128 {
        i128::from(self.now) - i128::from(self.base)
    }

    /// How far it is above what was expected.
    pub fn excess(self) -> f64 {
        self.now as f64 - self.expected
    }

    /// Whether that is beyond sampling error.
    pub fn is_significant(self) -> bool {
        self.excess().abs() > self.margin
    }

    /// From -1 for what has vanished to 1 for what is new; zero within sampling error.
    pub fn heat(self) -> f64 {
        if self.is_significant() { self.excess() / self.expected.max(self.now as f64) } else { 0.0 }
    }
}

impl Scaling {
    /// How many ranks the base has, and the other side.
    pub fn ranks(profile: &Profile) -> [usize; 2] {
        [true, false].map(|is_base| profile.runs.iter().filter(|run| run.is_base == is_base).count())
    }
}

impl Query {
    /// What the base's costs are multiplied by, to give those that are expected.
    pub(super) fn growth(&self, profile: &Profile) -> f64 {
        let ranks = self.scaling.filter(|&scaling| scaling == Scaling::Weak).map(|_| Scaling::ranks(profile));
        ranks.map_or(1.0, |[small, large]| large as f64 / small.max(1) as f64)
    }
}

impl View<'_> {
    /// `None` unless the base has the metric.
    pub fn change(&self, item: &Item, metric: MetricId, inclusive: bool) -> Option<Change> {
        let (profile, value) = (self.scope.profile, |metric| item.cost(metric).part(inclusive));
        // Samples fall on a context like a Poisson process, or more evenly.
        let variance = |metric, counter: Option<MetricId>| {
            let sampled = profile.metric(metric).follows.unwrap_or(metric);
            let (grain, amount) = (profile.metric(sampled).grain as f64, value(sampled).max(1) as f64);
            // A block larger than the period is always recorded, so only so much of each sample is by chance.
            let samples = counter
                .map(value)
                .filter(|&samples| samples > 0 && profile.metric(sampled).unit == Unit::Bytes);
            let by_chance = samples.map_or(amount, |samples| amount.min(2.0 * grain * samples as f64));
            (value(metric) as f64 / amount).powi(2) * grain * by_chance
        };
        let (twin, counter) = (profile.twin(metric)?, profile.sample_counter());
        let variances =
            [variance(metric, counter), variance(twin, counter.and_then(|counter| profile.twin(counter)))];
        let margin = STANDARD_ERRORS * (variances[0] + self.growth.powi(2) * variances[1]).sqrt();
        Some(Change {
            base: value(twin),
            now: value(metric),
            expected: self.growth * value(twin) as f64,
            margin,
        })
    }

    /// The change of an item's weight.
    pub fn weight_change(&self, item: &Item) -> Option<Change> {
        self.change(item, self.query.metric, self.query.view.weighs_inclusively())
    }

    /// Such as `600 ms → 200 ms, -67%`.
    pub fn describe_change(&self, change: Change) -> String {
        let amount = |value| quantity(value, self.scope.profile.metric(self.query.metric).unit);
        let verdict = match change {
            _ if !change.is_significant() => "within sampling error".to_owned(),
            Change { base: 0, .. } => "new".to_owned(),
            Change { now: 0, .. } => "gone".to_owned(),
            _ if self.growth != 1.0 => {
                format!("{:+.1}% for each rank", 100.0 * change.excess() / change.expected)
            }
            _ => format!("{:+.1}%", 100.0 * change.excess() / change.expected),
        };
        let growth = if self.growth == 1.0 {
            String::new()
        } else {
            format!(" × {}", (100.0 * self.growth).round() / 100.0)
        };
        format!("{}{growth} → {}, {verdict}", amount(change.base), amount(change.now))
    }

    /// If the total has grown by over `percent` and beyond sampling error: a line on that, and one for each main cause.
    pub fn regression(&self, percent: f64) -> Option<Vec<String>> {
        let query = Query { view: ViewKind::Flat, sort: None, stats: None, ..self.query.clone() };
        let flat = Self::new(self.scope.clone(), query, self.sources);
        let root = flat.root();
        let total = flat
            .weight_change(&root)
            .filter(|total| total.excess() > total.margin.max(total.expected * percent / 100.0))?;
        let functions = flat.children(&root);
        let grown = functions
            .iter()
            .filter_map(|item| Some((item, flat.weight_change(item).filter(|change| change.heat() > 0.0)?)));
        let causes = grown
            .take(CULPRITS)
            .map(|(item, change)| format!("  {}: {}", flat.name(item), flat.describe_change(change)));
        let metric = &self.scope.profile.metric(self.query.metric).name;
        Some(
            [format!("{metric} has grown by over {percent}%: {}", flat.describe_change(total))]
                .into_iter()
                .chain(causes)
                .collect(),
        )
    }
}
