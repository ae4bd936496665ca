//! A tree with some items open, a cursor, and a window onto its rows.

use std::ops::Range;

use super::keys::Action;
use crate::ids::Id;
use crate::views::{ItemId, Outline, Tree};

pub struct TreePane<'a> {
    pub tree: Tree<'a>,
    pub outline: Outline,
    pub cursor: usize,
    open: Vec<bool>,
    /// The first row on screen, once the pane has been shown.
    top: Option<usize>,
    height: usize,
}

impl<'a> TreePane<'a> {
    /// Opens with the hot path expanded and its end selected.
    pub fn new(tree: Tree<'a>) -> Self {
        let open = vec![false; tree.size()];
        let mut pane = Self { tree, outline: Outline::default(), cursor: 0, open, top: None, height: 1 };
        pane.follow_hot_path(Tree::ROOT);
        pane
    }

    pub fn selected(&self) -> Option<ItemId> {
        self.outline.rows.get(self.cursor).map(|row| row.item)
    }

    pub fn is_open(&self, item: ItemId) -> bool {
        self.open[item.index()]
    }

    pub fn update(&mut self, action: Action) {
        let Some(item) = self.selected() else { return };
        let (last, has_callees) = (self.outline.rows.len() - 1, !self.tree.children(item).is_empty());
        let is_open = has_callees && self.is_open(item);
        match action {
            Action::Up => self.cursor = self.cursor.saturating_sub(1),
            Action::Down => self.cursor = last.min(self.cursor + 1),
            Action::PageUp => self.cursor = self.cursor.saturating_sub(self.height),
            Action::PageDown => self.cursor = last.min(self.cursor + self.height),
            Action::First => self.cursor = 0,
            Action::Last => self.cursor = last,
            Action::Open if is_open => self.cursor += 1,
            Action::Close if !is_open => self.select(self.tree.item(item).parent),
            Action::Open | Action::Close | Action::Toggle => {
                self.open[item.index()] = !is_open;
                self.lay_out();
            }
            Action::HotPath => self.follow_hot_path(item),
            _ => {}
        }
    }

    /// The rows to draw in `height` lines: scrolled as little as keeps the cursor clear of the edges.
    pub fn window(&mut self, height: usize) -> Range<usize> {
        let (rows, margin) = (self.outline.rows.len(), height / 6);
        // A third of the screen is left below the end of a hot path, for what it calls.
        let top = self.top.unwrap_or((self.cursor + height / 3).saturating_sub(height));
        let top = top
            .min(self.cursor.saturating_sub(margin))
            .max((self.cursor + margin + 1).saturating_sub(height));
        let top = top.min(rows.saturating_sub(height));
        (self.top, self.height) = (Some(top), height.max(1));
        top..rows.min(top + height)
    }

    fn follow_hot_path(&mut self, from: ItemId) {
        let mut end = from;
        for item in self.tree.hot_path(from) {
            (self.open[item.index()], end) = (true, item);
        }
        self.lay_out();
        self.select(end);
    }

    fn lay_out(&mut self) {
        self.outline = Outline::new(&self.tree, |item| if self.is_open(item) { usize::MAX } else { 0 });
    }

    fn select(&mut self, item: ItemId) {
        self.cursor = self.outline.rows.iter().position(|row| row.item == item).unwrap_or(self.cursor);
    }
}
