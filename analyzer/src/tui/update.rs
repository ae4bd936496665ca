//! How keys and the mouse change the state.

use std::collections::BTreeSet;
use std::ops::Range;

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Pane, Tab};
use super::keys::{self, Action, Move, Toggle, Verb};
use super::prompt::Prompt;
use crate::metrics::Kind;
use crate::profile::Profile;
use crate::views::{Aspect, Column, Filter, Grouping, Pattern, Quantity, ViewKind};

/// What the main loop is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Continue,
    Suspend,
    Quit,
}

fn step(at: usize, by: isize, length: usize) -> usize {
    (at as isize + by).rem_euclid(length as isize) as usize
}

impl App<'_> {
    pub fn handle(&mut self, event: &Event) -> Next {
        match *event {
            Event::Key(key) if key.kind == KeyEventKind::Release => {}
            Event::Key(key) => match (keys::action(key), self.prompt.take()) {
                (Some(Action::Suspend), prompt) => {
                    self.prompt = prompt;
                    return Next::Suspend;
                }
                (_, Some(prompt)) => self.type_into(prompt, key),
                (Some(Action::Quit), None) => return Next::Quit,
                (Some(action), None) => self.update(action),
                (None, None) => {}
            },
            Event::Mouse(mouse) => self.mouse(mouse),
            _ => {}
        }
        Next::Continue
    }

    fn mouse(&mut self, MouseEvent { kind, column, row, .. }: MouseEvent) {
        let under = self.targets.iter().rfind(|(area, _)| area.contains(Position::new(column, row)));
        let target = under.map(|&(area, action)| match action {
            Action::Point(lane, _) => Action::Point(lane, usize::from(column - area.x)),
            action => action,
        });
        match (kind, target, &mut self.pane) {
            (MouseEventKind::ScrollUp, Some(Action::ScrollDetail(_)), _) => {
                self.update(Action::ScrollDetail(-3))
            }
            (MouseEventKind::ScrollDown, Some(Action::ScrollDetail(_)), _) => {
                self.update(Action::ScrollDetail(3))
            }
            (MouseEventKind::ScrollUp, ..) => self.update(Action::Move(Move::Up)),
            (MouseEventKind::ScrollDown, ..) => self.update(Action::Move(Move::Down)),
            (
                MouseEventKind::Drag(MouseButton::Left),
                Some(Action::Point(lane, column)),
                Pane::Timeline(pane),
            ) => pane.drag(lane, column),
            (MouseEventKind::Up(MouseButton::Left), _, Pane::Timeline(pane)) if pane.is_dragging() => {
                self.update(Action::Mark)
            }
            (MouseEventKind::Down(MouseButton::Left), Some(action), _) => self.update(action),
            _ => {}
        }
    }

    pub fn update(&mut self, action: Action) {
        self.message = None;
        if self.shows_help && !matches!(action, Action::Move(_)) {
            (self.shows_help, self.page_top) = (false, 0);
            if matches!(action, Action::Help | Action::Back) {
                return;
            }
        }
        match action {
            Action::Help => (self.shows_help, self.page_top) = (true, 0),
            Action::Move(to) if self.shows_help || self.tab == Tab::Info => {
                self.page_top = match to {
                    Move::Up | Move::Left => self.page_top.saturating_sub(1),
                    Move::Down | Move::Right => self.page_top.saturating_add(1),
                    Move::PageUp | Move::First => 0,
                    Move::PageDown | Move::Last => u16::MAX,
                }
            }
            Action::NextTab(by) => self.show(Tab::ALL[step(self.tab as usize, by, Tab::ALL.len())].0),
            Action::ShowTab(tab) => self.show(tab),
            Action::Back if self.tab == Tab::Info => self.show(Tab::TopDown),
            Action::Ask(question) => self.prompt = Some(Prompt::new(question, self.tab)),
            Action::NextMatch(by) => self.next_match(by),
            Action::Filter(verb) => self.filter_selected(verb),
            Action::Undo => match self.undo.pop() {
                Some(query) => {
                    self.remember();
                    (self.hottest, self.query) = (self.scope.hottest(query.metric), query);
                    self.rebuild();
                }
                None => self.message = Some("nothing to undo".to_owned()),
            },
            Action::ClearFilters => self.change(|query| query.selection.filters.clear()),
            Action::Toggle(what) => self.toggle(what),
            Action::NextSort(by) => self.next_sort(by),
            Action::Detail(kind) => self.detail.toggle(kind),
            Action::ScrollDetail(by) => self.detail.scroll(by),
            Action::NextHotRow(by) => self.detail.next_hot_row(by),
            Action::Mark | Action::HotPath if self.tab == Tab::Threads => self.pick_threads(),
            action => self.update_pane(action),
        }
    }

    fn update_pane(&mut self, action: Action) {
        let handled = match &mut self.pane {
            Pane::Tree(pane) if self.tab == Tab::Flame => pane.update_flame(action),
            Pane::Tree(pane) => pane.update(action),
            Pane::Timeline(pane) if matches!(action, Action::Mark | Action::HotPath) => {
                if let Some(range) = pane.mark() {
                    self.keep_time(range);
                }
                true
            }
            Pane::Timeline(pane) => pane.update(action, &self.scope, self.query.selection.time()),
            Pane::Info => false,
        };
        if action == Action::Back && !handled {
            self.search = None;
        }
    }

    fn show(&mut self, mut tab: Tab) {
        if tab == Tab::Timeline && !self.profile.has_times() {
            self.message = Some(Profile::NO_TIMES.to_owned());
            tab = if self.tab == Tab::Threads { Tab::Flame } else { Tab::Threads };
        }
        self.remember();
        (self.tab, self.page_top) = (tab, 0);
        self.rebuild();
    }

    pub fn keep_time(&mut self, range: Range<u64>) {
        self.change(|query| {
            query.selection.filters.retain(|filter| !matches!(filter, Filter::Time(_)));
            query.selection.filters.push(Filter::Time(range));
        });
    }

    fn filter_selected(&mut self, verb: Verb) {
        let label = match &self.pane {
            Pane::Tree(pane) => pane.selected_item().and_then(|item| item.label),
            Pane::Timeline(pane) => pane.selected_frame(&self.scope).map(|frame| self.scope.label_of(frame)),
            Pane::Info => None,
        };
        match label
            .filter(|&label| self.scope.function(label).is_some())
            .map(|label| self.scope.name(label).into_owned())
        {
            Some(name) => {
                self.change(|query| query.selection.filters.push(verb.filter(Pattern::Exact(name))))
            }
            None => self.message = Some("select a function first".to_owned()),
        }
    }

    fn pick_threads(&mut self) {
        let Pane::Tree(pane) = &self.pane else { return };
        let threads = pane.selected_item().map(|item| item.threads().to_vec()).unwrap_or_default();
        self.change(|query| {
            let mut picked: BTreeSet<_> = query.selection.picked().cloned().unwrap_or_default();
            if threads.iter().all(|thread| picked.contains(thread)) {
                threads.iter().for_each(|thread| _ = picked.remove(thread));
            } else {
                picked.extend(threads);
            }
            query.selection.filters.retain(|filter| !matches!(filter, Filter::Picked(_)));
            query.selection.filters.extend((!picked.is_empty()).then_some(Filter::Picked(picked)));
        });
    }

    fn toggle(&mut self, what: Toggle) {
        let has_ranks = self.profile.has_ranks() && (what == Toggle::Stats || self.query.scaling.is_none());
        let finer = |grouping| match grouping {
            None if has_ranks => Some(Grouping::Rank),
            None | Some(Grouping::Rank) => Some(Grouping::Process),
            Some(Grouping::Process) => Some(Grouping::Thread),
            Some(Grouping::Thread) => None,
        };
        match what {
            Toggle::FullNames => self.full_names ^= true,
            Toggle::Percentages => self.percentages ^= true,
            Toggle::Nesting if self.tab == Tab::Threads => {
                self.all_threads ^= true;
                self.rebuild();
            }
            Toggle::Nesting => {
                self.flat = if self.flat == ViewKind::Modules && self.tab == Tab::Flat {
                    ViewKind::Flat
                } else {
                    ViewKind::Modules
                };
                self.show(Tab::Flat);
            }
            Toggle::Creators if self.profile.knows_creators() => {
                self.change(|query| query.selection.creation_context ^= true)
            }
            Toggle::Creators => self.message = Some(Profile::NO_CREATORS.to_owned()),
            Toggle::Data => match self.profile.metric_with_addresses(self.query.metric) {
                Some(metric) => self.change(|query| {
                    (query.selection.data, query.metric, query.sort) = (!query.selection.data, metric, None)
                }),
                None => self.message = Some(Profile::NO_ADDRESSES.to_owned()),
            },
            Toggle::Inlining => self.change(|query| query.selection.no_inline ^= true),
            Toggle::Loops => self.change(|query| query.selection.loops ^= true),
            Toggle::Recursion => self.change(|query| query.selection.collapse_recursion ^= true),
            Toggle::CallSites => self.change(|query| query.call_sites ^= true),
            Toggle::Stats => self.change(|query| {
                query.stats = finer(query.stats);
                let (quantity, inclusive) =
                    (Quantity::Measured(query.metric), query.view.weighs_inclusively());
                query.sort = query.stats.map(|_| Column { quantity, inclusive, aspect: Aspect::Imbalance });
            }),
            Toggle::Grouping => self.change(|query| query.selection.by = finer(query.selection.by)),
        }
    }

    fn next_sort(&mut self, by: isize) {
        let view = self.view(self.tab_query());
        let columns = view.columns();
        let column = columns[step(
            columns.iter().position(|&column| column == view.sort_column()).unwrap_or(0),
            by,
            columns.len(),
        )];
        self.change(|query| {
            if let Quantity::Measured(metric) = column.quantity
                && view.scope.profile.metric(metric).kind == Kind::Cost
            {
                query.metric = metric;
            }
            // Each view keeps its own order unless another was asked for.
            let is_usual = column.quantity == Quantity::Measured(query.metric)
                && Column { quantity: view.weight_column().quantity, ..column } == view.usual_sort_column();
            query.sort = (!is_usual).then_some(column);
        });
    }
}
