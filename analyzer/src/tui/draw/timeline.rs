//! The timeline. Each function on screen has a colour and a letter, which the legend explains.

use std::cmp::Reverse;

use callgrove_format::record::Unit;
use indexmap::IndexMap;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::{put_lines, shown_name};
use crate::cct::Special;
use crate::metrics::Metric;
use crate::text::quantity;
use crate::tui::app::{App, Pane};
use crate::tui::keys::Action;
use crate::views::{Cell, LabelId, Timeline};

const NAMES: usize = 16;
const GROUNDS: [u8; 10] = [216, 153, 157, 229, 183, 210, 159, 222, 250, 186];
const LEGEND_LINES: usize = 6;

/// The look of the function that takes this place by its area on screen.
fn swatch(place: usize) -> Span<'static> {
    let letter = ('a'..='z').nth(place).unwrap_or('*');
    Span::styled(
        letter.to_string(),
        Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(GROUNDS[place % GROUNDS.len()])),
    )
}

pub fn draw(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let (Pane::Timeline(pane), scope) = (&mut app.pane, &*app.scope) else { return };
    let columns = usize::from(area.width).saturating_sub(NAMES + 1);
    let legend_lines = LEGEND_LINES.min(usize::from(area.height) / 3);
    let lanes = pane.fit(scope, columns, usize::from(area.height).saturating_sub(2 + legend_lines).max(1));

    let mut areas = IndexMap::<LabelId, usize>::new();
    for cell in lanes.clone().flat_map(|lane| pane.cells(lane)) {
        if let Some(frame) = cell.frame() {
            *areas.entry(scope.label_of(frame)).or_default() += 1;
        }
    }
    areas.sort_by_key(|_, &area| Reverse(area));
    let matches = |label| app.search.as_ref().is_some_and(|search| search.regex.is_match(&scope.name(label)));
    let swatches: Vec<_> = areas
        .keys()
        .enumerate()
        .map(|(place, &label)| if matches(label) { swatch(place).underlined().bold() } else { swatch(place) })
        .collect();

    let (span, time) = (pane.span(), |time| quantity(time, Unit::Nanoseconds));
    let depth =
        if pane.depth == usize::MAX { "innermost".to_owned() } else { format!("depth {}", pane.depth) };
    let axis = format!(
        "{depth:NAMES$} {}{:>2$}",
        time(span.start),
        time(span.end),
        columns.saturating_sub(time(span.start).chars().count())
    );
    let range = pane.selecting().or(app.query.selection.time());
    let ruler = (0..columns).map(|column| match &range {
        _ if column == pane.column() => '▼',
        Some(range) if pane.times(column).end > range.start && pane.times(column).start < range.end => '█',
        _ => '─',
    });
    let hint = if pane.selecting().is_some() { "Space ends range" } else { "" };
    let mut lines =
        vec![Line::from(axis), Line::from(format!("{hint:NAMES$} {}", ruler.collect::<String>()))];

    for (lane, place) in lanes.clone().zip(area.rows().skip(2)) {
        let (threads, cells) = (&pane.timeline.lanes[lane], pane.cells(lane));
        let first = &app.profile.bundle(threads[0]).thread;
        let name = if threads.len() == 1 {
            first.label()
        } else {
            format!("{:.10} +{}", first.name, threads.len() - 1)
        };
        let name = app.profile.qualified(threads[0], name);
        let mut spans = vec![Span::styled(
            format!("{name:NAMES$.NAMES$} "),
            if lane == pane.lane { Style::new().bold() } else { Style::new() },
        )];
        for run in cells.chunk_by(|a, b| a == b && matches!(a, Cell::NoThread | Cell::GpuIdle(_))) {
            match run[0] {
                Cell::Running(_, frame) => spans
                    .extend(areas.get_index_of(&scope.label_of(frame)).map(|place| swatches[place].clone())),
                Cell::Blocked(_, frame) => {
                    spans.extend(areas.get_index_of(&scope.label_of(frame)).map(|place| {
                        Span::styled(
                            swatches[place].content.to_uppercase(),
                            swatches[place].style.fg(Color::Reset).bg(Color::Reset),
                        )
                    }))
                }
                Cell::Quiet(_) => spans.push("·".into()),
                gap @ (Cell::NoThread | Cell::GpuIdle(_)) => {
                    let name =
                        if gap == Cell::NoThread { Timeline::NO_THREAD } else { Special::GpuIdle.name() };
                    let text = if run.len() >= name.len() { name } else { "" };
                    spans.extend(
                        format!("{text:^0$}", run.len()).chars().map(|letter| letter.to_string().dim()),
                    );
                }
            }
        }
        if let Some(cursor) = spans.get_mut(1 + pane.column()).filter(|_| lane == pane.lane) {
            cursor.style = Style::new().reversed().bold();
        }
        lines.push(Line::from(spans));
        app.targets.push((
            Rect { x: place.x + NAMES as u16 + 1, width: columns as u16, ..place },
            Action::Point(lane, 0),
        ));
    }

    let room = usize::from(area.height).saturating_sub(lines.len() + 1);
    let (per_line, entries) = ((usize::from(area.width) / 40).max(1), areas.keys().zip(&swatches).take(26));
    let entry = |(&label, swatch): (_, &Span<'static>)| {
        [swatch.clone(), format!(" {:37.37} ", shown_name(app.full_names, scope.name(label))).into()]
    };
    let entries: Vec<_> = entries.map(entry).collect();
    let has_waits = app.profile.metrics.iter().any(|metric| metric.part_of.is_some());
    let blocked = if has_waits { "    capital, no colour: blocked there" } else { "" };
    let has_streams = app.profile.metrics.iter().any(|metric| metric.name == Metric::OF_STREAMS[0]);
    let idle = if has_streams { ", <gpu idle>" } else { "" };
    lines.push(Line::from(format!("· no samples    blank: <no thread>{idle}{blocked}")).dim());
    lines.extend(entries.chunks(per_line).take(room).map(|line| Line::from(line.concat())));
    put_lines(lines, area, buffer);
}
