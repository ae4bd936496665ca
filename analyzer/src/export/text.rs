//! A view as plain text.

use std::io::{self, Write};

use crate::text::{counted, quantity, share};
use crate::views::{Aspect, Column, Item, Outline, Quantity, RowKind, Tree, View, ViewKind};

/// Items under `least` percent of the total are summed up in one row.
pub fn write(view: &View, tops: Vec<Item>, least: f64, out: &mut dyn Write) -> io::Result<()> {
    let (profile, total) = (view.scope.profile, view.total());
    let metric = profile.metric(view.query.metric);
    writeln!(out, "{} of {}: {}", metric.name, profile.info.command, quantity(total, metric.unit))?;
    writeln!(out, "{}", profile.quality.headline())?;
    if let (Some(base), Some(change)) = (&profile.comparison, view.weight_change(&view.root())) {
        writeln!(
            out,
            "against {}: {}; ~ marks a difference within sampling error",
            base.info.command,
            view.describe_change(change)
        )?;
    }
    view.scope.selection.filters.iter().try_for_each(|filter| writeln!(out, "with {filter}"))?;

    let columns = shown_columns(view);
    let is_plain = columns.iter().all(|column| column.quantity == columns[0].quantity);
    let heading = |&column: &Column| {
        let name = view.column_name(column);
        if is_plain { name[view.quantity_name(column.quantity).len() + 1..].to_owned() } else { name }
    };
    let headings: Vec<_> = columns.iter().map(heading).collect();
    let line = |cells: Vec<String>| {
        cells
            .iter()
            .zip(&headings)
            .map(|(cell, heading)| format!("{cell:>0$} ", heading.len().max(16)))
            .collect::<String>()
    };
    writeln!(out, "\n{} name", line(headings.clone()))?;

    let least = if view.query.view == ViewKind::Timeline {
        0
    } else {
        (view.whole_weight() as f64 * least / 100.0).ceil() as u64
    };
    let mut tree = Tree::over(view.clone(), tops);
    let outline = Outline::new(&mut tree, Tree::ROOT, least, |_| true, |_| false);
    for (index, row) in outline.rows.iter().enumerate() {
        let item = tree.item(row.id);
        let cell = |&column| match (row.kind, view.fraction(item, column)) {
            (RowKind::Rest(_, weight @ 1..), _)
                if column == view.weight_column() && profile.comparison.is_none() =>
            {
                format!("{} {:>6}", quantity(weight, metric.unit), share(weight, total))
            }
            (RowKind::Rest(..), _) | (_, Some((0, _))) => String::new(),
            (_, Some((part, whole))) => format!("{} {:>6}", view.formatted(item, column), share(part, whole)),
            (_, None) => view.formatted(item, column),
        };
        let name = match row.kind {
            RowKind::Rest(count, _) => format!("({})", counted(count as u64, "smaller one")),
            _ => describe(view, item),
        };
        writeln!(out, "{} {}{name}", line(columns.iter().map(cell).collect()), outline.guides(index, 0))?;
    }
    Ok(())
}

/// All of them would push the names off the screen.
fn shown_columns(view: &View) -> Vec<Column> {
    let (weighed, sort, mut columns) =
        (Quantity::Measured(view.query.metric), view.sort_column(), view.columns());
    let counter = view.scope.profile.sample_counter().map(Quantity::Measured);
    columns.retain(|column| match column.aspect {
        Aspect::Value => {
            Some(column.quantity) != counter || [weighed, sort.quantity].contains(&column.quantity)
        }
        aspect => {
            column.quantity == sort.quantity && (column.inclusive == sort.inclusive || aspect == sort.aspect)
        }
    });
    if columns.len() > 4 {
        let is_other_side = |column: &Column| column.quantity == weighed && column.aspect == sort.aspect;
        columns.retain(|column| column.inclusive == sort.inclusive || is_other_side(column));
    }
    if columns.len() > 6 {
        let is_part = |quantity| matches!(quantity, Quantity::Measured(id) if view.scope.profile.metric(id).part_of.is_some());
        columns.retain(|column| {
            !is_part(column.quantity) || [weighed, sort.quantity].contains(&column.quantity)
        });
    }
    if columns.iter().any(|column| column.aspect != Aspect::Value) {
        columns.sort_by_key(|column| column.inclusive != sort.inclusive);
    }
    columns
}

fn describe(view: &View, item: &Item) -> String {
    let module = if item.inlined { "inlined" } else { view.module(item).trim_matches(['[', ']']) };
    let notes = [
        Some(module.to_owned()).filter(|module| !module.is_empty()),
        item.call_site.map(|at| format!("from {}", view.scope.place(at))),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!(
        "{}{}{}",
        view.name(item),
        if notes.is_empty() { notes } else { format!("  ({notes})") },
        if item.joint { "  [joint]" } else { "" }
    )
}

#[cfg(test)]
mod tests {
    use crate::export::Format;
    use crate::views::testing::{export, profile};

    #[test]
    fn small_callees_are_summed_up_rather_than_dropped() {
        let profile = profile(&[("main/+big", 96), ("main/a", 2), ("main/b", 2)]);
        assert_eq!(
            export(&profile, Default::default(), Format::Text(5.0)).lines().skip(4).collect::<Vec<_>>(),
            [
                "   100 ms   100%                   main  (app)",
                "  96.0 ms  96.0%   96.0 ms  96.0%  ├─big  (inlined)",
                "  4.00 ms   4.0%                   └─(2 smaller ones)",
            ]
        );
    }
}
