//! What was recorded, and how far to trust it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use callgrove_format::record::{System, Unit};
use serde_json::json;

use crate::profile::Profile;
use crate::text::{counted, quantity, share};

/// How many processes and threads ran.
fn tasks(profile: &Profile) -> (u64, u64) {
    let threads = || profile.bundles.iter().map(|bundle| &bundle.thread).filter(|thread| thread.pid != 0);
    let leaders = threads().filter(|thread| thread.pid == thread.tid).count();
    (
        leaders.max(threads().map(|thread| thread.pid).collect::<BTreeSet<_>>().len()) as u64,
        threads().count() as u64,
    )
}

fn started(profile: &Profile) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(profile.info.started)).to_string()
}

/// The summary as pairs of a heading, which may be empty, and a line.
pub fn lines(profile: &Profile) -> Vec<(&'static str, String)> {
    let Profile { info, quality, .. } = profile;
    let (processes, threads) = tasks(profile);
    let status = info.status.map_or("no end recorded".to_owned(), |status| format!("exit status {status}"));
    let processes = format!("{processes} process{}", if processes == 1 { "" } else { "es" });
    let mut lines = vec![
        ("Command", info.command.clone()),
        (
            "Run",
            format!("{} from {}, {status}", quantity(info.duration, Unit::Nanoseconds), started(profile)),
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
    for event in &info.events {
        let domain = match (event.user, event.kernel) {
            (true, true) => "user and kernel",
            (true, false) => "user",
            (false, _) => "kernel",
        };
        lines.push((
            "Event",
            format!("{} every {}, in {domain} code", event.name, quantity(event.period, event.unit)),
        ));
    }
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
    lines.extend(quality.warnings().into_iter().map(|warning| ("Warning", warning)));
    lines
}

/// Writes the summary for a reader.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    lines(profile).into_iter().try_for_each(|(heading, line)| writeln!(out, "{heading:<10}{line}"))
}

/// Writes the summary for a program. Quantities are in base units.
pub fn write_json(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Profile { info, quality, .. } = profile;
    let (processes, threads) = tasks(profile);
    let events = info.events.iter().map(|event| {
        json!({"name": event.name, "period": event.period, "user": event.user, "kernel": event.kernel})
    });
    let summary = json!({
        "command": info.command,
        "exit_status": info.status,
        "started": started(profile),
        "duration": info.duration,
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
