//! The columns of a view: the inclusive and the exclusive value of every metric, measured or derived.

use super::{Item, View};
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

/// One column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    /// What it shows.
    pub quantity: Quantity,
    /// Whether callees are included.
    pub inclusive: bool,
}

impl View<'_> {
    /// Every column, in pairs.
    pub fn columns(&self) -> Vec<Column> {
        let (profile, is_data) = (self.scope.profile, self.scope.selection.data);
        let measured = profile.metrics().filter(|&(id, metric)| match metric.kind {
            Kind::Cost => !is_data || Some(id) == profile.sample_counter() || profile.addressed.contains(&id),
            Kind::Property => is_data,
        });
        let measured = measured.map(|(metric, _)| Quantity::Measured(metric));
        let mut quantities: Vec<_> = measured.collect();
        // The count of samples says least, so it comes last.
        let last = quantities.len() - usize::from(profile.sample_counter().is_some());
        quantities.splice(last..last, (0..self.query.derived.len()).map(Quantity::Derived));
        quantities
            .into_iter()
            .flat_map(|quantity| [true, false].map(|inclusive| Column { quantity, inclusive }))
            .collect()
    }

    /// The name of a metric.
    pub fn quantity_name(&self, quantity: Quantity) -> &str {
        match quantity {
            Quantity::Measured(metric) => &self.scope.profile.metric(metric).name,
            Quantity::Derived(index) => &self.query.derived[index].name,
        }
    }

    /// `METRIC.inclusive` or `METRIC.exclusive`.
    pub fn column_name(&self, column: Column) -> String {
        format!(
            "{}.{}",
            self.quantity_name(column.quantity),
            if column.inclusive { "inclusive" } else { "exclusive" }
        )
    }

    /// The column whose values add up to the total, and give the widths of a flame graph.
    pub fn weight_column(&self) -> Column {
        Column {
            quantity: Quantity::Measured(self.query.metric),
            inclusive: self.query.view.weighs_inclusively(),
        }
    }

    /// The column that orders the items.
    pub fn sort_column(&self) -> Column {
        self.query.sort.unwrap_or(self.weight_column())
    }

    /// An item's value in a column, in base units.
    pub fn value(&self, item: &Item, column: Column) -> Option<f64> {
        let measured = |metric| item.cost(metric).part(column.inclusive);
        match column.quantity {
            Quantity::Measured(metric) => Some(measured(metric) as f64),
            Quantity::Derived(index) => self.query.derived[index].evaluate(measured),
        }
    }

    /// The same for a reader; empty for a measured zero.
    pub fn formatted(&self, item: &Item, column: Column) -> String {
        match column.quantity {
            Quantity::Measured(metric) => match item.cost(metric).part(column.inclusive) {
                0 => String::new(),
                value => quantity(value, self.scope.profile.metric(metric).unit),
            },
            Quantity::Derived(_) => self.value(item, column).map(number).unwrap_or_default(),
        }
    }

    /// An item's value and the selection's total, in a column that has a total.
    pub fn fraction(&self, item: &Item, column: Column) -> Option<(u64, u64)> {
        let Quantity::Measured(metric) = column.quantity else { return None };
        Some((item.cost(metric).part(column.inclusive), self.scope.total(metric)))
    }
}
