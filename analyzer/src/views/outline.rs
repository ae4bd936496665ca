//! Lays a tree out as rows.
//!
//! A function's only callee is drawn straight below it, and only a choice of callees indents, so a
//! stack hundreds of frames deep still fits across a terminal.

use std::ops::Range;

use super::{ItemId, Tree};

/// One line of an outline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The item; for a row that sums up small callees, their caller.
    pub item: ItemId,
    /// Which of the item's children the row sums up, if it does.
    pub rest: Option<Range<usize>>,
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
    /// `shown` says how many of an item's children get rows. If that is some, one more row sums up the rest.
    pub fn new(tree: &Tree, shown: impl Fn(ItemId) -> usize) -> Self {
        let mut rows = Vec::<Row>::new();
        let mut pending = Vec::new();
        let expand = |pending: &mut Vec<(Row, bool)>, item, level, head| {
            let children = tree.children(item);
            let shown = shown(item).min(children.len());
            let branches = children.len() > 1;
            let level = level + usize::from(branches);
            let row = |item, rest, last| (Row { item, rest, level, head, from: head, last }, branches);
            if 0 < shown && shown < children.len() {
                pending.push(row(item, Some(shown..children.len()), true));
            }
            pending.extend((0..shown).rev().map(|at| row(children[at], None, at + 1 == children.len())));
        };
        expand(&mut pending, Tree::ROOT, 0, 0);
        while let Some((mut row, is_head)) = pending.pop() {
            if is_head {
                row.head = rows.len();
            }
            if row.rest.is_none() {
                expand(&mut pending, row.item, row.level, row.head);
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
