//! What each key does. The help screen is drawn from the same table.

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
    Open,
    Close,
    Toggle,
    HotPath,
    Help,
    Info,
    Back,
    Suspend,
    Quit,
}

pub struct Binding {
    pub action: Action,
    keys: &'static [KeyCode],
    pub shown: &'static str,
    pub help: &'static str,
}

pub const BINDINGS: &[Binding] = {
    use KeyCode::*;
    const fn bind(
        action: Action,
        keys: &'static [KeyCode],
        shown: &'static str,
        help: &'static str,
    ) -> Binding {
        Binding { action, keys, shown, help }
    }
    &[
        bind(Action::Up, &[Up, Char('k')], "↑ k", "previous row"),
        bind(Action::Down, &[Down, Char('j')], "↓ j", "next row"),
        bind(Action::PageUp, &[PageUp], "PgUp", "previous page"),
        bind(Action::PageDown, &[PageDown], "PgDn", "next page"),
        bind(Action::First, &[Home, Char('g')], "Home g", "first row"),
        bind(Action::Last, &[End, Char('G')], "End G", "last row"),
        bind(Action::Open, &[Right, Char('l')], "→ l", "show the callees, or go to the first"),
        bind(Action::Close, &[Left, Char('h')], "← h", "hide the callees, or go to the caller"),
        bind(Action::Toggle, &[Char(' ')], "Space", "show or hide the callees"),
        bind(Action::HotPath, &[Enter], "Enter", "follow the hot path from here"),
        bind(Action::Info, &[Char('i')], "i", "the run, and how far to trust it"),
        bind(Action::Help, &[Char('?')], "?", "these keys"),
        bind(Action::Back, &[Esc], "Esc", "back to the tree"),
        bind(Action::Quit, &[Char('q')], "q", "quit"),
    ]
};

pub fn action(key: KeyEvent) -> Option<Action> {
    match (key.kind, key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
        (KeyEventKind::Release, ..) => None,
        (_, true, KeyCode::Char('c')) => Some(Action::Quit),
        (_, true, KeyCode::Char('z')) => Some(Action::Suspend),
        (_, _, code) => {
            BINDINGS.iter().find(|binding| binding.keys.contains(&code)).map(|binding| binding.action)
        }
    }
}
