//! The flame graph, with callees below their callers and the costliest on the left.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::{item_name, label_style};
use crate::tui::app::{App, Pane};
use crate::tui::keys::Action;
use crate::views::Change;

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let Pane::Tree(pane) = &mut app.pane else { return };
    let (root, selected) = (pane.root(), pane.selected());
    let depth = selected.map_or(0, |id| pane.tree.ancestry(id).take_while(|&id| id != root).count());
    // Half of the screen stays below the selection, since its callees have no rows to count.
    let window = pane.window(depth + usize::from(area.height) / 3, usize::MAX, area.height.into());
    let tree = &mut pane.tree;
    let on_path: rustc_hash::FxHashSet<_> = selected.into_iter().flat_map(|id| tree.ancestry(id)).collect();
    let whole = u128::from(tree.weight(root).max(1));
    let column = |weight: u64| {
        ((u128::from(weight) * u128::from(area.width) + whole / 2) / whole).min(area.width.into()) as u16
    };

    // Each item, the weight to its left, and its depth.
    let mut pending = vec![(root, 0u64, 0)];
    while let Some((id, before, depth)) = pending.pop() {
        let (left, right) = (column(before), column(before.saturating_add(tree.weight(id))));
        if depth >= window.end || (left == right && !on_path.contains(&id)) || area.is_empty() {
            continue;
        }
        if depth >= window.start {
            // The selection is drawn however narrow it is.
            let place = Rect::new(
                area.x + left.min(area.width - 1),
                area.y + (depth - window.start) as u16,
                (right - left).max(1),
                1,
            );
            let (item, view) = (tree.item(id), &tree.view);
            let matches = app.search.as_ref().is_some_and(|search| search.regex.is_match(&view.name(item)));
            let style = label_style(&view.scope, item.label);
            let (style, mark) = match view.weight_change(item).map(Change::heat) {
                None => (style, ""),
                Some(0.0) => (style.bg(Color::Indexed(252)), ""),
                Some(heat @ ..0.0) => (style.bg(Color::Indexed(if heat < -0.5 { 75 } else { 153 })), "▼"),
                Some(heat) => (style.bg(Color::Indexed(if heat > 0.5 { 203 } else { 217 })), "▲"),
            };
            let style = match style {
                _ if Some(id) == selected => Style::new().reversed().bold(),
                style if matches => style.bg(Color::Indexed(213)).underlined(),
                style => style,
            };
            let text =
                format!("▏{mark}{:1$}", item_name(app.full_names, view, item), usize::from(place.width));
            buffer.set_stringn(place.x, place.y, text, place.width.into(), style);
            app.targets.push((place, Action::Select(id)));
        }
        let (first, mut before) = (pending.len(), before);
        for child in tree.children(id) {
            pending.push((child, before, depth + 1));
            before = before.saturating_add(tree.weight(child));
        }
        // What leads to the selection is drawn last, on top of its neighbours.
        pending[first..].sort_by_key(|(child, ..)| !on_path.contains(child));
    }
}
