//! Finds frames by name, and steps through them from the costliest down.

use std::cmp::Reverse;

use regex::{Regex, RegexBuilder};
use rustc_hash::FxHashSet;

use super::app::{App, Pane, Tab};
use crate::metrics::MetricId;
use crate::views::{InstanceId, Scope, TreeId, ViewKind};

pub struct Search {
    pub text: String,
    pub regex: Regex,
    /// The cost of the samples that have a match, each counted once; and how many functions match.
    pub total: u64,
    pub functions: usize,
    /// The matches not yet visited, costliest last.
    remaining: Vec<InstanceId>,
    visited: Vec<TreeId>,
    current: usize,
}

impl Search {
    /// Case matters only if `text` has a capital. Text that is no regular expression is taken as it is.
    pub fn new(text: &str, scope: &Scope, metric: MetricId) -> Result<Self, String> {
        let build = |pattern: &str| {
            RegexBuilder::new(pattern).case_insensitive(!text.contains(char::is_uppercase)).build()
        };
        let regex =
            build(text).or_else(|_| build(&regex::escape(text))).map_err(|error| error.to_string())?;
        let (remaining, visited) = Default::default();
        Ok(Self { text: text.to_owned(), regex, total: 0, functions: 0, remaining, visited, current: 0 }
            .again(scope, metric))
    }

    /// The same search, from its start, in another scope or pane.
    pub fn again(self, scope: &Scope, metric: MetricId) -> Self {
        let remaining = scope.search(|name| self.regex.is_match(name));
        let functions =
            remaining.iter().map(|&instance| scope.label_of(instance)).collect::<FxHashSet<_>>().len();
        Self {
            total: scope.covered_by(&remaining, metric),
            functions,
            remaining,
            visited: Vec::new(),
            current: 0,
            ..self
        }
    }
}

impl App<'_> {
    pub fn next_match(&mut self, by: isize) {
        let (Some(search), Pane::Tree(pane)) = (&mut self.search, &mut self.pane) else {
            self.message = self.search.is_none().then(|| "press / to search".to_owned());
            return;
        };
        let (scope, metric) = (&self.scope, self.query.metric);
        if search.visited.is_empty() {
            search
                .remaining
                .sort_by_cached_key(|&instance| (scope.cost(instance, metric).inclusive, Reverse(instance)));
            if pane.tree.view.query.view != ViewKind::TopDown {
                let mut seen = FxHashSet::default();
                search.remaining.reverse();
                search.remaining.retain(|&instance| seen.insert(scope.label_of(instance)));
                search.remaining.reverse();
            }
        }
        let mut fresh = || {
            let mut located = std::iter::from_fn(|| search.remaining.pop())
                .filter_map(|instance| pane.tree.locate(instance));
            located.find(|id| !search.visited.contains(id))
        };
        let at_end = search.current + 1 >= search.visited.len();
        match (by > 0 && at_end && self.tab != Tab::Threads).then(&mut fresh).flatten() {
            Some(id) => {
                search.current = search.visited.len();
                search.visited.push(id);
            }
            None if search.visited.is_empty() => return,
            None => {
                search.current =
                    (search.current as isize + by).rem_euclid(search.visited.len() as isize) as usize
            }
        }
        pane.reveal(search.visited[search.current]);
        pane.has_moved = true;
    }
}
