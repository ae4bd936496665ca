//! Views: pure functions from a profile and a query to rows. Every output and the terminal share them.
//!
//! A [`Selection`] makes a [`Scope`]: the selected call paths, written out frame by frame. Every
//! [`View`] is a way of grouping those frames into [`Item`]s, one level at a time and only when asked.
//! Each sample's cost is counted exactly once, so every view of a selection has the same total.

mod change;
mod columns;
mod derive;
mod gather;
mod groups;
mod item;
mod listing;
mod moments;
mod names;
mod outline;
mod preorder;
mod prune;
mod query;
mod scope;
mod select;
mod stats;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod tree;
mod view;

pub use change::Change;
pub use columns::{Aspect, Column, Entry, Quantity};
pub use derive::Derived;
pub(crate) use gather::NodeCosts;
pub use item::{Cost, Item};
pub use listing::{Listing, ListingRow};
pub use moments::Moment;
pub use names::shorten;
pub use outline::{Outline, Row, RowKind};
pub(crate) use preorder::Preorder;
pub use query::{Filter, Grouping, Pattern, Query, Scaling, Selection, ViewKind, parse_time_range};
pub use scope::{Bookmark, InstanceId, LabelId, Scope};
pub use timeline::{Cell, Timeline};
pub use tree::{Tree, TreeId};
pub use view::View;
