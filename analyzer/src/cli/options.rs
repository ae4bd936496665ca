//! The options of `analyze`.

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, CommandFactory, Parser};
use clap_complete::Shell;

use crate::export::{Format, Viewer};
use crate::views::{Grouping, Pattern, Scaling, ViewKind, parse_time_range};

const EXAMPLES: &str = "\
With no output option, a terminal gets the interactive view and a pipe gets the same tree as text.

Examples:
  analyze                                  browse out.trace
  analyze --flamegraph                     draw it as flamegraph.svg
  analyze --view flat --csv                one row for each function
  analyze --focus parse --loops --text     the loops on the paths through `parse`
  analyze --base old.trace new.trace       see what has changed
  analyze --stats rank --sort imbalance .  find where the ranks of a job differ
  analyze --pack -o run.profile            keep a profile that opens anywhere
  analyze --summary run.trace              see how far to trust a trace

The exit status is 1 for an error, 2 for a bad option and 3 for a regression past --fail-above.";

/// Callgrove: show where a program that `rec` recorded spent its time
#[derive(Debug, Parser)]
#[command(name = "analyze", version, after_help = EXAMPLES)]
pub struct Options {
    /// Traces, packed profiles, perf.data, pprof profiles, folded stacks, or folders of them; - is stdin [default: out.trace]
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,

    #[command(flatten, next_help_heading = "Output")]
    outputs: Outputs,

    /// The view, or with --summary the summary, as JSON
    #[arg(long, conflicts_with_all = ["flamegraph", "folded", "text", "csv", "addresses", "pprof", "firefox", "pack"])]
    json: bool,

    /// Write to FILE instead of stdout
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub file: Option<PathBuf>,

    /// Write the script that completes these options in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<Shell>,

    /// Write the manual page
    #[arg(long, exclusive = true)]
    man: bool,

    /// In text, sum up rows under this share of the total
    #[arg(long, value_name = "PERCENT", default_value_t = Format::LEAST_PERCENT)]
    pub min_percent: f64,

    #[command(flatten, next_help_heading = "View")]
    pub view: ViewOptions,

    #[command(flatten, next_help_heading = "Filters")]
    pub filters: FilterOptions,

    /// Compare with this input; can be repeated, or be a folder
    #[arg(long, value_name = "INPUT", conflicts_with_all = ["pack", "addresses"], help_heading = "Comparing")]
    pub base: Vec<PathBuf>,

    /// Take the base as a run on fewer ranks, and add each row's share of the scalability lost
    #[arg(long, value_enum, requires = "base", help_heading = "Comparing")]
    pub scaling: Option<Scaling>,

    /// Exit with status 3 if the total has grown by over this, and beyond sampling error
    #[arg(long, value_name = "PERCENT", value_parser = percentage, requires = "base", help_heading = "Comparing")]
    pub fail_above: Option<f64>,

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

    /// A profile that opens without the binaries; out.profile if stdout is a terminal
    #[arg(long)]
    pack: bool,

    /// What was recorded, and how far to trust it
    #[arg(long)]
    summary: bool,
}

#[derive(Debug, Args)]
pub struct ViewOptions {
    /// How to arrange the call paths
    #[arg(long, value_enum, default_value = "top-down")]
    pub view: ViewKind,

    /// What to weigh and sort by [default: the first event]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,

    /// Sort by another column, such as cpu-time.exclusive or imbalance
    #[arg(long, value_name = "COLUMN")]
    pub sort: Option<String>,

    /// Add a computed column, such as 'each={cpu-time}/samples'; can be repeated
    #[arg(long, value_name = "NAME=EXPR")]
    pub derive: Vec<String>,

    /// Put the name of the thread, the process or the rank at the start of each path
    #[arg(long, value_enum)]
    pub by: Option<Grouping>,

    /// Add columns for how each row varies over these: min, mean, max, stddev and imbalance
    #[arg(long, value_enum, value_name = "OVER")]
    pub stats: Option<Grouping>,

    /// Begin each thread's paths with the one that created it; needs `rec -e threads`
    #[arg(long)]
    pub creation_context: bool,

    /// Add a frame for each loop
    #[arg(long)]
    pub loops: bool,

    /// End each path with its source line
    #[arg(long)]
    pub lines: bool,

    /// Give inlined functions' costs to the functions that they are in
    #[arg(long)]
    pub no_inline: bool,

    /// When a path enters a function that it is already in, go back to that frame
    #[arg(long)]
    pub collapse_recursion: bool,

    /// In the top-down view, make one row of a caller's calls to a function from different lines
    #[arg(long)]
    pub merge_call_sites: bool,

    /// In the timeline, show each path's Nth frame [default: the innermost]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub depth: Option<u32>,
}

#[derive(Debug, Args)]
pub struct FilterOptions {
    /// Keep samples with a frame that matches
    #[arg(long, value_name = "RE")]
    pub focus: Vec<Pattern>,

    /// Drop samples with a frame that matches
    #[arg(long, value_name = "RE")]
    pub ignore: Vec<Pattern>,

    /// Remove frames that match, and give their cost to the caller
    #[arg(long, value_name = "RE")]
    pub hide: Vec<Pattern>,

    /// Keep threads whose name matches, or with this id
    #[arg(long, value_name = "RE")]
    pub thread: Vec<Pattern>,

    /// Keep processes whose name matches, or with this id
    #[arg(long, value_name = "RE")]
    pub process: Vec<Pattern>,

    /// Keep a part of the recording, such as 0.5s..2s
    #[arg(long, value_name = "START..END", value_parser = parse_time_range)]
    pub time: Option<Range<u64>>,
}

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    View(Format),
    For(Viewer),
    Addresses,
    Pack,
    Summary,
    SummaryJson,
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Path::new(text).is_dir().then(|| text.into()).ok_or("there is no such folder")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("write a percentage, such as 5")
}

fn remap(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text.split_once('=').ok_or("write it as OLD=NEW, such as /build/src=.")?;
    Ok((old.into(), folder(new)?))
}

impl Options {
    /// The completion script or the manual page, if one is asked for.
    pub fn help_file(&self) -> io::Result<Option<Vec<u8>>> {
        let mut text = Vec::new();
        match self.completions {
            Some(shell) => clap_complete::generate(shell, &mut Self::command(), "analyze", &mut text),
            None if self.man => clap_mangen::Man::new(Self::command()).render(&mut text)?,
            None => return Ok(None),
        }
        Ok(Some(text))
    }

    /// `None` if no output option is given.
    pub fn output(&self) -> Option<Output> {
        let Outputs { flamegraph, folded, text, csv, addresses, pprof, firefox, pack, summary } =
            self.outputs;
        let choices = [
            (summary && self.json, Output::SummaryJson),
            (summary, Output::Summary),
            (pack, Output::Pack),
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

    /// Whether the output can depend on when each sample was taken.
    pub fn needs_times(&self) -> bool {
        let is_timed = matches!(self.output(), Some(Output::Pack | Output::For(Viewer::Firefox)));
        let is_browser = self.output().is_none() && self.file.is_none() && io::stdout().is_terminal();
        is_timed || is_browser || self.filters.time.is_some() || self.view.view == ViewKind::Timeline
    }
}
