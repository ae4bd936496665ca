//! The pane that follows the selection: its source, its instructions, or its callers and callees.

use super::tree_pane::TreePane;
use crate::views::{LabelId, Listing, TreeId};

/// From this width on the pane goes beside the tree, and shows the source unless told otherwise.
pub const BESIDE_FROM: u16 = 130;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetailKind {
    Source,
    Assembly,
    Calls,
}

pub enum Content {
    Listing(Listing),
    /// The callers and the callees.
    Calls([Vec<(LabelId, u64)>; 2]),
}

#[derive(Default)]
pub struct Detail {
    /// What the user has asked for, if anything yet.
    chosen: Option<Option<DetailKind>>,
    shown: Option<DetailKind>,
    content: Option<((DetailKind, TreeId), Content)>,
    /// The row in the middle of a listing, or the first of the calls.
    pub row: usize,
    /// Which of the listing's rows with costs was last gone to, from the costliest.
    hot: usize,
}

impl Detail {
    pub fn toggle(&mut self, kind: DetailKind) {
        self.shown = Some(kind).filter(|&kind| self.shown != Some(kind));
        self.chosen = Some(self.shown);
    }

    pub fn forget(&mut self) {
        self.content = None;
    }

    /// Brings the content up to date with the selection, and says whether there is any to show.
    pub fn follow(&mut self, pane: &TreePane, width: u16) -> bool {
        let has_lines = || pane.tree.view.scope.symbols.has_lines();
        self.shown = self
            .chosen
            .unwrap_or_else(|| (width >= BESIDE_FROM && has_lines()).then_some(DetailKind::Source));
        let Some(key @ (kind, id)) = self.shown.zip(pane.selected()) else { return false };
        if self.content.as_ref().is_none_or(|(known, _)| *known != key) {
            let (view, item) = (&pane.tree.view, pane.tree.item(id));
            let content = match kind {
                DetailKind::Source => Content::Listing(view.source(item)),
                DetailKind::Assembly => Content::Listing(view.assembly(item)),
                DetailKind::Calls => {
                    Content::Calls(item.label.map(|label| view.neighbours(label)).unwrap_or_default())
                }
            };
            (self.content, self.row, self.hot) = (Some((key, content)), 0, 0);
            self.next_hot_row(0);
        }
        true
    }

    pub fn content(&self) -> Option<&Content> {
        self.content.as_ref().map(|(_, content)| content)
    }

    pub fn scroll(&mut self, by: isize) {
        let length = match self.content() {
            Some(Content::Listing(listing)) => listing.size(),
            Some(Content::Calls([callers, callees])) => callers.len().max(callees.len()),
            None => 0,
        };
        self.row = self.row.saturating_add_signed(by).min(length.saturating_sub(1));
    }

    pub fn next_hot_row(&mut self, by: isize) {
        let Some(Content::Listing(listing)) = self.content() else { return };
        let hottest = listing.hottest();
        self.hot = (self.hot as isize + by).rem_euclid(hottest.len().max(1) as isize) as usize;
        self.row = hottest.get(self.hot).copied().unwrap_or(0);
    }
}
