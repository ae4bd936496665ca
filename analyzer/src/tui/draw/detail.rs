//! The pane that follows the selection.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::frame::wrap;
use super::{bar, put_lines, shown_name};
use crate::text::{base_name, quantity, share};
use crate::tui::app::{App, Pane};
use crate::tui::detail::Content;

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let Pane::Tree(pane) = &app.pane else { return };
    let (view, height) = (&pane.tree.view, usize::from(area.height));
    let (unit, total) = (app.profile.metric(view.query.metric).unit, view.total());
    let amount = |value| {
        let text = if app.percentages { share(value, total) } else { quantity(value, unit) };
        format!("{:>7} ", if value == 0 { "" } else { &text })
    };
    let cost = |value: u64, whole: u64| [(bar(value, whole, 2) + " ").red(), amount(value).bold()];
    let title = |text: String| Line::from(text).reversed();
    let mut lines = Vec::new();
    match app.detail.content() {
        Some(Content::Listing(listing)) => {
            let name = if listing.instructions.is_empty() && listing.title.len() + 19 > area.width.into() {
                base_name(&listing.title)
            } else {
                &listing.title
            };
            // An instruction's cost is its own unless it is a call, so one column is enough.
            let is_source = listing.instructions.is_empty();
            lines.push(title(format!("{:>10} {}{name}", "incl", if is_source { "   excl " } else { "" })));
            let warning =
                listing.warning.iter().flat_map(|warning| wrap(&format!("! {warning}"), area.width));
            lines.extend(warning.map(|line| Line::from(line).red()));
            let room = height.saturating_sub(lines.len());
            let top = app.detail.row.saturating_sub(room / 2).min(listing.size().saturating_sub(room));
            let rows: Vec<_> =
                (top..listing.size().min(top + room)).map(|index| (index, listing.row(index))).collect();
            let (hottest, places) = (
                listing.costs.values().map(|cost| cost.inclusive).max().unwrap_or(0),
                rows.last().map_or(0, |(_, row)| row.place.len()),
            );
            // Indentation that all the rows share would only push them off the screen.
            let indents = rows
                .iter()
                .filter(|(_, row)| !row.text.trim().is_empty())
                .map(|(_, row)| row.text.len() - row.text.trim_start_matches(' ').len());
            let indent = indents.min().unwrap_or(0);
            for (index, row) in rows {
                let place = Span::styled(
                    format!("{:>places$}", row.place),
                    if index == app.detail.row { Style::new().reversed() } else { Style::new().dim() },
                );
                let mut spans: Vec<_> = cost(row.cost.inclusive, hottest)
                    .into_iter()
                    .chain(is_source.then(|| amount(row.cost.exclusive).into()))
                    .chain([place, " ".into()])
                    .collect();
                let mut done = indent.min(row.text.len());
                let painted = listing
                    .file
                    .as_ref()
                    .filter(|_| app.in_colour)
                    .map_or(&[][..], |file| app.syntax.line(file, index));
                let part = |from: usize, to: usize| row.text.get(from..to).unwrap_or_default().to_owned();
                for (range, style) in painted {
                    spans.extend([
                        Span::from(part(done, range.start)),
                        Span::styled(part(range.start.max(done), range.end), *style),
                    ]);
                    done = done.max(range.end);
                }
                spans.push(part(done, row.text.len()).into());
                lines.push(Line::from(spans));
            }
        }
        Some(Content::Calls([callers, callees])) => {
            let for_callers =
                (height / 2).max(height.saturating_sub(callees.len() + 1)).min(callers.len() + 1);
            for (name, items, room) in
                [("called by", callers, for_callers), ("calls", callees, height - for_callers)]
            {
                lines.push(title(format!("{name} ({}), on all paths", items.len())));
                let room = room.saturating_sub(1);
                for &(label, inclusive) in
                    items.iter().skip(app.detail.row.min(items.len().saturating_sub(room))).take(room)
                {
                    let name = shown_name(app.full_names, view.scope.name(label));
                    lines.push(Line::from_iter(cost(inclusive, items[0].1).into_iter().chain([name.into()])));
                }
            }
        }
        None => {}
    }
    put_lines(lines, area, buffer);
}
