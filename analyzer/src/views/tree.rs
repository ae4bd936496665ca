//! The part of a view that has been looked at, kept so that it can be moved about in.

use std::ops::Range;

use super::item::Members;
use super::{InstanceId, Item, View};
use crate::ids::{Id, id};

id! {
    /// An item of a [`Tree`].
    TreeId
}

struct Node {
    item: Item,
    parent: TreeId,
    /// `None` until they are first asked for.
    children: Option<Range<u32>>,
}

/// A view's items, made as they are reached. Siblings have consecutive ids.
pub struct Tree<'p> {
    /// What it is of.
    pub view: View<'p>,
    nodes: Vec<Node>,
}

impl<'p> Tree<'p> {
    /// The item that the tree was made from.
    pub const ROOT: TreeId = TreeId(0);

    /// The tree below `root`.
    pub fn new(view: View<'p>, root: Item) -> Self {
        Self { view, nodes: vec![Node { item: root, parent: Self::ROOT, children: None }] }
    }

    /// A tree whose root has these children.
    pub fn over(view: View<'p>, tops: Vec<Item>) -> Self {
        let root = Item::new(&view.scope, Members::Labelled);
        let mut tree = Self::new(view, root);
        tree.nodes[0].children = Some(1..1 + tops.len() as u32);
        tree.nodes.extend(tops.into_iter().map(|item| Node { item, parent: Self::ROOT, children: None }));
        tree
    }

    /// What an item is.
    pub fn item(&self, id: TreeId) -> &Item {
        &self.nodes[id.index()].item
    }

    /// An item's parent. The root is its own.
    pub fn parent(&self, id: TreeId) -> TreeId {
        self.nodes[id.index()].parent
    }

    /// The items from this one up to, but without, the root.
    pub fn ancestry(&self, id: TreeId) -> impl Iterator<Item = TreeId> {
        std::iter::successors(Some(id), |&id| Some(self.parent(id))).take_while(|&id| id != Self::ROOT)
    }

    /// An item's weight.
    pub fn weight(&self, id: TreeId) -> u64 {
        self.view.weight(self.item(id))
    }

    /// An item's children, in order.
    pub fn children(
        &mut self,
        id: TreeId,
    ) -> impl DoubleEndedIterator<Item = TreeId> + ExactSizeIterator + Clone + use<> {
        let known = self.nodes[id.index()].children.clone().unwrap_or_else(|| {
            let (start, children) = (self.nodes.len() as u32, self.view.children(self.item(id)));
            self.nodes.extend(children.into_iter().map(|item| Node { item, parent: id, children: None }));
            start..self.nodes.len() as u32
        });
        self.nodes[id.index()].children = Some(known.clone());
        known.map(TreeId)
    }

    /// The child with the greatest weight.
    pub fn heaviest_child(&mut self, id: TreeId) -> Option<TreeId> {
        self.children(id).rev().max_by_key(|&child| self.weight(child))
    }

    /// Goes down from an item by its heaviest child, and then for as long as that holds a third of its
    /// parent's weight and more than the parent does itself.
    pub fn hot_path_end(&mut self, from: TreeId) -> TreeId {
        let mut end = from;
        while let Some(child) = self.heaviest_child(end) {
            let own = self
                .children(end)
                .fold(self.weight(end), |own, child| own.saturating_sub(self.weight(child)));
            if end != from
                && (self.weight(child) < (self.weight(end) / 3).max(own) || self.weight(child) == 0)
            {
                break;
            }
            end = child;
        }
        end
    }

    /// The item that shows an instance.
    pub fn locate(&mut self, instance: InstanceId) -> Option<TreeId> {
        let mut at = Self::ROOT;
        loop {
            let arrived;
            (at, arrived) = self
                .children(at)
                .find_map(|child| Some((child, self.view.leads_to(self.item(child), instance)?)))?;
            if arrived {
                return Some(at);
            }
        }
    }
}
