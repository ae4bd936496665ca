//! The columns of a view: the inclusive and the exclusive value of every metric, measured or derived,
//! and what comparing or spreading over threads adds to those.

use callgrove_format::record::Unit;

use super::{Item, View};
use crate::ids::Id;
use crate::metrics::{Kind, MetricId};
use crate::text::{number, quantity};

/// What a pair of columns shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// A metric of the profile.
    Measured(MetricId),
    /// The query's derived metric at this position.
    Derived(usize),
}

/// What a column says about its quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    /// Its value.
    Value,
    /// Its value in the base.
    Base,
    /// How much it has grown since.
    Delta,
    /// How large a difference sampling could make by chance.
    Error,
    /// Whether the difference is larger than that.
    Significant,
    /// Its excess over perfect scaling, as a fraction of the total.
    Loss,
    /// The least that a thread, a process or a rank has of it.
    Min,
    /// Their mean.
    Mean,
    /// The most.
    Max,
    /// Their standard deviation.
    Stddev,
    /// How far the most is above the mean, which is what a perfect balance would save.
    Imbalance,
}

impl Aspect {
    /// What it adds to a column's name.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Value => "",
            Self::Base => ".base",
            Self::Delta => ".delta",
            Self::Error => ".error",
            Self::Significant => ".significant",
            Self::Loss => ".loss",
            Self::Min => ".min",
            Self::Mean => ".mean",
            Self::Max => ".max",
            Self::Stddev => ".stddev",
            Self::Imbalance => ".imbalance",
        }
    }
}

/// One column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    /// What it shows.
    pub quantity: Quantity,
    /// Whether callees are included.
    pub inclusive: bool,
    /// What it says about that.
    pub aspect: Aspect,
}

/// An item's entry in a column, in base units.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    /// An exact amount.
    Whole(i128),
    /// A computed one.
    Real(f64),
    /// An answer.
    Flag(bool),
}

impl super::Query {
    /// The aspects that a quantity has columns for.
    pub fn aspects(&self, profile: &crate::profile::Profile, quantity: Quantity) -> Vec<Aspect> {
        use Aspect::*;
        let (cost, is_compared) = match quantity {
            Quantity::Measured(metric) => {
                (profile.metric(metric).kind == Kind::Cost, profile.twin(metric).is_some())
            }
            Quantity::Derived(_) => (false, profile.comparison.is_some()),
        };
        let groups: [(_, &[_]); 6] = [
            (is_compared, &[Base]),
            (true, &[Value]),
            (is_compared, &[Delta]),
            (is_compared && cost && self.scaling.is_some(), &[Loss]),
            (is_compared && cost, &[Error, Significant]),
            (cost && self.stats.is_some(), &[Min, Mean, Max, Stddev, Imbalance]),
        ];
        groups.into_iter().filter(|(has, _)| *has).flat_map(|(_, aspects)| aspects).copied().collect()
    }
}

impl View<'_> {
    /// Every column, in pairs.
    pub fn all_columns(&self) -> Vec<Column> {
        let (profile, is_data) = (self.scope.profile, self.scope.selection.data);
        let counter = profile.sample_counter();
        let own = (0..profile.own_metrics().len()).map(MetricId::at).filter(|&id| Some(id) != counter);
        let measured = own.filter(|&id| match profile.metric(id).kind {
            Kind::Cost => !is_data || profile.addressed.contains(&id),
            Kind::Property => is_data,
        });
        let derived = (0..self.query.derived.len()).map(Quantity::Derived);
        // The count of samples says least, so it comes last.
        let quantities =
            measured.map(Quantity::Measured).chain(derived).chain(counter.map(Quantity::Measured));
        let pairs = quantities.flat_map(|quantity| {
            self.query.aspects(profile, quantity).into_iter().map(move |aspect| (quantity, aspect))
        });
        pairs
            .flat_map(|(quantity, aspect)| {
                [true, false].map(|inclusive| Column { quantity, inclusive, aspect })
            })
            .collect()
    }

    /// Those for a reader, who is shown the error as a mark on the difference.
    pub fn columns(&self) -> Vec<Column> {
        let mut columns = self.all_columns();
        columns.retain(|column| !matches!(column.aspect, Aspect::Error | Aspect::Significant));
        columns
    }

    /// The name of a metric.
    pub fn quantity_name(&self, quantity: Quantity) -> &str {
        match quantity {
            Quantity::Measured(metric) => &self.scope.profile.metric(metric).name,
            Quantity::Derived(index) => &self.query.derived[index].name,
        }
    }

    /// Such as `METRIC.inclusive` or `METRIC.exclusive.max`.
    pub fn column_name(&self, Column { quantity, inclusive, aspect }: Column) -> String {
        format!(
            "{}.{}{}",
            self.quantity_name(quantity),
            if inclusive { "inclusive" } else { "exclusive" },
            aspect.suffix()
        )
    }

    /// The column whose values add up to the total.
    pub fn weight_column(&self) -> Column {
        let (quantity, inclusive) =
            (Quantity::Measured(self.query.metric), self.query.view.weighs_inclusively());
        Column { quantity, inclusive, aspect: Aspect::Value }
    }

    /// The column that orders the items unless another is asked for.
    pub fn usual_sort_column(&self) -> Column {
        let aspect = match (self.scope.profile.twin(self.query.metric), self.query.scaling) {
            (None, _) => Aspect::Value,
            (_, None) => Aspect::Delta,
            (_, Some(_)) => Aspect::Loss,
        };
        Column { aspect, ..self.weight_column() }
    }

    /// The column that orders the items.
    pub fn sort_column(&self) -> Column {
        self.query.sort.unwrap_or(self.usual_sort_column())
    }

    /// `None` where there is nothing to say, as after a division by zero.
    pub fn entry(&self, item: &Item, Column { quantity, inclusive, aspect }: Column) -> Option<Entry> {
        let measured = |metric| item.cost(metric).part(inclusive);
        let metric = match quantity {
            Quantity::Measured(metric) => metric,
            Quantity::Derived(index) => {
                let now = || self.query.derived[index].evaluate(|metric| Some(measured(metric)));
                let base = || {
                    self.query.derived[index].evaluate(|metric| self.scope.profile.twin(metric).map(measured))
                };
                let value = match aspect {
                    Aspect::Base => base(),
                    Aspect::Delta => Some(now()? - base()?),
                    _ => now(),
                };
                return value.map(Entry::Real);
            }
        };
        let (change, stats) =
            (|| self.change(item, metric, inclusive), || self.stats(item, metric, inclusive));
        let (whole, rounded) =
            (|value: u64| Entry::Whole(value.into()), |value: f64| Entry::Real((1e3 * value).round() / 1e3));
        Some(match aspect {
            Aspect::Value => whole(measured(metric)),
            Aspect::Base => whole(change()?.base),
            Aspect::Delta => Entry::Whole(change()?.delta()),
            Aspect::Error => whole(change()?.margin.ceil() as u64),
            Aspect::Significant => Entry::Flag(change()?.is_significant()),
            Aspect::Loss => Entry::Real(
                change()?.excess() / Some(self.scope.total(metric)).filter(|&total| total > 0)? as f64,
            ),
            Aspect::Min => whole(stats()?.min),
            Aspect::Mean => rounded(stats()?.mean),
            Aspect::Max => whole(stats()?.max),
            Aspect::Stddev => rounded(stats()?.stddev),
            Aspect::Imbalance => rounded(stats().map(|stats| stats.max as f64 - stats.mean)?),
        })
    }

    /// An item's entry as a number.
    pub fn value(&self, item: &Item, column: Column) -> Option<f64> {
        Some(match self.entry(item, column)? {
            Entry::Whole(value) => value as f64,
            Entry::Real(value) => value,
            Entry::Flag(value) => value.into(),
        })
    }

    /// The same for a reader; empty for a measured zero. `~` marks a difference within sampling error.
    pub fn formatted(&self, item: &Item, column: Column) -> String {
        let Some(value) = self.value(item, column) else { return String::new() };
        let sign = if value < 0.0 { "-" } else { "+" };
        let Quantity::Measured(metric) = column.quantity else {
            return if column.aspect == Aspect::Delta {
                format!("{sign}{}", number(value.abs()))
            } else {
                number(value)
            };
        };
        let unit = self.scope.profile.metric(metric).unit;
        let size = match value.abs() {
            size if unit == Unit::Count && size < 1e3 && size.fract() != 0.0 => number(size),
            size => quantity(size.round() as u64, unit),
        };
        let mark = || {
            self.change(item, metric, column.inclusive)
                .filter(|change| !change.is_significant())
                .map_or("", |_| "~")
        };
        match column.aspect {
            _ if value == 0.0 => String::new(),
            Aspect::Delta if self.growth != 1.0 => format!("{sign}{size}"),
            Aspect::Delta => format!("{}{sign}{size}", mark()),
            Aspect::Loss => format!("{}{:+.1}%", mark(), 100.0 * value),
            _ => size,
        }
    }

    /// An item's value and the selection's total, in a column that has a total.
    pub fn fraction(&self, item: &Item, column: Column) -> Option<(u64, u64)> {
        let metric = match (column.quantity, column.aspect) {
            (Quantity::Measured(metric), Aspect::Value) => metric,
            (Quantity::Measured(metric), Aspect::Base) => self.scope.profile.twin(metric)?,
            _ => return None,
        };
        Some((item.cost(metric).part(column.inclusive), self.scope.total(metric)))
    }
}
