//! What was recorded, and how far to trust it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use callgrove_format::record::{System, Trigger, Unit};
use serde_json::json;

use crate::cct::Thread;
use crate::ids::Id;
use crate::profile::{EventInfo, Profile, Run};
use crate::text::{counted, quantity, share};

/// How many processes and threads ran.
fn tasks(profile: &Profile) -> (u64, u64) {
    let is_counted = |thread: &&Thread| thread.tid != 0 && !profile.runs[thread.run.index()].is_base;
    let threads = || profile.bundles.iter().map(|bundle| &bundle.thread).filter(is_counted);
    let leaders = threads().filter(|thread| thread.pid == thread.tid).count();
    (
        leaders.max(threads().map(|thread| (thread.run, thread.pid)).collect::<BTreeSet<_>>().len()) as u64,
        threads().count() as u64,
    )
}

fn own_runs(profile: &Profile) -> impl Iterator<Item = &Run> {
    profile.runs.iter().filter(|run| !run.is_base)
}

/// How many ranks and machines there are, unless it is one plain recording.
fn ranks(profile: &Profile) -> Option<String> {
    let hosts = BTreeSet::from_iter(own_runs(profile).map(|run| &run.info.host)).len() as u64;
    match (own_runs(profile).count() as u64, profile.runs.first()?.rank) {
        (1, None) => None,
        (1, Some(rank)) => Some(format!(
            "rank {}{}",
            rank.rank,
            rank.size.map(|size| format!(" of {size}")).unwrap_or_default()
        )),
        (count, _) => Some(format!(
            "{}, from {}; the first is described",
            counted(count, "recording"),
            counted(hosts, "machine")
        )),
    }
}

fn started(profile: &Profile) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(profile.info.started)).to_string()
}

fn describe(event: &EventInfo) -> String {
    let (name, period) = (&event.name, quantity(event.period, event.unit));
    let domain = match (event.user, event.kernel) {
        (true, true) => "user and kernel",
        (true, false) => "user",
        (false, _) => "kernel",
    };
    let precision = if event.precision > 0 {
        format!(", with precision {} of 3", event.precision)
    } else {
        String::new()
    };
    match event.trigger {
        Trigger::Period => format!("{name} every {period}, in {domain} code{precision}"),
        Trigger::Rate(rate) => format!("{name} at {rate} Hz, in {domain} code{precision}"),
        Trigger::Timer => {
            format!("{name} every {period}, by the agent; time in the kernel goes to its caller")
        }
        Trigger::Allocation if event.period > 1 => {
            format!("{name}, one block for about every {period} allocated")
        }
        Trigger::Allocation | Trigger::Transfer | Trigger::Creation => format!("{name}, every call"),
        Trigger::Issue => format!("{name}, every kernel, copy and fill"),
        Trigger::Blocking => format!("{name}, with a look for blocked threads every {period}"),
    }
}

/// The summary as pairs of a heading, which may be empty, and a line.
pub fn lines(profile: &Profile) -> Vec<(&'static str, String)> {
    let Profile { info, quality, .. } = profile;
    let mut lines = match quality.foreign {
        Some(_) => {
            vec![("Input", format!("{}, {}", info.command, ByteSize(info.size))), ("", quality.headline())]
        }
        None => recording(profile),
    };
    lines.splice(1..1, ranks(profile).map(|ranks| ("Ranks", ranks)));
    let metric = &profile.metrics[0];
    lines.push(("Total", format!("{} of {}", quantity(quality.total, metric.unit), metric.name)));
    for (special, &amount) in &quality.unsampled {
        lines.push((
            "",
            format!(
                "{} ({}) under {}",
                quantity(amount, metric.unit),
                share(amount, quality.total),
                special.name()
            ),
        ));
    }
    if let Some(base) = &profile.comparison {
        let metric =
            profile.runs.iter().find(|run| run.is_base).map_or(metric, |run| profile.metric(run.metrics[0]));
        let total = format!("{} of {}", quantity(base.quality.total, metric.unit), metric.name);
        lines.extend([("Base", base.info.command.clone()), ("", total), ("", base.quality.headline())]);
    }
    lines.extend(quality.warnings().into_iter().map(|warning| ("Warning", warning)));
    lines
}

fn recording(profile: &Profile) -> Vec<(&'static str, String)> {
    let Profile { info, quality, .. } = profile;
    let (processes, threads) = tasks(profile);
    let status = match info.status {
        Some(status) => format!(", exit status {status}"),
        None if info.has_end => String::new(),
        None => ", no end recorded".to_owned(),
    };
    let paused = if info.paused > 0 {
        format!(", paused for {}", quantity(info.paused, Unit::Nanoseconds))
    } else {
        String::new()
    };
    let processes = format!("{processes} process{}", if processes == 1 { "" } else { "es" });
    let mut lines = vec![
        ("Command", info.command.clone()),
        (
            "Run",
            format!(
                "{} from {}{paused}{status}",
                quantity(info.duration, Unit::Nanoseconds),
                started(profile)
            ),
        ),
        ("Tasks", format!("{processes}, {}", counted(threads, "thread"))),
        (
            "Machine",
            format!(
                "{}, Linux {} on {}, {}",
                info.host,
                info.kernel,
                info.arch,
                counted(info.cpus.into(), "CPU")
            ),
        ),
    ];
    lines.extend(info.system.iter().flat_map(System::lines));
    lines.extend(info.events.iter().map(|event| ("Event", describe(event))));
    let window = quality
        .stack_window
        .map(|window| format!(", from stack copies of up to {}", ByteSize(window.into())));
    lines.push(("Trace", format!("{}{}", ByteSize(info.size), window.unwrap_or_default())));
    lines.push(("Samples", format!("{}, and {} lost", quality.samples, quality.lost)));
    let of_samples = |count| format!("{count} ({})", share(count, quality.samples));
    lines.push(("Complete", of_samples(quality.complete())));
    if quality.completed > 0 {
        lines.push((
            "",
            format!("{}: completed from separate reads of the stack", of_samples(quality.completed)),
        ));
    }
    lines.push(("Partial", of_samples(quality.partial_samples())));
    for (&cause, &count) in &quality.partial {
        let remedy = quality.remedy(cause).map(|remedy| format!("; {remedy}")).unwrap_or_default();
        lines.push(("", format!("{}: {}{remedy}", of_samples(count), cause.describe().1)));
    }
    lines
}

/// Writes the summary for a reader.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    lines(profile).into_iter().try_for_each(|(heading, line)| writeln!(out, "{heading:<10}{line}"))
}

/// Writes the summary for a program. Quantities are in base units.
pub fn write_json(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Profile { info, quality, .. } = profile;
    let runs = own_runs(profile).map(|run| json!({"input": run.input, "rank": run.number, "host": run.info.host, "samples": run.quality.samples}));
    let base = profile.comparison.as_ref().map(|base| json!({"command": base.info.command, "total": base.quality.total, "samples": base.quality.samples}));
    if let Some(format) = &quality.foreign {
        let costs = || profile.bundles.iter().flat_map(|bundle| bundle.metrics.iter());
        let count = |counter| {
            costs().filter(|cost| cost.1 == counter).fold(0, |sum, cost| cost.2.saturating_add(sum))
        };
        let summary = json!({
            "read_from": format,
            "samples": profile.sample_counter().map(count),
            "lost": null,
            "complete": null,
            "partial": null,
            "base": base,
            "size": info.size,
            "nodes": profile.cct.nodes().len(),
            "total": quality.total,
            "warnings": quality.warnings(),
        });
        return writeln!(out, "{summary:#}");
    }
    let (processes, threads) = tasks(profile);
    let events = info.events.iter().map(|event| {
        let rate = if let Trigger::Rate(rate) = event.trigger { Some(rate) } else { None };
        json!({
            "name": event.name,
            "period": rate.is_none().then_some(event.period),
            "rate": rate,
            "user": event.user,
            "kernel": event.kernel,
            "precision": event.precision,
            "share": event.share.unwrap_or(1.0),
        })
    });
    let summary = json!({
        "command": info.command,
        "exit_status": info.status,
        "started": started(profile),
        "duration": info.duration,
        "paused": info.paused,
        "sampler": if quality.by_agent { "agent" } else { "perf" },
        "runs": runs.collect::<Vec<_>>(),
        "base": base,
        "processes": processes,
        "threads": threads,
        "machine": {"host": info.host, "kernel": info.kernel, "arch": info.arch, "cpus": info.cpus},
        "system": info.system,
        "events": events.collect::<Vec<_>>(),
        "size": info.size,
        "nodes": profile.cct.nodes().len(),
        "stack_window": quality.stack_window,
        "samples": quality.samples,
        "lost": quality.lost,
        "complete": quality.complete(),
        "completed_from_reads": quality.completed,
        "partial": quality.partial_samples(),
        "partial_by_cause": serde_json::Value::from_iter(quality.partial.iter().map(|(cause, &count)| (cause.describe().0, count))),
        "total": quality.total,
        "unsampled": serde_json::Value::from_iter(quality.unsampled.iter().map(|(special, &amount)| (special.name(), amount))),
        "intact": quality.damage.is_empty(),
        "warnings": quality.warnings(),
    });
    writeln!(out, "{summary:#}")
}
