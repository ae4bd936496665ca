//! The two pages of text: the keys, and the information about the run.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Widget, Wrap};

use crate::export::summary;
use crate::tui::app::App;
use crate::tui::keys::{BINDINGS, Binding};

const KEY_COLUMN: usize = 40;

pub fn help(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let rows = BINDINGS.len().div_ceil((usize::from(area.width) / KEY_COLUMN).clamp(1, 2));
    let entry = |binding: &Binding| {
        [format!("{:8}", binding.shown).bold(), format!("{:1$}", binding.help, KEY_COLUMN - 9).into()]
    };
    page(
        app,
        (0..rows)
            .map(|row| Line::from_iter(BINDINGS.iter().skip(row).step_by(rows).flat_map(entry)))
            .collect(),
        area,
        buffer,
    );
}

pub fn info(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let line =
        |(heading, text): (&str, String)| Line::from(vec![format!("{heading:<10}").bold(), text.into()]);
    page(app, summary::lines(app.profile).into_iter().map(line).collect(), area, buffer);
}

fn page(app: &mut App, lines: Vec<Line>, area: Rect, buffer: &mut Buffer) {
    // Wrapping at words can take a line more than the widths say.
    let rows = |line: &Line| {
        if line.width() > area.width.into() { line.width() / usize::from(area.width.max(1)) + 2 } else { 1 }
    };
    let height = lines.iter().map(rows).sum::<usize>().min(u16::MAX.into()) as u16;
    app.page_top = app.page_top.min(height.saturating_sub(area.height));
    Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((app.page_top, 0)).render(area, buffer);
}
