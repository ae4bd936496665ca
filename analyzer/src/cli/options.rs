//! The options of `analyze`, and the query that they make.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Parser};

use crate::export::{Format, Viewer};
use crate::metrics::Kind;
use crate::profile::Profile;
use crate::views::{
    Column, Derived, Filter, Grouping, Pattern, Quantity, Query, Selection, ViewKind, parse_time_range,
};

const EXAMPLES: &str = "\
With no output option, a terminal gets the interactive view and a pipe gets the same tree as text.

Examples:
  analyze                                  browse out.trace
  analyze --flamegraph                     draw it as flamegraph.svg
  analyze --view flat --csv                one row for each function
  analyze --focus parse --loops --text     the loops on the paths through `parse`
  analyze --summary run.trace              see how far to trust a trace";

/// Show where a recorded program spent its time
#[derive(Debug, Parser)]
#[command(name = "analyze", version, after_help = EXAMPLES)]
pub struct Options {
    /// A trace that `rec` wrote, a pprof profile or folded stacks; - is stdin
    #[arg(default_value = "out.trace")]
    pub input: PathBuf,

    #[command(flatten, next_help_heading = "Output")]
    outputs: Outputs,

    /// The view, or with --summary the summary, as JSON
    #[arg(long, conflicts_with_all = ["flamegraph", "folded", "text", "csv", "addresses", "pprof", "firefox"])]
    json: bool,

    /// Write to FILE instead of stdout
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub file: Option<PathBuf>,

    /// In text, sum up rows under this share of the total
    #[arg(long, value_name = "PERCENT", default_value_t = Format::LEAST_PERCENT)]
    pub min_percent: f64,

    #[command(flatten, next_help_heading = "View")]
    view: ViewOptions,

    #[command(flatten, next_help_heading = "Filters")]
    filters: FilterOptions,

    /// Leave stacks that are deeper than the kernel's copy partial
    #[arg(long, help_heading = "Stacks and names")]
    pub no_stack_reads: bool,

    /// A copy of the recorded machine's file system
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = "Stacks and names")]
    pub sysroot: Option<PathBuf>,

    /// Another folder with binaries or debug files; can be repeated
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = "Stacks and names")]
    pub symbols: Vec<PathBuf>,

    /// How long downloads from the servers in DEBUGINFOD_URLS may take in all
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = humantime::parse_duration, help_heading = "Stacks and names")]
    pub debuginfod_limit: Duration,

    /// Look for source files that were under OLD at build time under NEW; can be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = remap, help_heading = "Stacks and names")]
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, Args)]
#[group(multiple = false)]
struct Outputs {
    /// An interactive SVG image; flamegraph.svg if stdout is a terminal
    #[arg(long)]
    flamegraph: bool,

    /// One line for each call path: `outer;inner WEIGHT`
    #[arg(long)]
    folded: bool,

    /// The view as plain text
    #[arg(long)]
    text: bool,

    /// The view as a table
    #[arg(long)]
    csv: bool,

    /// One line for each path of instructions, as BINARY+ADDRESS
    #[arg(long)]
    addresses: bool,

    /// A file for pprof; profile.pb.gz if stdout is a terminal
    #[arg(long)]
    pprof: bool,

    /// A file for the Firefox Profiler; profile.json.gz if stdout is a terminal
    #[arg(long)]
    firefox: bool,

    /// What was recorded, and how far to trust it
    #[arg(long)]
    summary: bool,
}

#[derive(Debug, Args)]
struct ViewOptions {
    /// How to arrange the call paths
    #[arg(long, value_enum, default_value = "top-down")]
    view: ViewKind,

    /// What to weigh and sort by [default: the first event]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,

    /// Sort by another column
    #[arg(long, value_name = "NAME[.inclusive|.exclusive]")]
    sort: Option<String>,

    /// Add a computed column, such as 'each={cpu-time}/samples'; can be repeated
    #[arg(long, value_name = "NAME=EXPR")]
    derive: Vec<String>,

    /// Put the thread's or the process's name at the start of each path
    #[arg(long, value_enum)]
    by: Option<Grouping>,

    /// Begin each thread's paths with the one that created it; needs `rec -e threads`
    #[arg(long)]
    creation_context: bool,

    /// Add a frame for each loop
    #[arg(long)]
    loops: bool,

    /// End each path with its source line
    #[arg(long)]
    lines: bool,

    /// Give inlined functions' costs to the functions that they are in
    #[arg(long)]
    no_inline: bool,

    /// When a path enters a function that it is already in, go back to that frame
    #[arg(long)]
    collapse_recursion: bool,

    /// In the top-down view, make one row of a caller's calls to a function from different lines
    #[arg(long)]
    merge_call_sites: bool,

    /// In the timeline, show each path's Nth frame [default: the innermost]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
}

#[derive(Debug, Args)]
struct FilterOptions {
    /// Keep samples with a frame that matches
    #[arg(long, value_name = "RE")]
    focus: Vec<Pattern>,

    /// Drop samples with a frame that matches
    #[arg(long, value_name = "RE")]
    ignore: Vec<Pattern>,

    /// Remove frames that match, and give their cost to the caller
    #[arg(long, value_name = "RE")]
    hide: Vec<Pattern>,

    /// Keep threads whose name matches, or with this id
    #[arg(long, value_name = "RE")]
    thread: Vec<Pattern>,

    /// Keep processes whose name matches, or with this id
    #[arg(long, value_name = "RE")]
    process: Vec<Pattern>,

    /// Keep a part of the recording, such as 0.5s..2s
    #[arg(long, value_name = "START..END", value_parser = parse_time_range)]
    time: Option<Range<u64>>,
}

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    View(Format),
    For(Viewer),
    Addresses,
    Summary,
    SummaryJson,
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Path::new(text).is_dir().then(|| text.into()).ok_or("there is no such folder")
}

fn remap(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("write it as OLD=NEW, such as /build/src=.")?;
    Ok((old.into(), folder(new)?))
}

impl Options {
    /// `None` if no output option is given.
    pub fn output(&self) -> Option<Output> {
        let Outputs { flamegraph, folded, text, csv, addresses, pprof, firefox, summary } = self.outputs;
        let choices = [
            (summary && self.json, Output::SummaryJson),
            (summary, Output::Summary),
            (addresses, Output::Addresses),
            (pprof, Output::For(Viewer::Pprof)),
            (firefox, Output::For(Viewer::Firefox)),
            (flamegraph, Output::View(Format::Flamegraph)),
            (folded, Output::View(Format::Folded)),
            (text, Output::View(Format::Text(self.min_percent))),
            (csv, Output::View(Format::Csv)),
            (self.json, Output::View(Format::Json)),
        ];
        choices.into_iter().find(|(given, _)| *given).map(|(_, output)| output)
    }

    pub fn wants_loops(&self) -> bool {
        self.view.loops
    }

    pub fn query(&self, profile: &Profile) -> Result<Query> {
        let ViewOptions {
            view,
            by,
            loops,
            lines,
            no_inline,
            collapse_recursion,
            merge_call_sites,
            depth,
            ..
        } = self.view;
        let selection = Selection {
            filters: self.filters.all(),
            by,
            no_inline,
            loops,
            lines,
            collapse_recursion,
            creation_context: self.view.creation_context,
            data: view == ViewKind::Data,
            by_name: false,
        };
        if selection.creation_context && !profile.knows_creators() {
            bail!("{}", Profile::NO_CREATORS);
        }
        if !profile.has_times() && (selection.time().is_some() || view == ViewKind::Timeline) {
            bail!("{}", Profile::NO_TIMES);
        }
        if profile.quality.foreign.is_some()
            && (self.outputs.addresses || view == ViewKind::Assembly || loops)
        {
            bail!("this kind of input has no instructions; record with `rec` to get them");
        }
        if matches!(self.output(), Some(Output::For(_)))
            && !matches!(view, ViewKind::TopDown | ViewKind::Data)
        {
            bail!("the viewer arranges the paths itself; leave out --view");
        }
        let view = if selection.data { ViewKind::TopDown } else { view };
        let depth = depth.map_or(usize::MAX, |depth| depth as usize);
        let mut query = Query { selection, view, call_sites: !merge_call_sites, depth, ..Query::default() };
        for text in &self.view.derive {
            let derived = Derived::parse(text, &profile.metrics, &query.derived);
            query.derived.push(derived.map_err(|why| anyhow!("cannot derive {text:?}: {why}"))?);
        }
        let column = |name: &str, query: &Query| {
            let part = name.rsplit_once('.').filter(|(_, part)| matches!(*part, "inclusive" | "exclusive"));
            let (name, inclusive) =
                part.map_or((name, view.weighs_inclusively()), |(name, part)| (name, part == "inclusive"));
            let measured =
                profile.metrics().map(|(id, metric)| (metric.name.as_str(), Quantity::Measured(id)));
            let derived = query
                .derived
                .iter()
                .enumerate()
                .map(|(at, derived)| (derived.name.as_str(), Quantity::Derived(at)));
            let (names, quantities): (Vec<_>, Vec<_>) = measured.chain(derived).unzip();
            let found = names
                .iter()
                .position(|known| *known == name)
                .map(|at| Column { quantity: quantities[at], inclusive });
            found.with_context(|| format!("there is no metric {name:?}; choose from: {}", names.join(", ")))
        };
        if let Some(name) = &self.view.metric {
            let column = column(name, &query)?;
            match column.quantity {
                Quantity::Measured(metric) if profile.metric(metric).kind == Kind::Property => {
                    bail!("{name} does not add up, so it cannot be a weight; use --view data --sort {name}")
                }
                Quantity::Measured(metric) => query.metric = metric,
                Quantity::Derived(_)
                    if matches!(
                        self.output(),
                        Some(
                            Output::View(Format::Folded | Format::Flamegraph)
                                | Output::Addresses
                                | Output::For(_)
                        )
                    ) =>
                {
                    bail!(
                        "{name} is derived and does not add up, so it cannot be a weight; use --text, --csv or --json"
                    )
                }
                Quantity::Derived(_) => query.sort = Some(column),
            }
        }
        if query.selection.data {
            let metric = profile.metric_with_addresses(query.metric).context(Profile::NO_ADDRESSES)?;
            if self.view.metric.is_some() && query.sort.is_none() && metric != query.metric {
                bail!(
                    "{} has no data addresses; use --metric {}",
                    profile.metric(query.metric).name,
                    profile.metric(metric).name
                );
            }
            query.metric = metric;
        }
        query.sort = self.view.sort.as_ref().map(|name| column(name, &query)).transpose()?.or(query.sort);
        Ok(query)
    }
}

impl FilterOptions {
    fn all(&self) -> Vec<Filter> {
        let each = |patterns: &[Pattern], filter: fn(Pattern) -> Filter| {
            patterns.iter().cloned().map(filter).collect::<Vec<_>>()
        };
        let time = self.time.clone().map(Filter::Time).into_iter().collect();
        let frames = [
            each(&self.focus, Filter::Focus),
            each(&self.ignore, Filter::Ignore),
            each(&self.hide, Filter::Hide),
        ];
        [frames.concat(), each(&self.thread, Filter::Thread), each(&self.process, Filter::Process), time]
            .concat()
    }
}
