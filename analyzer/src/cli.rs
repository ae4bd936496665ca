//! The command line of `analyze`.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::{Args, Parser};
use indicatif::{ProgressBar, ProgressStyle};

use crate::export::{addresses, flamegraph, folded, summary, text};
use crate::module::{Debuginfod, Search};
use crate::profile::Profile;
use crate::replay::{self, Progress, Settings};
use crate::tui;
use crate::views::{Query, Tree};

const EXAMPLES: &str = "\
With no output option, a terminal gets the interactive view and a pipe gets the same tree as text.

Examples:
  analyze                        browse out.trace
  analyze --flamegraph           draw it as flamegraph.svg
  analyze --summary run.trace    see how far to trust a trace";

/// Show where a recorded program spent its time
#[derive(Debug, Parser)]
#[command(name = "analyze", version, after_help = EXAMPLES)]
struct Options {
    /// The trace that `rec` wrote
    #[arg(default_value = "out.trace")]
    input: PathBuf,

    #[command(flatten, next_help_heading = "Output")]
    format: Format,

    /// Write the summary as JSON
    #[arg(long, requires = "summary", conflicts_with_all = ["flamegraph", "folded", "text", "addresses"])]
    json: bool,

    /// Write to FILE instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// In text, sum up callees under this share of the total
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    min_percent: f64,

    /// What to weigh and sort by [default: the first event]
    #[arg(long, value_name = "NAME", help_heading = "View")]
    metric: Option<String>,

    /// Give inlined functions' costs to the functions that they are in
    #[arg(long, help_heading = "View")]
    no_inline: bool,

    /// Leave stacks that are deeper than the kernel's copy partial
    #[arg(long, help_heading = "Stacks and names")]
    no_stack_reads: bool,

    /// A copy of the recorded machine's file system
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = "Stacks and names")]
    sysroot: Option<PathBuf>,

    /// Another folder with binaries or debug files; can be repeated
    #[arg(long, value_name = "DIR", value_parser = folder, help_heading = "Stacks and names")]
    symbols: Vec<PathBuf>,

    /// How long downloads from the servers in DEBUGINFOD_URLS may take in all
    #[arg(long, value_name = "TIME", default_value = "90s", value_parser = humantime::parse_duration, help_heading = "Stacks and names")]
    debuginfod_limit: Duration,
}

#[derive(Debug, Args)]
#[group(multiple = false)]
struct Format {
    /// An interactive SVG image; flamegraph.svg if stdout is a terminal
    #[arg(long)]
    flamegraph: bool,

    /// One line for each call path: `outer;inner WEIGHT`
    #[arg(long)]
    folded: bool,

    /// The call tree as plain text
    #[arg(long)]
    text: bool,

    /// One line for each path of instructions, as BINARY+ADDRESS
    #[arg(long)]
    addresses: bool,

    /// What was recorded, and how far to trust it
    #[arg(long)]
    summary: bool,
}

/// Runs `analyze` with the process's arguments.
pub fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn say(message: &str) {
    let _ = writeln!(io::stderr(), "analyze: {message}");
}

fn run(options: &Options) -> Result<()> {
    let (format, on_terminal) = (&options.format, io::stdout().is_terminal());
    let default_file = (format.flamegraph && on_terminal).then_some(Path::new("flamegraph.svg"));
    let output = options.output.as_deref().or(default_file);
    if let Some(output) = output.filter(|output| same_file(output, &options.input)) {
        bail!("{} is the input; name another file with -o", output.display());
    }
    // Freeing a large profile would only delay the exit.
    let profile = &*Box::leak(Box::new(load(options)?));
    let query = query(options, profile)?;
    if !format.summary || options.json || output.is_some() {
        profile.quality.warnings().iter().for_each(|warning| say(warning));
    }

    let chosen = format.flamegraph || format.folded || format.text || format.addresses || format.summary;
    if !chosen && output.is_none() && on_terminal && tui::is_supported() {
        return tui::run(profile, query).context("the terminal failed; use --text");
    }
    let write = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let tree = || Tree::top_down(profile, &query);
        match format {
            Format { flamegraph: true, .. } => flamegraph::write(&tree(), &mut out),
            Format { folded: true, .. } => folded::write(&tree(), &mut out),
            Format { addresses: true, .. } => addresses::write(profile, query.metric, &mut out),
            Format { summary: true, .. } if options.json => summary::write_json(profile, &mut out),
            Format { summary: true, .. } => summary::write(profile, &mut out),
            _ => text::write(&tree(), options.min_percent, &mut out),
        }?;
        out.flush()
    };
    let Some(path) = output else { return write(&mut io::stdout().lock()).context("cannot write to stdout") };
    let written = File::create(path).and_then(|mut file| write(&mut file));
    written
        .map_err(|error| anyhow!("cannot write {}: {error}; choose another place with -o", path.display()))?;
    if options.output.is_none() {
        say(&format!("wrote {}; open it in a browser", path.display()));
    }
    Ok(())
}

fn same_file(first: &Path, second: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Path::new(text).is_dir().then(|| text.into()).ok_or("there is no such folder")
}

fn search(options: &Options, bar: ProgressBar) -> Search {
    let cache = callgrove_format::identity::cache_folder(None);
    let downloads = env::var_os("DEBUGINFOD_CACHE_PATH")
        .map(PathBuf::from)
        .or(cache.as_ref().map(|cache| cache.with_file_name("debuginfod_client")));
    let report = Box::new(move |module: &str, arrived, size: Option<u64>| {
        let size = size.map(|size| format!(" of {}", ByteSize(size))).unwrap_or_default();
        bar.set_message(format!("asking debuginfod about {module}: {}{size}", ByteSize(arrived)));
    });
    let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
    Search {
        caches: cache.into_iter().collect(),
        sysroot: options.sysroot.clone(),
        folders: options.symbols.clone(),
        debuginfod: Debuginfod::new(&urls, downloads, options.debuginfod_limit, report).map(Arc::new),
    }
}

fn load(options: &Options) -> Result<Profile> {
    let input = &options.input;
    let bar = ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {msg}")?);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let progress = |progress| match progress {
        Progress::Unwinding(done, all) => bar.set_message(format!("unwinding stacks: {}%", 100 * done / all)),
        Progress::Naming => bar.set_message("naming code"),
    };
    let settings = Settings { search: search(options, bar.clone()), ignore_reads: options.no_stack_reads };
    let profile = replay::load(input, &settings, &progress);
    bar.finish_and_clear();
    profile.with_context(|| format!("cannot read {}", input.display()))
}

fn query(options: &Options, profile: &Profile) -> Result<Query> {
    let by_name = options.format.flamegraph || options.format.folded;
    let mut query = Query { inlined: !options.no_inline, by_name, ..Query::default() };
    if let Some(name) = &options.metric {
        let names =
            || profile.metrics.iter().map(|metric| metric.name.as_str()).collect::<Vec<_>>().join(", ");
        let found = profile.metrics().find(|(_, metric)| metric.name == *name);
        query.metric =
            found.with_context(|| format!("there is no metric {name:?}; choose from: {}", names()))?.0;
    }
    Ok(query)
}
