//! The views that are rows: a bar, some columns, and an outline of names.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::{bar, item_name, put_lines};
use crate::text::share;
use crate::tui::app::{App, Pane, Tab};
use crate::tui::keys::Action;
use crate::views::{Aspect, Column, Item, RowKind, Tree, View};

const BAR: usize = 4;
const SHARE: usize = 6;
/// Further columns are shown only while this much is left for names.
const NAMES: usize = 58;
/// Outer levels of guides scroll out of view to leave the selected name this much.
const SELECTED_NAME: usize = 30;

/// A difference has a sign and a mark.
fn column_width(view: &View) -> usize {
    if view.scope.profile.comparison.is_some() { 12 } else { 9 + usize::from(view.query.stats.is_some()) }
}

/// As many pairs of columns as fit, the sorted one among them.
fn fitting_columns(view: &View, width: usize) -> Vec<Column> {
    let all = view.columns();
    let has_more = !view.query.derived.is_empty() || all.iter().any(|column| column.aspect != Aspect::Value);
    let names = if has_more { SELECTED_NAME } else { NAMES };
    let count = (width.saturating_sub(BAR + SHARE + names) / (2 * column_width(view))).max(1) * 2;
    let sorted = all.iter().position(|&column| column == view.sort_column()).unwrap_or(0);
    all.into_iter().skip(((sorted | 1) + 1).saturating_sub(count)).take(count).collect()
}

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let Pane::Tree(pane) = &mut app.pane else { return };
    let columns = fitting_columns(&pane.tree.view, area.width.into());
    let is_usual = columns.len() == 2 && columns.contains(&pane.tree.view.weight_column());
    let width = column_width(&pane.tree.view);
    let headings = 2 - usize::from(is_usual);
    let window =
        pane.window(pane.cursor, pane.outline.rows.len(), usize::from(area.height).saturating_sub(headings));
    let (tree, view, rows) = (&pane.tree, &pane.tree.view, &pane.outline.rows);
    let levels =
        usize::from(area.width).saturating_sub(BAR + SHARE + columns.len() * width + SELECTED_NAME) / 2;
    let skipped = rows.get(pane.cursor).map_or(0, |row| row.level.saturating_sub(levels));
    let fraction = |item: &Item, column| {
        let of_root =
            (app.tab == Tab::Threads).then(|| view.fraction(tree.item(Tree::ROOT), column)).flatten();
        view.fraction(item, column).map(|(part, whole)| (part, of_root.map_or(whole, |root| root.0)))
    };
    let barred = Some(view.sort_column())
        .filter(|&column| view.fraction(tree.item(Tree::ROOT), column).is_some())
        .unwrap_or(view.weight_column());

    let blank = " ".repeat(BAR + SHARE);
    let metrics: String = columns
        .chunks(2)
        .map(|pair| {
            format!(
                "{:>1$.1$}",
                view.quantity_name(pair[0].quantity).to_owned() + pair[0].aspect.suffix(),
                2 * width
            )
        })
        .collect();
    let heading = |column: &Column| {
        format!(
            "{}{}",
            if *column == view.sort_column() { "▼" } else { "" },
            if column.inclusive { "incl" } else { "excl" }
        )
    };
    let parts: String = columns.iter().map(|column| format!("{:>width$}", heading(column))).collect();
    let mut lines: Vec<_> =
        (!is_usual).then(|| Line::from(format!("{blank}{metrics}"))).into_iter().collect();
    lines.push(Line::from(format!("{blank}{parts}")).underlined());

    for (index, place) in window.zip(area.rows().skip(headings)) {
        let (row, item) = (rows[index], tree.item(rows[index].id));
        let (part, whole) = fraction(item, barred).unwrap_or_default();
        let value = |&column: &Column| match fraction(item, column) {
            _ if matches!(row.kind, RowKind::Chain(..)) && !column.inclusive => String::new(),
            Some((part @ 1.., whole)) if app.percentages => share(part, whole),
            _ => view.formatted(item, column),
        };
        let values: String = columns.iter().map(|column| format!("{:>width$}", value(column))).collect();
        let is_picked = |picked: &std::collections::BTreeSet<_>| {
            item.threads().iter().all(|thread| picked.contains(thread))
        };
        let marker = match row.kind {
            _ if app.tab == Tab::Threads => {
                if app.query.selection.picked().is_some_and(is_picked) {
                    "[x] "
                } else {
                    "[ ] "
                }
            }
            RowKind::Chain(..) => "⋯ ",
            _ if !view.has_children(item) => "  ",
            _ if pane.is_open(row.id) => "▾ ",
            _ => "▸ ",
        };
        let name = |item| item_name(app.full_names, view, item);
        let (name, note) = match row.kind {
            RowKind::Chain(length, last) => (
                Span::from(format!("{length} frames: {} … {}", name(item), name(tree.item(last)))).dim(),
                String::new(),
            ),
            _ => {
                let matches =
                    app.search.as_ref().is_some_and(|search| search.regex.is_match(&view.name(item)));
                let line = item.call_site.map(|at| format!(" from :{}", at.line)).unwrap_or_default();
                let note = format!(
                    "{line}{}{}",
                    if item.inlined { " (inlined)" } else { "" },
                    if item.joint { " [joint]" } else { "" }
                );
                (
                    Span::styled(
                        name(item),
                        if matches { Style::new().magenta().underlined() } else { Style::new() },
                    ),
                    note,
                )
            }
        };
        let is_selected = index == pane.cursor;
        let chosen = |span: Span<'static>| if is_selected { span.reversed() } else { span };
        let mut line = Line::from(vec![
            bar(part, whole, BAR).red(),
            chosen(
                format!("{:>SHARE$}{values}", if part == 0 { String::new() } else { share(part, whole) })
                    .into(),
            ),
            chosen(if row.level < skipped { "«" } else { " " }.into()),
            chosen(format!("{}{marker}", pane.outline.guides(index, skipped)).into()),
            chosen(name),
        ]);
        // Half a line number would be a wrong one.
        line.extend((line.width() + note.len() <= area.width.into()).then(|| note.dim()));
        lines.push(line);
        app.targets.push((place, Action::Select(row.id)));
    }
    if rows.is_empty() {
        lines.push(Line::from(if app.query.selection.filters.is_empty() {
            "Nothing was sampled."
        } else {
            "Nothing passes the filters."
        }));
    }
    put_lines(lines, area, buffer);
}
