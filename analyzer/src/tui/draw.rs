//! Draws the screen. It uses only attributes and the terminal's own palette, so it reads on any background.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::app::{App, Overlay};
use super::keys::BINDINGS;
use super::tree_pane::TreePane;
use crate::export::summary;
use crate::text::{quantity, share};
use crate::views::Cost;

const MAIN_KEYS: &str = "↑↓ move  ←→ close, open  Enter hot path  i run info  ? keys  q quit";
/// Names keep at least this many columns; outer levels of guides scroll out of view for them.
const NAME_ROOM: usize = 28;
const VALUES_WIDTH: usize = 33;

pub fn draw(app: &mut App, frame: &mut Frame) {
    use Constraint::{Fill, Length};
    let [title, status, body, selection, keys] =
        Layout::vertical([Length(1), Length(1), Fill(1), Length(1), Length(1)]).areas(frame.area());
    let (profile, tree) = (app.profile, &app.pane.tree);
    let metric = profile.metric(tree.metric);
    let total = format!("{} {} ", quantity(tree.total(), metric.unit), metric.name);
    frame.render_widget(Line::from(vec![total.bold(), profile.info.command.as_str().into()]), title);
    let doubtful = !profile.quality.warnings().is_empty();
    let headline = format!("{}{}", if doubtful { "! " } else { "" }, profile.quality.headline());
    frame.render_widget(
        Line::styled(headline, if doubtful { Style::new().red() } else { Style::new() }),
        status,
    );
    if let Some(item) = app.pane.selected() {
        frame.render_widget(
            Line::from(vec![tree.label(item).bold(), "  ".into(), tree.module(item).into()]),
            selection,
        );
    }
    frame.render_widget(Line::from(MAIN_KEYS).reversed(), keys);

    let entry = |heading: &str, text: String| Line::from(vec![format!("{heading:<10}").bold(), text.into()]);
    let lines: Vec<_> = match app.overlay {
        None => return draw_tree(&mut app.pane, frame, body),
        Some(Overlay::Help) => {
            BINDINGS.iter().map(|binding| entry(binding.shown, binding.help.to_owned())).collect()
        }
        Some(Overlay::Info) => {
            summary::lines(profile).into_iter().map(|(heading, text)| entry(heading, text)).collect()
        }
    };
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), body);
}

fn draw_tree(pane: &mut TreePane, frame: &mut Frame, area: Rect) {
    let window = pane.window(usize::from(area.height).saturating_sub(1));
    let (tree, rows) = (&pane.tree, &pane.outline.rows);
    let unit = tree.profile.metric(tree.metric).unit;
    let levels = usize::from(area.width).saturating_sub(VALUES_WIDTH + NAME_ROOM) / 2;
    let skipped = rows.get(pane.cursor).map_or(0, |row| row.level.saturating_sub(levels));
    let column = |value| {
        if value == 0 {
            String::new()
        } else {
            format!("{} {:>6}", quantity(value, unit), share(value, tree.total()))
        }
    };

    let mut lines =
        vec![Line::from(format!("{:>15} {:>15}  function", "inclusive", "exclusive")).underlined()];
    for index in window {
        let item = rows[index].item;
        let Cost { inclusive, exclusive } = tree.cost(item);
        let marker = match (tree.children(item).is_empty(), pane.is_open(item)) {
            (true, _) => "  ",
            (false, true) => "▾ ",
            (false, false) => "▸ ",
        };
        let line = Line::from(vec![
            Span::from(format!("{:>15} {:>15} ", column(inclusive), column(exclusive))),
            Span::from(if skipped > 0 && rows[index].level < skipped { "«" } else { " " }),
            Span::from(pane.outline.guides(index, skipped)),
            Span::from(marker),
            Span::from(tree.label(item)),
            Span::from(if tree.item(item).inlined { " (inlined)" } else { "" }).dim(),
            Span::from(if tree.item(item).joint { " [joint]" } else { "" }).dim(),
        ]);
        lines.push(if index == pane.cursor { line.reversed() } else { line });
    }
    if rows.is_empty() {
        lines.push(Line::from("Nothing was sampled."));
    }
    lines.into_iter().zip(area.rows()).for_each(|(line, row)| frame.render_widget(line, row));
}
