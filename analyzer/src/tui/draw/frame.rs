//! What surrounds every view: the tabs, the state of the data and the filters, the selection, and the main keys.

use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthChar;

use super::{item_name, shown_name};
use crate::cct::Special;
use crate::text::{counted, quantity, share};
use crate::tui::app::{App, Pane, Tab};
use crate::tui::keys::Action;
use crate::views::{Cell, Grouping, Query, RowKind, Timeline, Tree, ViewKind};

/// How many lines the selection's name may take.
const NAME_LINES: usize = 2;

/// Cuts text into lines of `width` columns.
pub fn wrap(text: &str, width: u16) -> Vec<String> {
    let (mut lines, mut used) = (vec![String::new()], 0);
    for next in text.chars() {
        used += next.width().unwrap_or(0);
        if used > usize::from(width) {
            lines.push(String::new());
            used = next.width().unwrap_or(0);
        }
        lines.last_mut().into_iter().for_each(|line| line.push(next));
    }
    lines
}

pub fn header(app: &mut App, width: u16) -> Vec<Line<'static>> {
    let (mut tabs, mut x) = (Vec::new(), 0);
    for (tab, name) in Tab::ALL {
        let span = Span::from(format!(" {name} "));
        app.targets.push((Rect::new(x, 0, span.width() as u16, 1), Action::ShowTab(tab)));
        x += span.width() as u16;
        tabs.push(if tab == app.tab { span.reversed().bold() } else { span });
    }
    tabs.push(format!(" {}", app.profile.info.command).dim());

    let (scope, metric) = (&app.scope, app.profile.metric(app.query.metric));
    let total = scope.total(app.query.metric);
    let headline =
        format!("{}{}", if app.warned { "! see info: " } else { "" }, app.profile.quality.headline());
    let state = vec![
        format!("{} {}  ", quantity(total, metric.unit), metric.name).bold(),
        Span::styled(headline, if app.warned { Style::new().red() } else { Style::new() }),
    ];
    let mut lines = vec![Line::from(tabs), Line::from(state)];

    if app.profile.twin(app.query.metric).is_some() {
        let view = app.view(Query { view: ViewKind::TopDown, ..app.query.clone() });
        let change = view.weight_change(&view.root()).map(|change| view.describe_change(change));
        lines.push(Line::from(vec![change.unwrap_or_default().bold(), "  ~ is within sampling error".dim()]));
    } else if matches!(app.tab, Tab::TopDown | Tab::Flame) && !app.hottest.is_empty() {
        let entry = |&(label, cost)| {
            [shown_name(false, scope.name(label)).bold(), format!(" {}  ", share(cost, total)).into()]
        };
        lines.push(Line::from_iter(
            [Span::from("hottest: ")].into_iter().chain(app.hottest.iter().flat_map(entry)),
        ));
    }

    let selection = &app.query.selection;
    let switches = [
        (selection.no_inline, "no inlined frames"),
        (selection.loops, "loops"),
        (selection.lines, "lines"),
        (selection.collapse_recursion, "recursion collapsed"),
        (selection.creation_context, "under creators"),
        (selection.data, "by variable"),
        (!app.query.call_sites, "call sites merged"),
        (selection.by == Some(Grouping::Rank), "by rank"),
        (selection.by == Some(Grouping::Process), "by process"),
        (selection.by == Some(Grouping::Thread), "by thread"),
        (app.query.stats == Some(Grouping::Rank), "over ranks"),
        (app.query.stats == Some(Grouping::Process), "over processes"),
        (app.query.stats == Some(Grouping::Thread), "over threads"),
    ];
    let filters = selection.filters.iter().map(ToString::to_string);
    let active: Vec<_> =
        filters.chain(switches.into_iter().filter(|(on, _)| *on).map(|(_, name)| name.to_owned())).collect();
    if !active.is_empty() {
        let text = format!("[{}]{}", active.join("] ["), if app.undo.is_empty() { "" } else { "  u undoes" });
        // They come straight after the tabs, so that a small screen drops something else.
        lines.splice(1..1, wrap(&text, width).into_iter().map(|line| Line::from(line).magenta().bold()));
    }
    if let Pane::Tree(pane) = &app.pane {
        let name = |id| item_name(app.full_names, &pane.tree.view, pane.tree.item(id));
        lines.extend((pane.root() != Tree::ROOT).then(|| {
            format!("zoomed into {}; shares are still of the whole; Esc goes back", name(pane.root())).into()
        }));
        if app.tab == Tab::Threads {
            let subject = pane
                .subject
                .as_deref()
                .map_or("everything".to_owned(), |name| shown_name(app.full_names, name.into()));
            lines.push(Line::from(vec!["the cost of ".into(), subject.bold(), " in each thread".into()]));
        }
    }
    lines
}

fn selection(app: &App) -> String {
    match &app.pane {
        Pane::Tree(pane) => {
            let Some(row) = pane.outline.rows.get(pane.cursor) else { return String::new() };
            let (view, item) = (&pane.tree.view, pane.tree.item(row.id));
            if let RowKind::Chain(length, _) = row.kind {
                return format!("{length} frames that do little but call one another; → shows them");
            }
            let cost = (app.tab == Tab::Flame).then(|| {
                format!(
                    "{} {}",
                    view.formatted(item, view.weight_column()),
                    share(view.weight(item), view.total())
                )
            });
            let cost = view.weight_change(item).map(|change| view.describe_change(change)).or(cost);
            let place = Some(view.module(item))
                .filter(|module| !module.is_empty())
                .map(|module| format!("in {module}"));
            let joint = item.joint.then(|| "its callers come from separate reads of the stack".to_owned());
            let parts = [
                cost,
                Some(view.name(item).into_owned()),
                place,
                item.call_site.map(|at| format!("from {}", view.scope.place(at))),
                joint,
            ];
            parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
        }
        Pane::Timeline(pane) => {
            let thread = |thread| app.profile.thread_label(thread);
            let what = match pane.selected_cell(&app.scope) {
                Some(Cell::Running(id, frame) | Cell::Blocked(id, frame)) => {
                    format!("{}  {}", thread(id), app.scope.name(app.scope.label_of(frame)))
                }
                Some(Cell::GpuIdle(id)) => format!("{}  {}", thread(id), Special::GpuIdle.name()),
                Some(Cell::Quiet(id)) => format!("{}  no samples", thread(id)),
                _ => Timeline::NO_THREAD.to_owned(),
            };
            format!("{:.3} s  {what}", pane.times(pane.column()).start as f64 / 1e9)
        }
        Pane::Info => String::new(),
    }
}

pub fn footer(app: &App, width: u16) -> Vec<Line<'static>> {
    let mut name = wrap(&selection(app), width);
    // A name too long for its lines keeps its end, where a method's own name is.
    if name.len() > NAME_LINES {
        let rest = name.split_off(NAME_LINES - 1).concat();
        let kept = rest.chars().count().saturating_sub(usize::from(width).saturating_sub(1));
        name.push(format!("…{}", rest.chars().skip(kept).collect::<String>()));
    }
    name.resize(NAME_LINES, String::new());
    let mut lines: Vec<_> = name.into_iter().map(|line| Line::from(line).bold()).collect();

    let found = app.search.as_ref().map(|search| {
        let (unit, total) = (app.profile.metric(app.query.metric).unit, app.scope.total(app.query.metric));
        let matches = format!(
            "{}, {} ({})",
            counted(search.functions as u64, "function"),
            quantity(search.total, unit),
            share(search.total, total)
        );
        format!("/{}: {matches}  n next  N previous  Esc ends", search.text)
    });
    lines.extend(app.message.clone().or(found).map(|text| Line::from(text).magenta()));
    let keys = match app.tab {
        _ if app.shows_help => "Esc back  q quit",
        Tab::Flame => "Tab view  Enter zoom  Esc back  / search  f focus  s source  ? keys  q quit",
        Tab::Timeline => "Tab view  Space mark range  z zoom  Esc back  +/- depth  u undo  ? keys  q quit",
        Tab::Threads => "Tab view  Space pick  b split or merge  m all costs  u undo  ? keys  q quit",
        Tab::Info => "Tab view  ↑↓ scroll  e export  ? keys  q quit",
        _ => "Tab view  Enter hot path  / search  f focus  s source  c callers  ? keys  q quit",
    };
    lines.push(match &app.prompt {
        Some(prompt) => Line::from(vec![prompt.label().bold(), prompt.answer.clone().into(), " ".reversed()]),
        None => Line::from(keys).reversed(),
    });
    lines
}
