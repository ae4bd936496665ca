//! Draws the screen. Text has the terminal's own colours, and a coloured box sets both of its own,
//! so it reads on any background; nothing is told by colour alone.

mod detail;
mod flame;
mod frame;
mod pages;
mod timeline;
mod tree;

use std::borrow::Cow;
use std::hash::BuildHasher;

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::Widget;

use super::app::{App, Pane, Tab};
use super::detail::BESIDE_FROM;
use super::keys::Action;
use crate::symbols::Origin;
use crate::views::{Item, LabelId, Scope, View, shorten};

pub fn draw(app: &mut App, frame: &mut Frame) {
    use Constraint::{Fill, Length, Percentage};
    app.targets.clear();
    let area = frame.area();
    let (header, footer) = (frame::header(app, area.width), frame::footer(app, area.width));
    // On a very small screen the body comes first.
    let room = |lines: usize, share: u16| Length((lines as u16).min(area.height / share));
    let [top, mut body, bottom] =
        Layout::vertical([room(header.len(), 3), Fill(1), room(footer.len(), 3)]).areas(area);
    let buffer = frame.buffer_mut();
    put_lines(header, top, buffer);

    if let Pane::Tree(pane) = &app.pane
        && !app.shows_help
        && app.tab != Tab::Threads
        && app.detail.follow(pane, area.width)
    {
        let beside;
        [body, beside] = match area.width {
            BESIDE_FROM.. => Layout::horizontal([Percentage(55), Fill(1)]).spacing(1).areas(body),
            _ => Layout::vertical([Fill(1), Fill(1)]).areas(body),
        };
        app.targets.push((beside, Action::ScrollDetail(0)));
        detail::draw(app, beside, buffer);
    }
    match app.tab {
        _ if app.shows_help => pages::help(app, body, buffer),
        Tab::Info => pages::info(app, body, buffer),
        Tab::Timeline => timeline::draw(app, body, buffer),
        Tab::Flame => flame::draw(app, body, buffer),
        _ => tree::draw(app, body, buffer),
    }
    // The timeline finds its selection only once it knows its width.
    let footer = frame::footer(app, area.width);
    put_lines(footer.iter().skip(footer.len() - usize::from(bottom.height)).cloned(), bottom, buffer);
    if !app.in_colour {
        buffer.content.iter_mut().for_each(|cell| _ = cell.set_fg(Color::Reset).set_bg(Color::Reset));
    }
}

fn put_lines<'a>(lines: impl IntoIterator<Item = Line<'a>>, area: Rect, buffer: &mut Buffer) {
    lines.into_iter().zip(area.rows()).for_each(|(line, row)| line.render(row, buffer));
}

fn shown_name(full_names: bool, name: Cow<'_, str>) -> String {
    if full_names { name.into_owned() } else { shorten(&name).into_owned() }
}

fn item_name(full_names: bool, view: &View, item: &Item) -> String {
    if full_names { view.name(item).into_owned() } else { view.short_name(item) }
}

/// A bar of `width` columns, in eighths.
fn bar(part: u64, whole: u64, width: usize) -> String {
    let eighths = (u128::from(part.min(whole)) * 8 * width as u128).div_ceil(whole.max(1).into()) as usize;
    let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    format!("{:<width$}", "█".repeat(eighths / 8) + tip)
}

/// Dark text on a pale ground, which is the same for a name wherever it is.
fn label_style(scope: &Scope, label: Option<LabelId>) -> Style {
    const WARM: [u8; 8] = [216, 222, 210, 229, 215, 223, 209, 221];
    let variant = label.map_or(0, |label| rustc_hash::FxBuildHasher.hash_one(scope.name(label)) as usize);
    let ground = match label.and_then(|label| scope.origin(label)) {
        Some(Origin::User(_)) => WARM[variant % WARM.len()],
        Some(Origin::Kernel(_)) => [153, 117, 152][variant % 3],
        _ => 250,
    };
    Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(ground))
}
