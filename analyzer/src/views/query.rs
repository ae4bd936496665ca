//! What to show of a profile.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use callgrove_format::record::Unit;
use regex::Regex;

use super::{Column, Derived};
use crate::cct::ThreadId;
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::text::{counted, printable, quantity};

/// A selection, and how to present it.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// Which samples, and which of their frames.
    pub selection: Selection,
    /// How they are arranged.
    pub view: ViewKind,
    /// What to weigh by.
    pub metric: MetricId,
    /// What to sort by, if not the weight.
    pub sort: Option<Column>,
    /// Computed columns.
    pub derived: Vec<Derived>,
    /// Whether calls from different lines of one caller are different items of the top-down view.
    pub call_sites: bool,
    /// Which frame of each path the timeline shows, counting from 1; the innermost, if it has fewer.
    pub depth: usize,
    /// What to give statistics over.
    pub stats: Option<Grouping>,
    /// How the base, as a smaller run, should have scaled.
    pub scaling: Option<Scaling>,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            view: ViewKind::TopDown,
            metric: MetricId::at(0),
            sort: None,
            derived: Vec::new(),
            call_sites: true,
            depth: usize::MAX,
            stats: None,
            scaling: None,
        }
    }
}

/// The part of a query that decides which call paths there are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// All of them apply.
    pub filters: Vec<Filter>,
    /// What to put at the start of each path.
    pub by: Option<Grouping>,
    /// Give inlined functions' costs to the functions that they are in.
    pub no_inline: bool,
    /// Add a frame for each loop.
    pub loops: bool,
    /// End each path with its source line.
    pub lines: bool,
    /// When a path enters a function that it is already in, go back to that frame.
    pub collapse_recursion: bool,
    /// Begin each thread's paths with the one that created it.
    pub creation_context: bool,
    /// Take the samples that have a data address, each under the variable that it touched.
    pub data: bool,
    /// Make functions of one name in different binaries one. Outputs that show only names need this.
    pub by_name: bool,
}

/// An arrangement of a selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ViewKind {
    /// Callers above their callees
    TopDown,
    /// Each function above its callers
    BottomUp,
    /// One row for each function
    Flat,
    /// Functions within their source files and modules
    Modules,
    /// Each function above its source lines
    Source,
    /// Each function above its sampled instructions
    Assembly,
    /// Threads within their processes
    Threads,
    /// Threads in lanes, and what each ran when
    Timeline,
    /// Variables above the paths that touched them
    // A query has the top-down view of a selection of data instead.
    Data,
}

impl ViewKind {
    /// Whether an item's weight is its inclusive cost. Where a path is split among items, it is the exclusive one.
    pub fn weighs_inclusively(self) -> bool {
        matches!(self, Self::TopDown | Self::Threads | Self::Timeline)
    }
}

/// Whose paths are kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    /// Each thread's
    Thread,
    /// Each process's
    Process,
    /// Each rank's, or input's
    Rank,
}

/// What stays the same as a job gets more ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scaling {
    /// The whole problem
    Strong,
    /// Each rank's part of it
    Weak,
}

/// A condition on samples, or on frames.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    /// Keep samples with a matching frame.
    Focus(Pattern),
    /// Drop samples with a matching frame.
    Ignore(Pattern),
    /// Remove matching frames, and give their cost to the caller.
    Hide(Pattern),
    /// Keep threads with a matching name, or with this id.
    Thread(Pattern),
    /// The same for processes.
    Process(Pattern),
    /// Keep these threads.
    Picked(BTreeSet<ThreadId>),
    /// Keep samples in these nanoseconds of the recording.
    Time(Range<u64>),
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let time = |time| quantity(time, Unit::Nanoseconds);
        match self {
            Self::Focus(pattern) => write!(f, "focus {pattern}"),
            Self::Ignore(pattern) => write!(f, "ignore {pattern}"),
            Self::Hide(pattern) => write!(f, "hide {pattern}"),
            Self::Thread(pattern) => write!(f, "thread {pattern}"),
            Self::Process(pattern) => write!(f, "process {pattern}"),
            Self::Picked(threads) => write!(f, "{} picked", counted(threads.len() as u64, "thread")),
            Self::Time(Range { start, end: u64::MAX }) => write!(f, "time {}..", time(*start)),
            Self::Time(range) => write!(f, "time {}..{}", time(range.start), time(range.end)),
        }
    }
}

/// What a name is matched against.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// Any part of it may match.
    Regex(Regex),
    /// It must be this.
    Exact(String),
}

impl Pattern {
    /// Whether `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(name),
            Self::Exact(exact) => exact == name,
        }
    }

    /// The text that it was made from.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Regex(regex) => regex.as_str(),
            Self::Exact(exact) => exact,
        }
    }
}

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        Regex::new(text).map(Self::Regex)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other) && self.as_str() == other.as_str()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Regex(regex) => f.write_str(&printable(regex.as_str().as_bytes())),
            Self::Exact(name) => f.write_str(&super::shorten(name)),
        }
    }
}

/// Reads `0.5s..2s`. Either end may be left out, and a bare number is in seconds.
pub fn parse_time_range(text: &str) -> Result<Range<u64>, String> {
    let (start, end) = text.split_once("..").ok_or("write it as START..END, such as 0.5s..2s")?;
    let time = |text: &str, open: u64| {
        let with_unit =
            if text.trim().parse::<f64>().is_ok() { format!("{}s", text.trim()) } else { text.to_owned() };
        match humantime::parse_duration(&with_unit) {
            Ok(time) => Ok(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)),
            Err(humantime::DurationError::Empty) => Ok(open),
            Err(error) => Err(format!("{text:?} is not a time such as 250ms or 1.5s: {error}")),
        }
    };
    let range = time(start, 0)?..time(end, u64::MAX)?;
    if range.is_empty() { Err("the end must come after the start".to_owned()) } else { Ok(range) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_range_may_be_open_and_have_any_unit() {
        let parsed =
            ["0.5s..2s", "250ms..", "..1.5", " 1m .. 90s "].map(|text| parse_time_range(text).unwrap());
        const S: u64 = 1_000_000_000;
        assert_eq!(parsed, [S / 2..2 * S, S / 4..u64::MAX, 0..3 * S / 2, 60 * S..90 * S]);
        assert!(["2s..1s", "1s", "a..b", "-1..2"].iter().all(|text| parse_time_range(text).is_err()));
    }
}
