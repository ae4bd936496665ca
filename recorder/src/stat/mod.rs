//! `rec --stat`: counts a run's events with an [`EventSet`], and reports them.

mod follow;
mod ratios;
mod report;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use follow::follow;
use report::Report;

use crate::cli::Options;
use crate::count::{EventSet, Scope};
use crate::output::Output;
use crate::rank::{Placement, output_path};
use crate::report::say;
use crate::sys::launch::Inheritance;
use crate::sys::signals::Signals;
use crate::sys::user::Invoker;
use crate::target::Target;

/// As the output, this is written through the descriptor, and so in order with the command's own messages.
const STDERR: &str = "/dev/stderr";

/// What is counted without `-e`, as far as the machine allows.
const USUAL: [&str; 8] = [
    "cpu-time",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "cycles",
    "instructions",
    "branches",
    "branch-misses",
];
/// What every report has, as far as the machine allows, and its name in JSON.
const TIMES: [(&str, &str); 4] = [
    ("wall-time", "wall_time"),
    ("cpu-time", "cpu_time"),
    ("cpu-time:u", "user_time"),
    ("cpu-time:k", "system_time"),
];

/// Counts the target's events, and returns the status to exit with.
pub fn run(options: &Options, inheritance: &Inheritance) -> Result<u8> {
    let target = options.target()?;
    let (mut events, chosen) = choose(options, &target)?;
    let path = match options.output.as_deref().filter(|&pattern| pattern != Path::new(STDERR)) {
        Some(pattern) => output_path(Some(pattern), Placement::find().map(|placement| placement.rank)),
        None => STDERR.into(),
    };
    let cannot_write = |error| {
        anyhow!("cannot write the counts to {}: {error}; choose another place with -o", path.display())
    };
    let output = (path != Path::new(STDERR))
        .then(|| Output::create(&path, Invoker::find().as_ref()))
        .transpose()
        .map_err(cannot_write)?;
    let signals = Signals::take_over().context("cannot set up signal handling")?;

    if !options.starts_paused() {
        events.start()?;
    }
    let launch = (!options.command.is_empty()).then(|| inheritance.launch(&options.command, &signals));
    let mut child = launch.transpose()?;
    let followed = follow(options, &target, &mut events, chosen, child.as_mut(), &signals);
    // Whatever became of the counting, the command runs to its end.
    let ended = child.map(|mut child| child.wait()).transpose()?;
    followed?;

    let counted = ended.filter(|_| target == Target::Command);
    let report = Report {
        subject: subject(options, &target),
        status: counted.map(|ended| ended.status),
        counts: events.read()?,
        chosen,
        peak_memory: counted.map(|ended| ended.peak_memory),
    };
    let text = if options.modes.json { report.json() } else { report.text() };
    deliver(&text, output).map_err(cannot_write)?;
    Ok(ended.map_or(0, |ended| ended.status))
}

fn subject(options: &Options, target: &Target) -> String {
    match target {
        Target::Command => {
            let words: Vec<_> = options.command.iter().map(|word| word.to_string_lossy()).collect();
            shlex::try_join(words.iter().map(|word| &word[..])).unwrap_or_default()
        }
        Target::Processes(pids) => {
            format!("pid {}", Vec::from_iter(pids.iter().map(u32::to_string)).join(","))
        }
        Target::Machine => "the whole machine".to_owned(),
    }
}

/// The set, and how many events at its front were chosen. The rest are there for their [`TIMES`].
fn choose(options: &Options, target: &Target) -> Result<(EventSet, usize)> {
    let mut events = EventSet::empty(match target {
        Target::Command => Scope::Commands,
        Target::Processes(pids) => Scope::Processes(pids.clone()),
        Target::Machine => Scope::Machine,
    })?;
    events.in_mid_run = options.starts_paused() || options.duration.is_some();
    let specs = &options.events[..];
    specs.iter().try_for_each(|spec| events.add_spec(spec))?;
    let mut chosen = specs.len();
    if let ([], [first, others @ ..]) = (specs, USUAL) {
        // Whatever refuses the first refuses them all.
        events.add(first)?;
        chosen = 1 + others.into_iter().filter(|name| events.add(name).is_ok()).count();
    }
    for (name, _) in TIMES {
        let _ = events.add(name);
    }
    Ok((events, chosen))
}

fn deliver(text: &str, output: Option<(Output, File)>) -> io::Result<()> {
    let Some((output, mut file)) = output else {
        // As with any message, a closed stderr is no reason to fail.
        let _ = io::stderr().write_all(text.as_bytes());
        return Ok(());
    };
    file.write_all(text.as_bytes())?;
    if let (path, Some(error)) = output.place() {
        say(format_args!("the counts are in {}, since their own name is taken: {error}", path.display()));
    }
    Ok(())
}
