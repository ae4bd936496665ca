//! A tree with some items open, a cursor, and a window onto its rows. The flame graph is one too.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::keys::{Action, Move};
use crate::views::{InstanceId, Item, Outline, RowKind, Tree, TreeId, ViewKind};

pub struct TreePane<'p> {
    pub tree: Tree<'p>,
    pub outline: Outline,
    pub cursor: usize,
    /// Whether the user has chosen the selection.
    pub has_moved: bool,
    /// The function whose costs these are, where it is a tree of threads.
    pub subject: Option<String>,
    /// The items zoomed into, the current one last.
    zooms: Vec<TreeId>,
    open: FxHashSet<TreeId>,
    /// The items at which no chain may be folded; `None` for all.
    unfolded: Option<FxHashSet<TreeId>>,
    /// The first row on screen, once the pane has been shown.
    top: Option<usize>,
    height: usize,
}

impl<'p> TreePane<'p> {
    /// Opens with `marked` selected or, in a top-down tree that lacks it, the end of the hot path.
    pub fn new(tree: Tree<'p>, marked: Option<InstanceId>, folds: bool) -> Self {
        let mut pane = Self {
            tree,
            outline: Outline::default(),
            cursor: 0,
            has_moved: false,
            subject: None,
            zooms: Vec::new(),
            open: FxHashSet::default(),
            unfolded: folds.then(FxHashSet::default),
            top: None,
            height: 1,
        };
        let kind = pane.tree.view.query.view;
        let hot = |tree: &mut Tree| (kind == ViewKind::TopDown).then(|| tree.hot_path_end(Tree::ROOT));
        let selected = marked.and_then(|instance| pane.tree.locate(instance)).or_else(|| hot(&mut pane.tree));
        pane.open.extend(selected);
        pane.reveal(selected.unwrap_or(Tree::ROOT));
        pane
    }

    /// Opens with every process showing its threads.
    pub fn of_threads(mut tree: Tree<'p>) -> Self {
        let processes = tree.children(Tree::ROOT).collect();
        let mut pane = Self { open: processes, ..Self::new(tree, None, false) };
        pane.lay_out();
        pane
    }

    /// The item zoomed into.
    pub fn root(&self) -> TreeId {
        self.zooms.last().copied().unwrap_or(Tree::ROOT)
    }

    pub fn selected(&self) -> Option<TreeId> {
        self.outline.rows.get(self.cursor).map(|row| row.id)
    }

    pub fn selected_item(&self) -> Option<&Item> {
        self.selected().map(|id| self.tree.item(id))
    }

    pub fn is_open(&self, id: TreeId) -> bool {
        self.open.contains(&id)
    }

    /// Returns whether the action meant anything here.
    pub fn update(&mut self, action: Action) -> bool {
        let Some(&row) = self.outline.rows.get(self.cursor) else {
            return action == Action::Back && self.zoom_out();
        };
        let (last, is_chain) = (self.outline.rows.len() - 1, matches!(row.kind, RowKind::Chain(..)));
        let is_open = self.is_open(row.id) && self.tree.view.has_children(self.tree.item(row.id));
        match action {
            Action::Move(Move::Up) => self.cursor = self.cursor.saturating_sub(1),
            Action::Move(Move::Down) => self.cursor = last.min(self.cursor + 1),
            Action::Move(Move::PageUp) => self.cursor = self.cursor.saturating_sub(self.height),
            Action::Move(Move::PageDown) => self.cursor = last.min(self.cursor + self.height),
            Action::Move(Move::First) => self.cursor = 0,
            Action::Move(Move::Last) => self.cursor = last,
            Action::Select(id) if id != row.id => self.select(id),
            Action::Move(Move::Right) | Action::Mark | Action::Select(_) if is_chain => {
                self.unfold(self.cursor)
            }
            Action::Move(Move::Right) if is_open => self.cursor = last.min(self.cursor + 1),
            Action::Move(Move::Left) if !is_open => self.select(self.tree.parent(row.id)),
            Action::Move(Move::Right | Move::Left) | Action::Mark | Action::Select(_) => {
                // An item that was opened by hand should show its own callees.
                self.unfolded.iter_mut().for_each(|unfolded| _ = unfolded.insert(row.id));
                _ = if is_open { self.open.remove(&row.id) } else { self.open.insert(row.id) };
                self.lay_out();
            }
            Action::HotPath => {
                let end = self.tree.hot_path_end(row.id);
                self.open.insert(end);
                self.reveal(end);
            }
            Action::Zoom if self.tree.view.has_children(self.tree.item(row.id)) => {
                self.zooms.push(row.id);
                (self.cursor, self.top) = (0, None);
                self.lay_out();
            }
            Action::Back => return self.zoom_out(),
            _ => return false,
        }
        self.has_moved = true;
        true
    }

    /// The same for a flame graph, in which callees lie below and siblings beside.
    pub fn update_flame(&mut self, action: Action) -> bool {
        let Some(id) = self.selected() else { return self.update(action) };
        let (parent, root) = (self.tree.parent(id), self.root());
        let siblings: Vec<_> = self.tree.children(parent).collect();
        let beside = |by| {
            siblings.get(siblings.iter().position(|&sibling| sibling == id)?.checked_add_signed(by)?).copied()
        };
        let next = match action {
            Action::Move(Move::Up) => Some(parent).filter(|&parent| parent != root),
            Action::Move(Move::Down) => self.tree.heaviest_child(id),
            Action::Move(Move::Left) => beside(-1),
            Action::Move(Move::Right) => beside(1),
            Action::Move(Move::First | Move::PageUp) => {
                self.tree.ancestry(id).take_while(|&id| id != root).last()
            }
            Action::Move(Move::Last | Move::PageDown) => Some(self.tree.hot_path_end(id)),
            Action::Select(clicked) if clicked == root => return self.zoom_out(),
            Action::Select(clicked) if clicked != id => Some(clicked),
            Action::Select(_) | Action::Mark | Action::HotPath => return self.update(Action::Zoom),
            action => return self.update(action),
        };
        next.inspect(|&next| self.reveal(next));
        self.has_moved = true;
        true
    }

    /// The part of `length` rows to draw in `height` lines: scrolled as little as keeps row `at` clear of the edges.
    pub fn window(&mut self, at: usize, length: usize, height: usize) -> Range<usize> {
        // At first, a third of the screen is left below the selection for what it calls.
        let top = self.top.unwrap_or((at + height / 3).saturating_sub(height));
        let window = scroll(top, at, length, height);
        (self.top, self.height) = (Some(window.start), height.max(1));
        window
    }

    /// Opens whatever hides an item, and selects it.
    pub fn reveal(&mut self, id: TreeId) {
        let ancestors: FxHashSet<_> = self.tree.ancestry(id).skip(1).collect();
        self.zooms.retain(|zoom| ancestors.contains(zoom));
        self.open.extend(ancestors);
        self.lay_out();
        self.select(id);
        // A chain that hides it is folded only as far as keeps it in view.
        if self.outline.rows.get(self.cursor).is_none_or(|row| (row.id, row.kind) != (id, RowKind::Item))
            && id != Tree::ROOT
        {
            let path: Vec<_> = self.tree.ancestry(id).collect();
            let forks = path.windows(2).filter(|pair| self.tree.heaviest_child(pair[1]) != Some(pair[0]));
            let stops: Vec<_> = forks.map(|pair| pair[1]).chain([id]).collect();
            self.unfolded.iter_mut().for_each(|unfolded| unfolded.extend(&stops));
            self.lay_out();
            self.select(id);
        }
    }

    /// Zooms into an item, if the selection is below it.
    pub fn zoom_around_selection(&mut self, instance: InstanceId) {
        if let Some((root, selected)) = self.tree.locate(instance).zip(self.selected()) {
            self.zooms.push(root);
            self.reveal(selected);
        }
    }

    fn zoom_out(&mut self) -> bool {
        self.zooms.pop().inspect(|&id| self.reveal(id)).is_some()
    }

    fn unfold(&mut self, row: usize) {
        let row = self.outline.rows[row];
        if let (RowKind::Chain(length, last), Some(unfolded)) = (row.kind, &mut self.unfolded) {
            unfolded.extend(self.tree.ancestry(last).take(length));
            self.open.extend(self.tree.ancestry(last).take(length));
        }
        self.lay_out();
    }

    fn lay_out(&mut self) {
        let (root, may_fold) =
            (self.root(), |id| self.unfolded.as_ref().is_some_and(|unfolded| !unfolded.contains(&id)));
        self.outline = Outline::new(&mut self.tree, root, 0, |id| self.open.contains(&id), may_fold);
        self.cursor = self.cursor.min(self.outline.rows.len().saturating_sub(1));
    }

    /// Selects the item's row, or that of the chain which ends with it.
    fn select(&mut self, id: TreeId) {
        let shows = |row: &crate::views::Row| {
            row.id == id || matches!(row.kind, RowKind::Chain(_, last) if last == id)
        };
        self.cursor = self.outline.rows.iter().position(shows).unwrap_or(self.cursor);
    }
}

/// The `height` of `length` rows from about `top` that keep row `at` clear of the edges.
pub fn scroll(top: usize, at: usize, length: usize, height: usize) -> Range<usize> {
    let margin = height / 6;
    let top = top
        .min(at.saturating_sub(margin))
        .max((at + margin + 1).saturating_sub(height))
        .min(length.saturating_sub(height));
    top..length.min(top + height)
}
