//! Everything that the screen shows, and how it is rebuilt from the query.

use std::rc::Rc;

use ratatui::layout::Rect;

use super::detail::Detail;
use super::keys::Action;
use super::prompt::Prompt;
use super::search::Search;
use super::syntax::Syntax;
use super::timeline_pane::TimelinePane;
use super::tree_pane::TreePane;
use crate::profile::Profile;
use crate::sources::Sources;
use crate::views::{Bookmark, Filter, InstanceId, LabelId, Query, Scope, Tree, View, ViewKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    TopDown,
    BottomUp,
    Flat,
    Flame,
    Timeline,
    Threads,
    Info,
}

impl Tab {
    pub const ALL: [(Self, &str); 7] = [
        (Self::TopDown, "top-down"),
        (Self::BottomUp, "bottom-up"),
        (Self::Flat, "flat"),
        (Self::Flame, "flame"),
        (Self::Timeline, "timeline"),
        (Self::Threads, "threads"),
        (Self::Info, "info"),
    ];
}

/// What the current tab shows.
pub enum Pane<'p> {
    Tree(Box<TreePane<'p>>),
    Timeline(TimelinePane),
    Info,
}

pub struct App<'p> {
    pub profile: &'p Profile,
    pub sources: &'p Sources,
    /// Its view is that of the last tab that showed functions.
    pub query: Query,
    pub undo: Vec<Query>,
    pub tab: Tab,
    /// The arrangement of the flat tab.
    pub flat: ViewKind,
    /// Whether the threads tab shows everything, and not only the selected function.
    pub all_threads: bool,
    pub scope: Rc<Scope<'p>>,
    /// Kept because undoing, and leaving a tab that has a scope of its own, go back to it.
    previous_scope: Option<Rc<Scope<'p>>>,
    pub pane: Pane<'p>,
    /// The selected function, which a change of tab or query keeps.
    pub mark: Option<Bookmark>,
    /// The functions with the greatest exclusive costs, and those costs.
    pub hottest: Vec<(LabelId, u64)>,
    pub detail: Detail,
    pub search: Option<Search>,
    pub prompt: Option<Prompt>,
    /// What the last action has to say.
    pub message: Option<String>,
    pub shows_help: bool,
    /// How far the help or the information is scrolled.
    pub page_top: u16,
    pub full_names: bool,
    pub percentages: bool,
    pub in_colour: bool,
    pub syntax: Syntax,
    /// What a click does in each part of the screen as last drawn.
    pub targets: Vec<(Rect, Action)>,
    pub warned: bool,
}

impl<'p> App<'p> {
    pub fn new(profile: &'p Profile, sources: &'p Sources, mut query: Query) -> Self {
        let tab = match query.view {
            ViewKind::TopDown | ViewKind::Data => Tab::TopDown,
            ViewKind::BottomUp => Tab::BottomUp,
            ViewKind::Threads => Tab::Threads,
            ViewKind::Timeline => Tab::Timeline,
            ViewKind::Flat | ViewKind::Modules | ViewKind::Source | ViewKind::Assembly => Tab::Flat,
        };
        let flat = if tab == Tab::Flat { query.view } else { ViewKind::Flat };
        query.view = ViewKind::TopDown;
        let scope = Rc::new(Scope::new(profile, &query.selection));
        let mut app = Self {
            hottest: scope.hottest(query.metric),
            warned: !profile.quality.warnings().is_empty(),
            profile,
            sources,
            query,
            undo: Vec::new(),
            tab,
            flat,
            all_threads: false,
            scope,
            previous_scope: None,
            pane: Pane::Info,
            mark: None,
            detail: Detail::default(),
            search: None,
            prompt: None,
            message: None,
            shows_help: false,
            page_top: 0,
            full_names: false,
            percentages: false,
            in_colour: true,
            syntax: Syntax::default(),
            targets: Vec::new(),
        };
        app.rebuild();
        app
    }

    /// The query as the current tab shows it. A tab that sets a filter shows what that leaves out too.
    pub fn tab_query(&self) -> Query {
        let mut query = self.query.clone();
        match self.tab {
            Tab::Flame => query.call_sites = false,
            Tab::Timeline => {
                query.selection.filters.retain(|filter| !matches!(filter, Filter::Time(_)));
                (query.view, query.selection.by) = (ViewKind::Timeline, None);
            }
            Tab::Threads => {
                query.selection.filters.retain(|filter| !matches!(filter, Filter::Picked(_)));
                (query.view, query.selection.by) = (ViewKind::Threads, None);
            }
            _ => {}
        }
        query
    }

    pub fn view(&self, query: Query) -> View<'p> {
        View::new(self.scope.clone(), query, self.sources)
    }

    /// The instance that the cursor is on, where it is on a frame.
    pub fn selected_instance(&self) -> Option<InstanceId> {
        match &self.pane {
            Pane::Tree(pane) if self.tab != Tab::Threads => {
                pane.tree.view.representative(pane.selected_item()?)
            }
            Pane::Timeline(pane) if pane.has_moved => pane.selected_frame(&self.scope),
            _ => None,
        }
    }

    /// Notes the selected function, before the pane goes.
    pub fn remember(&mut self) {
        let is_news = !matches!(&self.pane, Pane::Tree(pane) if !pane.has_moved) || self.mark.is_none();
        if is_news && let Some(instance) = self.selected_instance() {
            self.mark = self.scope.bookmark(instance).or(self.mark);
        }
    }

    /// Makes the pane anew for the tab and the query, with the marked function selected.
    pub fn rebuild(&mut self) {
        self.query.view = match self.tab {
            Tab::TopDown | Tab::Flame => ViewKind::TopDown,
            Tab::BottomUp => ViewKind::BottomUp,
            Tab::Flat => self.flat,
            _ => self.query.view,
        };
        let query = self.tab_query();
        let old = std::mem::replace(&mut self.pane, Pane::Info);
        let zoomed = match &old {
            Pane::Tree(pane)
                if pane.tree.view.query.view == ViewKind::TopDown && query.view == ViewKind::TopDown =>
            {
                pane.tree
                    .view
                    .representative(pane.tree.item(pane.root()))
                    .and_then(|root| self.scope.bookmark(root))
            }
            _ => None,
        };
        if query.selection != self.scope.selection {
            let kept = self.previous_scope.take().filter(|scope| scope.selection == query.selection);
            let scope = kept.unwrap_or_else(|| Rc::new(Scope::new(self.profile, &query.selection)));
            let paths = &*scope;
            (self.hottest, _) = rayon::join(
                || paths.hottest(query.metric),
                || paths.instances_of(paths.label_of(Scope::ROOT)),
            );
            self.previous_scope = Some(std::mem::replace(&mut self.scope, scope));
        }
        self.search = self.search.take().map(|search| search.again(&self.scope, query.metric));
        self.detail.forget();
        let marked = self.mark.and_then(|mark| self.scope.find(mark, query.metric));
        let tree_of = |view: View<'p>| Tree::new(view.clone(), view.root());
        self.pane = match (self.tab, old) {
            (Tab::Info, _) => Pane::Info,
            (Tab::Timeline, Pane::Timeline(old)) => Pane::Timeline(old.refreshed(&self.scope)),
            (Tab::Timeline, _) => Pane::Timeline(TimelinePane::new(&self.scope, marked, query.depth)),
            (Tab::Threads, old) => {
                let (view, mut functions) = (self.view(query), tree_of(self.view(self.query.clone())));
                let selected =
                    marked.filter(|_| !self.all_threads).and_then(|instance| functions.locate(instance));
                let root = selected.map_or_else(|| view.root(), |id| view.spread(functions.item(id)));
                let mut pane = TreePane::of_threads(Tree::new(view, root));
                pane.subject = selected.map(|id| functions.view.name(functions.item(id)).into_owned());
                if let Pane::Tree(old) = old
                    && old.tree.view.query.view == ViewKind::Threads
                {
                    pane.cursor = old.cursor.min(pane.outline.rows.len().saturating_sub(1));
                }
                Pane::Tree(Box::new(pane))
            }
            (tab, _) => {
                let root = zoomed.and_then(|mark| self.scope.find(mark, query.metric));
                let mut pane = TreePane::new(tree_of(self.view(query)), marked, tab == Tab::TopDown);
                root.inspect(|&root| pane.zoom_around_selection(root));
                Pane::Tree(Box::new(pane))
            }
        };
    }

    /// Changes the query in a way that can be undone.
    pub fn change(&mut self, change: impl FnOnce(&mut Query)) {
        let before = self.query.clone();
        change(&mut self.query);
        if self.query != before {
            self.remember();
            if before.metric != self.query.metric {
                self.hottest = self.scope.hottest(self.query.metric);
            }
            self.undo.push(before);
            self.rebuild();
        }
    }
}
