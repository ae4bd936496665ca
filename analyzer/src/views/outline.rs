//! Lays a tree out as rows.
//!
//! A function's only callee is drawn straight below it, and only a choice of callees indents, so a
//! stack hundreds of frames deep still fits across a terminal.

use super::{Tree, TreeId, ViewKind};

/// A frame passes on this percentage of its chain's weight, or the chain ends there.
const CHAIN_SHARE: u128 = 97;

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// Its item.
    Item,
    /// This many of its item's children, which are too small to show; and their weight.
    Rest(usize, u64),
    /// A chain of this many frames from its item to that one, which do little but call one another.
    Chain(usize, TreeId),
}

/// One line of an outline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The item.
    pub id: TreeId,
    /// What of it the row shows.
    pub kind: RowKind,
    /// How many choices of callee lead here.
    pub level: usize,
    /// The row that begins this row's run of only callees.
    head: usize,
    /// For a head: the head that it branches from, and whether it is the last to.
    from: usize,
    last: bool,
}

/// The rows of a tree, of which some items are open.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// From top to bottom.
    pub rows: Vec<Row>,
}

impl Outline {
    /// The rows below `root`. The children of an item that `is_open` get rows if they include `least`,
    /// and a chain that begins at an item that `may_fold` is one row.
    pub fn new(
        tree: &mut Tree,
        root: TreeId,
        least: u64,
        is_open: impl Fn(TreeId) -> bool,
        may_fold: impl Fn(TreeId) -> bool,
    ) -> Self {
        let (mut rows, mut pending) = (Vec::<Row>::new(), Vec::new());
        let kind = tree.view.query.view;
        let expand = |tree: &mut Tree, pending: &mut Vec<(Row, bool)>, id, level, head| {
            let (shown, small): (Vec<_>, Vec<_>) =
                tree.children(id).partition(|&child| tree.view.inclusive_weight(tree.item(child)) >= least);
            let is_choice = shown.len() + small.len() > 1;
            // The top level of a list has no guides, and only frames run on without indenting.
            let branches = match kind {
                ViewKind::TopDown => is_choice,
                ViewKind::BottomUp => id != root && (is_choice || level == 0),
                _ => id != root,
            };
            let row = |id, kind, last| {
                (Row { id, kind, level: level + usize::from(branches), head, from: head, last }, branches)
            };
            let weight = small.iter().fold(0, |sum: u64, &child| sum.saturating_add(tree.weight(child)));
            if !small.is_empty() && (!shown.is_empty() || id == root || weight >= least) {
                pending.push(row(id, RowKind::Rest(small.len(), weight), true));
            }
            pending.extend(
                shown
                    .iter()
                    .rev()
                    .enumerate()
                    .map(|(from_end, &child)| row(child, RowKind::Item, from_end == 0 && small.is_empty())),
            );
        };
        expand(tree, &mut pending, root, 0, 0);
        while let Some((mut row, is_head)) = pending.pop() {
            if is_head {
                row.head = rows.len();
            }
            if row.kind == RowKind::Item && is_open(row.id) {
                match may_fold(row.id).then(|| chain(tree, row.id, &may_fold)).flatten() {
                    Some((length, last, next)) => {
                        pending.push((Row { id: next, ..row }, false));
                        row.kind = RowKind::Chain(length, last);
                    }
                    None => expand(tree, &mut pending, row.id, row.level, row.head),
                }
            }
            rows.push(row);
        }
        Self { rows }
    }

    /// The lines that tie a row to its caller, two columns a level, without the first `skipped` levels.
    pub fn guides(&self, index: usize, skipped: usize) -> String {
        let row = &self.rows[index];
        let heads = std::iter::successors(Some(row.head), |&head| Some(self.rows[head].from));
        let guide = |head: usize| match (head == index, self.rows[head].last) {
            (true, false) => "├─",
            (true, true) => "└─",
            (false, false) => "│ ",
            (false, true) => "  ",
        };
        let guides: Vec<_> = heads.take(row.level.saturating_sub(skipped)).map(guide).collect();
        guides.into_iter().rev().collect()
    }
}

/// The chain that begins at `first`: its length, its last frame, and the frame after that.
/// `main`, a frame that may not be folded, and the two frames that end a run of calls, stay in view.
fn chain(
    tree: &mut Tree,
    first: TreeId,
    may_fold: impl Fn(TreeId) -> bool,
) -> Option<(usize, TreeId, TreeId)> {
    let (mut frames, whole) = (vec![first], u128::from(tree.weight(first)));
    let stays = |tree: &Tree, id| !may_fold(id) || tree.view.name(tree.item(id)) == "main";
    while let Some(&last) = frames.last().filter(|&&last| !stays(tree, last))
        && let Some(next) = tree
            .heaviest_child(last)
            .filter(|&next| u128::from(tree.weight(next)) * 100 >= whole * CHAIN_SHARE)
    {
        frames.push(next);
    }
    let length = frames.len().checked_sub(if stays(tree, *frames.last()?) { 1 } else { 2 })?;
    (length >= 3).then(|| (length, frames[length - 1], frames[length]))
}
