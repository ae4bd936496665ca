//! A view as plain text.

use std::io::{self, Write};

use crate::text::{counted, quantity, share};
use crate::views::{Item, Outline, Quantity, RowKind, Tree, View, ViewKind};

/// Items under `least` percent of the total are summed up in one row.
pub fn write(view: &View, tops: Vec<Item>, least: f64, out: &mut dyn Write) -> io::Result<()> {
    let (profile, total) = (view.scope.profile, view.total());
    let metric = profile.metric(view.query.metric);
    writeln!(out, "{} of {}: {}", metric.name, profile.info.command, quantity(total, metric.unit))?;
    writeln!(out, "{}", profile.quality.headline())?;
    view.scope.selection.filters.iter().try_for_each(|filter| writeln!(out, "with {filter}"))?;

    let weighed = Quantity::Measured(view.query.metric);
    let is_shown = |quantity| {
        Some(quantity) != profile.sample_counter().map(Quantity::Measured)
            || [weighed, view.sort_column().quantity].contains(&quantity)
    };
    let mut columns: Vec<_> = view.columns().into_iter().filter(|column| is_shown(column.quantity)).collect();
    // Both columns of many metrics would push the names off the screen.
    if columns.len() > 4 {
        let sort = view.sort_column();
        columns.retain(|column| column.quantity == weighed || column.inclusive == sort.inclusive);
    }
    let headings: Vec<_> = match columns.len() {
        2 => vec!["inclusive".to_owned(), "exclusive".to_owned()],
        _ => columns.iter().map(|&column| view.column_name(column)).collect(),
    };
    let line = |cells: Vec<String>| {
        cells
            .iter()
            .zip(&headings)
            .map(|(cell, heading)| format!("{cell:>0$} ", heading.len().max(16)))
            .collect::<String>()
    };
    writeln!(out, "\n{} name", line(headings.clone()))?;

    let least =
        if view.query.view == ViewKind::Timeline { 0 } else { (total as f64 * least / 100.0).ceil() as u64 };
    let mut tree = Tree::over(view.clone(), tops);
    let outline = Outline::new(&mut tree, Tree::ROOT, least, |_| true, |_| false);
    for (index, row) in outline.rows.iter().enumerate() {
        let item = tree.item(row.id);
        let cell = |&column| match (row.kind, view.fraction(item, column)) {
            (RowKind::Rest(_, weight @ 1..), _) if column == view.weight_column() => {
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
