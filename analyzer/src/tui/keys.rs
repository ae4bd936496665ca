//! What each key does. The help screen is drawn from the same table.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::Tab;
use super::detail::DetailKind;
use super::prompt::Question;
use crate::views::{Filter, Pattern, TreeId};

/// A direction or a distance for the cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
}

/// What a filter does with the frames that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Focus,
    Ignore,
    Hide,
}

impl Verb {
    pub fn filter(self, pattern: Pattern) -> Filter {
        match self {
            Self::Focus => Filter::Focus(pattern),
            Self::Ignore => Filter::Ignore(pattern),
            Self::Hide => Filter::Hide(pattern),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toggle {
    Inlining,
    Loops,
    Recursion,
    CallSites,
    Grouping,
    Stats,
    Creators,
    Data,
    Nesting,
    FullNames,
    Percentages,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Move),
    /// Open or close a row, pick a thread, or mark an end of a time range.
    Mark,
    HotPath,
    Zoom,
    Back,
    NextTab(isize),
    ShowTab(Tab),
    Ask(Question),
    NextMatch(isize),
    Filter(Verb),
    Undo,
    ClearFilters,
    Toggle(Toggle),
    NextSort(isize),
    Depth(isize),
    Detail(DetailKind),
    ScrollDetail(isize),
    NextHotRow(isize),
    /// The mouse is on this item, or on this lane of the timeline at this column.
    Select(TreeId),
    Point(usize, usize),
    Help,
    Suspend,
    Quit,
}

pub struct Binding {
    pub shown: &'static str,
    pub help: &'static str,
    pub keys: &'static [(KeyCode, Action)],
}

macro_rules! bindings {
    ($($shown:literal $help:literal: $($key:expr => $action:expr),+;)*) => {
        &[$(Binding { shown: $shown, help: $help, keys: &[$(($key, $action)),+] }),*]
    };
}

pub const BINDINGS: &[Binding] = {
    use Action::{Ask, Depth, Detail, NextHotRow, NextMatch, NextSort, NextTab, ScrollDetail, ShowTab};
    use KeyCode::{BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};
    const fn go(to: Move) -> Action {
        Action::Move(to)
    }
    const fn toggle(what: Toggle) -> Action {
        Action::Toggle(what)
    }
    bindings! {
        "↑↓ k j" "move": Up => go(Move::Up), Char('k') => go(Move::Up), Down => go(Move::Down), Char('j') => go(Move::Down);
        "←→ h l" "close, open": Left => go(Move::Left), Char('h') => go(Move::Left), Right => go(Move::Right), Char('l') => go(Move::Right);
        "PgUp/Dn" "move a page": PageUp => go(Move::PageUp), PageDown => go(Move::PageDown);
        "g G" "first, last": Home => go(Move::First), Char('g') => go(Move::First), End => go(Move::Last), Char('G') => go(Move::Last);
        "Space" "open; pick thread; mark time": Char(' ') => Action::Mark;
        "Enter" "follow the hot path": Enter => Action::HotPath;
        "z" "zoom in; filters nothing": Char('z') => Action::Zoom;
        "Esc" "zoom out; end the search": Esc => Action::Back, Backspace => Action::Back;
        "Tab" "next view; Shift-Tab: back": KeyCode::Tab => NextTab(1), BackTab => NextTab(-1);
        "1-7" "go to a view": Char('1') => ShowTab(Tab::TopDown), Char('2') => ShowTab(Tab::BottomUp), Char('3') => ShowTab(Tab::Flat),
            Char('4') => ShowTab(Tab::Flame), Char('5') => ShowTab(Tab::Timeline), Char('6') => ShowTab(Tab::Threads), Char('7') => ShowTab(Tab::Info);
        "i" "the run and its data quality": Char('i') => ShowTab(Tab::Info);
        "/ n N" "search; next, previous match": Char('/') => Ask(Question::Search), Char('n') => NextMatch(1), Char('N') => NextMatch(-1);
        "s a" "source, assembly": Char('s') => Detail(DetailKind::Source), Char('a') => Detail(DetailKind::Assembly);
        "c" "callers and callees": Char('c') => Detail(DetailKind::Calls);
        "J K" "scroll those": Char('J') => ScrollDetail(3), Char('K') => ScrollDetail(-3);
        "] [" "next, previous hot line": Char(']') => NextHotRow(1), Char('[') => NextHotRow(-1);
        "e" "export this view": Char('e') => Ask(Question::Export);
        "? q" "these keys; quit": Char('?') => Action::Help, Char('q') => Action::Quit;
        "f" "focus: keep samples with it": Char('f') => Action::Filter(Verb::Focus);
        "x" "ignore: drop samples with it": Char('x') => Action::Filter(Verb::Ignore);
        "d" "hide: give it to its caller": Char('d') => Action::Filter(Verb::Hide);
        "F X D" "the same, by pattern": Char('F') => Ask(Question::Filter(Verb::Focus)), Char('X') => Ask(Question::Filter(Verb::Ignore)),
            Char('D') => Ask(Question::Filter(Verb::Hide));
        "t" "keep a range of time": Char('t') => Ask(Question::Time);
        "u U" "undo; clear all filters": Char('u') => Action::Undo, Char('U') => Action::ClearFilters;
        "I" "inlined frames": Char('I') => toggle(Toggle::Inlining);
        "L" "loops": Char('L') => toggle(Toggle::Loops);
        "R" "collapse recursion": Char('R') => toggle(Toggle::Recursion);
        "C" "merge call sites": Char('C') => toggle(Toggle::CallSites);
        "W" "whole names": Char('W') => toggle(Toggle::FullNames);
        "b B" "per rank or thread; min, max": Char('b') => toggle(Toggle::Grouping), Char('B') => toggle(Toggle::Stats);
        "T" "threads under their creators": Char('T') => toggle(Toggle::Creators);
        "V" "by variable touched": Char('V') => toggle(Toggle::Data);
        "m" "flat: modules; threads: all": Char('m') => toggle(Toggle::Nesting);
        "%" "values or percentages": Char('%') => toggle(Toggle::Percentages);
        "< >" "sort by another column": Char('<') => NextSort(-1), Char('>') => NextSort(1);
        "=" "derive a metric": Char('=') => Ask(Question::Derive);
        "+ -" "timeline: deeper, shallower": Char('+') => Depth(1), Char('-') => Depth(-1);
    }
};

pub fn action(key: KeyEvent) -> Option<Action> {
    match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
        (true, KeyCode::Char('c')) => Some(Action::Quit),
        (true, KeyCode::Char('z')) => Some(Action::Suspend),
        (true, KeyCode::Char('f' | 'd')) => Some(Action::Move(Move::PageDown)),
        (true, KeyCode::Char('b' | 'u')) => Some(Action::Move(Move::PageUp)),
        (true, _) => None,
        (false, code) => BINDINGS
            .iter()
            .flat_map(|binding| binding.keys)
            .find(|(key, _)| *key == code)
            .map(|&(_, action)| action),
    }
}
