//! The timeline's cursor, its zoom, and the range being selected.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::keys::{Action, Move};
use super::tree_pane::scroll;
use crate::views::{Cell, InstanceId, Scope, Timeline};

pub struct TimelinePane {
    pub timeline: Timeline,
    pub lane: usize,
    /// Which frame of each path is shown, from 1.
    pub depth: usize,
    /// Whether the user has chosen the selection.
    pub has_moved: bool,
    /// The times on screen, the current ones last.
    zooms: Vec<Range<u64>>,
    /// A time within the cursor's cell, and within the cell at the other end of a range being selected.
    time: u64,
    anchor: Option<u64>,
    is_dragging: bool,
    columns: usize,
    top: usize,
    /// By lane, for the current depth, zoom and width.
    cells: FxHashMap<usize, Vec<Cell>>,
    /// The frame to put the cursor on, once the width is known.
    sought: Option<InstanceId>,
}

impl TimelinePane {
    /// With no `depth` given, shows that of the `marked` frame.
    pub fn new(scope: &Scope, marked: Option<InstanceId>, depth: usize) -> Self {
        let marked_depth =
            marked.filter(|_| depth == usize::MAX).map(|instance| scope.path(instance).count());
        Self {
            timeline: Timeline::new(scope),
            lane: 0,
            depth: marked_depth.unwrap_or(depth),
            has_moved: false,
            zooms: std::iter::once(0..scope.profile.info.duration.max(1)).collect(),
            time: 0,
            anchor: None,
            is_dragging: false,
            columns: 1,
            top: 0,
            cells: FxHashMap::default(),
            sought: marked,
        }
    }

    /// The same place in another scope.
    pub fn refreshed(self, scope: &Scope) -> Self {
        let timeline = Timeline::new(scope);
        let lane = self.lane.min(timeline.lanes.len().saturating_sub(1));
        Self { timeline, lane, cells: FxHashMap::default(), sought: None, ..self }
    }

    /// The times on screen.
    pub fn span(&self) -> Range<u64> {
        self.zooms.last().cloned().unwrap_or(0..1)
    }

    /// The times of a column.
    pub fn times(&self, column: usize) -> Range<u64> {
        let span = self.span();
        let edge = |column| {
            span.start
                + (u128::from(span.end - span.start) * column as u128).div_ceil(self.columns as u128) as u64
        };
        edge(column)..edge(column + 1)
    }

    fn column_of(&self, time: u64) -> usize {
        let span = self.span();
        let column = u128::from(time.saturating_sub(span.start)) * self.columns as u128
            / u128::from(span.end - span.start);
        column.min(self.columns as u128 - 1) as usize
    }

    pub fn column(&self) -> usize {
        self.column_of(self.time)
    }

    /// The range being selected.
    pub fn selecting(&self) -> Option<Range<u64>> {
        let (first, second) = (self.column_of(self.anchor?), self.column());
        Some(self.times(first.min(second)).start..self.times(first.max(second)).end)
    }

    /// Works out the cells of the lanes that fit, and returns those lanes.
    pub fn fit(&mut self, scope: &Scope, columns: usize, height: usize) -> Range<usize> {
        if self.columns != columns.max(1) {
            (self.columns, self.cells) = (columns.max(1), FxHashMap::default());
        }
        let lanes = scroll(self.top, self.lane, self.timeline.lanes.len(), height);
        for lane in lanes.clone().filter(|lane| !self.cells.contains_key(lane)).collect::<Vec<_>>() {
            self.cells.insert(
                lane,
                (0..self.columns)
                    .map(|column| self.timeline.cell(scope, lane, self.times(column), self.depth))
                    .collect(),
            );
        }
        if let Some(label) = self.sought.take().map(|instance| scope.label_of(instance)) {
            let shows = |cell: &Cell| cell.frame().is_some_and(|frame| scope.label_of(frame) == label);
            if let Some((lane, column)) =
                lanes.clone().find_map(|lane| Some((lane, self.cells(lane).iter().position(shows)?)))
            {
                (self.lane, self.time) = (lane, self.times(column).start);
            }
        }
        self.top = lanes.start;
        lanes
    }

    pub fn cells(&self, lane: usize) -> &[Cell] {
        self.cells.get(&lane).map_or(&[], Vec::as_slice)
    }

    pub fn selected_cell(&self, scope: &Scope) -> Option<Cell> {
        (self.lane < self.timeline.lanes.len())
            .then(|| self.timeline.cell(scope, self.lane, self.times(self.column()), self.depth))
    }

    pub fn selected_frame(&self, scope: &Scope) -> Option<InstanceId> {
        let frame = self.selected_cell(scope)?.frame()?;
        Some(frame)
    }

    /// Begins a range, or ends one and returns it.
    pub fn mark(&mut self) -> Option<Range<u64>> {
        let range = self.selecting();
        (self.anchor, self.is_dragging) = (range.is_none().then_some(self.time), false);
        range.filter(|range| !range.is_empty())
    }

    pub fn drag(&mut self, lane: usize, column: usize) {
        self.anchor.get_or_insert(self.time);
        (self.lane, self.time, self.is_dragging) = (lane, self.times(column).start, true);
    }

    pub fn is_dragging(&self) -> bool {
        self.is_dragging
    }

    /// Returns whether the action meant anything here. `kept` is the range that filters the other views.
    pub fn update(&mut self, action: Action, scope: &Scope, kept: Option<Range<u64>>) -> bool {
        let (mut column, span) = (self.column(), self.span());
        match action {
            Action::Move(Move::Up) => self.lane = self.lane.saturating_sub(1),
            Action::Move(Move::Down) => {
                self.lane = (self.lane + 1).min(self.timeline.lanes.len().saturating_sub(1))
            }
            Action::Move(Move::Left) => column = column.saturating_sub(1),
            Action::Move(Move::Right) => column += 1,
            Action::Move(Move::PageUp) => column = column.saturating_sub(10),
            Action::Move(Move::PageDown) => column += 10,
            Action::Move(Move::First) => column = 0,
            Action::Move(Move::Last) => column = usize::MAX,
            Action::Point(lane, at) => (self.lane, column) = (lane, at),
            Action::Depth(by) => {
                let shown = self.selected_frame(scope).map_or(1, |frame| scope.path(frame).count());
                self.depth = if self.depth == usize::MAX { shown } else { self.depth }
                    .saturating_add_signed(by)
                    .max(1);
                self.cells.clear();
            }
            Action::Zoom => {
                let eighth = (span.end - span.start) / 8;
                let range =
                    self.selecting().or(kept.filter(|kept| *kept != span && span.contains(&kept.start)));
                let range =
                    range.unwrap_or(self.time.saturating_sub(eighth)..self.time.saturating_add(eighth));
                let range = range.start.max(span.start)..range.end.min(span.end);
                if range.end.saturating_sub(range.start) >= self.columns as u64 {
                    (self.time, self.anchor) = (self.time.clamp(range.start, range.end - 1), None);
                    self.zooms.push(range);
                    self.cells.clear();
                }
                return true;
            }
            Action::Back if self.anchor.take().is_some() => return true,
            Action::Back if self.zooms.len() > 1 => {
                self.zooms.pop();
                self.cells.clear();
                return true;
            }
            _ => return false,
        }
        (self.time, self.has_moved) = (self.times(column.min(self.columns - 1)).start, true);
        true
    }
}
