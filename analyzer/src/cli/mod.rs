//! The command line of `analyze`.

mod options;
mod query;
mod verdict;

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use options::{Options, Output};

use crate::export::{Format, Viewer, addresses, summary};
use crate::input::{Progress, Request};
use crate::module::{Debuginfod, Library, Search};
use crate::profile::Profile;
use crate::sources::Sources;
use crate::views::{Query, Scope, View};
use crate::{input, pack, tui};

/// The exit status for a regression past `--fail-above`.
const REGRESSION: u8 = 3;

/// Runs `analyze` with the process's arguments.
pub fn main() -> ExitCode {
    // Freeing a large profile would only delay the exit.
    match run(&Options::parse(), &mut ManuallyDrop::new(None)) {
        Ok(status) => status,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Runs `analyze` with these arguments, of which the first is its name, and frees all that it took.
pub fn run_with<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<ExitCode> {
    run(&Options::try_parse_from(arguments)?, &mut None)
}

fn say(message: &str) {
    let _ = writeln!(io::stderr(), "analyze: {message}");
}

fn run(options: &Options, place: &mut Option<Profile>) -> Result<ExitCode> {
    if let Some(help) = options.help_file()? {
        return to_stdout(|out| out.write_all(&help)).map(|()| ExitCode::SUCCESS);
    }
    let (kind, on_terminal) = (options.output(), io::stdout().is_terminal());
    let (default_file, reader) = match kind.filter(|_| on_terminal) {
        Some(Output::View(Format::Flamegraph)) => (Some("flamegraph.svg"), "a browser"),
        Some(Output::For(Viewer::Pprof)) => (Some("profile.pb.gz"), "`go tool pprof`"),
        Some(Output::For(Viewer::Firefox)) => (Some("profile.json.gz"), "profiler.firefox.com"),
        Some(Output::Pack) => (Some("out.profile"), "`analyze`, on any machine"),
        _ => (None, ""),
    };
    let file = options.file.as_deref().or(default_file.map(Path::new));
    let inputs = input::expand(&options.inputs, &say)?;
    let base = if options.base.is_empty() { Vec::new() } else { input::expand(&options.base, &say)? };
    let all = || inputs.iter().chain(&base);
    ensure!(
        all().filter(|input| *input == Path::new(input::STDIN)).count() < 2,
        "stdin can be read only once; save it to a file"
    );
    if let Some(file) = file.filter(|file| all().any(|input| same_file(file, input))) {
        bail!("{} is the input, or one of them; name another file with -o", file.display());
    }
    let profile = place.insert(load(options, &inputs, &base)?);
    let (query, sources) = (options.query(profile)?, Sources::new(options.source_map.clone()));
    if kind == Some(Output::Pack) {
        query.selection.prune(profile);
    }
    if kind != Some(Output::Summary) || file.is_some() {
        profile.quality.warnings().iter().for_each(|warning| say(warning));
    }
    verdict::warnings(profile, &query).for_each(|warning| say(&warning));
    let regression = options.fail_above.map(|percent| verdict::judge(profile, &query, &sources, percent));
    show(options, profile, &sources, query, file)?;
    if let Some(file) = file.filter(|_| options.file.is_none()) {
        say(&format!("wrote {}; open it in {reader}", file.display()));
    }
    let regression = regression.transpose()?.flatten();
    regression.iter().flatten().for_each(|line| say(line));
    Ok(regression.map_or(ExitCode::SUCCESS, |_| REGRESSION.into()))
}

fn show(
    options: &Options,
    profile: &Profile,
    sources: &Sources,
    query: Query,
    file: Option<&Path>,
) -> Result<()> {
    let kind = options.output();
    if matches!(kind, Some(Output::Summary | Output::SummaryJson)) && !query.selection.filters.is_empty() {
        say("the summary is of the whole trace; for the filtered totals, use --text or --json alone");
    }
    if kind.is_none() && file.is_none() && io::stdout().is_terminal() && tui::is_supported() {
        return tui::run(profile, sources, query).context("the terminal failed; use --text");
    }

    let write = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        match kind.unwrap_or(Output::View(Format::Text(options.min_percent))) {
            Output::View(format) => write_view(profile, sources, query, format, &mut out),
            Output::For(viewer) => {
                viewer.write(&Scope::new(profile, &query.selection), query.metric, &mut out)
            }
            Output::Addresses => {
                addresses::write(&Scope::new(profile, &query.selection), query.metric, &mut out)
            }
            Output::Pack => pack::write(profile, &mut out),
            Output::Summary => summary::write(profile, &mut out),
            Output::SummaryJson => summary::write_json(profile, &mut out),
        }?;
        out.flush()
    };
    let Some(path) = file else {
        return to_stdout(write);
    };
    let written = File::create(path).and_then(|mut file| {
        // A part of a table or of folded stacks would pass for the whole.
        write(&mut file).inspect_err(|_| _ = file.set_len(0))
    });
    written.map_err(|error| anyhow!("cannot write {}: {error}; choose another place with -o", path.display()))
}

fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    // The reader, such as `head`, may have seen enough.
    let failure = write(&mut io::stdout().lock()).err().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    failure.map_or(Ok(()), Err).context("cannot write to stdout")
}

fn write_view(
    profile: &Profile,
    sources: &Sources,
    mut query: Query,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    format.adapt(&mut query);
    let view = View::new(Rc::new(Scope::new(profile, &query.selection)), query, sources);
    if view.whole_weight() == 0 && !view.scope.selection.filters.is_empty() {
        say("nothing passes the filters");
    }
    format.write(&view, view.children(&view.root()), out)
}

fn same_file(first: &Path, second: &Path) -> bool {
    let second = if second == Path::new(input::STDIN) { Path::new("/dev/stdin") } else { second };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(first).is_some_and(|first| Some(first) == identity(second))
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

fn load(options: &Options, inputs: &[PathBuf], base: &[PathBuf]) -> Result<Profile> {
    let bar = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {msg} (Ctrl-C cancels)")?);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let progress = |progress| match progress {
        Progress::Unwinding(done, all) => bar.set_message(format!("unwinding stacks: {}%", 100 * done / all)),
        Progress::Merging(done, all) => bar.set_message(format!("reading inputs: {done} of {all}")),
        Progress::Naming => bar.set_message("naming code"),
    };
    let request = Request {
        inputs,
        base,
        library: Library::new(search(options, bar.clone())),
        use_reads: !options.no_stack_reads,
        keeps_times: options.needs_times(),
        packs: options.output() == Some(Output::Pack),
        progress: &progress,
    };
    let profile = request.load();

    if let (Ok(profile), true) = (&profile, options.wants_loops()) {
        bar.set_message("finding loops");
        profile.symbols_with_loops();
    }
    bar.finish_and_clear();
    profile
}
