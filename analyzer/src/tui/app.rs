//! Everything that the screen shows, and how an action changes it.

use std::ops::ControlFlow;

use super::keys::Action;
use super::tree_pane::TreePane;
use crate::profile::Profile;
use crate::views::{Query, Tree};

/// A page that covers the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlay {
    Help,
    Info,
}

pub struct App<'a> {
    pub profile: &'a Profile,
    pub pane: TreePane<'a>,
    pub overlay: Option<Overlay>,
}

impl<'a> App<'a> {
    pub fn new(profile: &'a Profile, query: Query) -> Self {
        Self { profile, pane: TreePane::new(Tree::top_down(profile, &query)), overlay: None }
    }

    pub fn update(&mut self, action: Action) -> ControlFlow<()> {
        match (action, self.overlay.take()) {
            (Action::Quit, _) => return ControlFlow::Break(()),
            (Action::Help, shown) if shown != Some(Overlay::Help) => self.overlay = Some(Overlay::Help),
            (Action::Info, shown) if shown != Some(Overlay::Info) => self.overlay = Some(Overlay::Info),
            (action, None) => self.pane.update(action),
            (_, Some(_)) => {}
        }
        ControlFlow::Continue(())
    }
}
