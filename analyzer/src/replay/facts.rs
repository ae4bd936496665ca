//! Puts into words what a trace says of its run, and of its own gaps.

use callgrove_format::chunk::Damage;
use callgrove_format::record::Trigger;

use super::conserve::is_partial;
use super::state::State;
use crate::profile::{EventInfo, RunInfo};
use crate::text::{counted, printable};

pub fn describe_damage(mut damage: Vec<Damage>, state: &State) -> Vec<String> {
    const LISTED: usize = 5;
    damage.sort_by_key(|damage| damage.bytes.start);
    let describe = |Damage { bytes, cause }: &Damage| {
        format!(
            "the trace is damaged from byte {} to {} ({cause}), and what was there is left out",
            bytes.start, bytes.end
        )
    };
    let mut lines: Vec<_> = damage.iter().take(LISTED).map(describe).collect();
    if damage.len() > LISTED {
        lines.push(format!("the trace is damaged in {} more places", damage.len() - LISTED));
    }
    if state.end.is_none() {
        lines.push("the trace has no end: the recording was cut short or is still running, so its last part is missing".into());
    }
    if state.has_later_kinds {
        lines.push(
            "the trace holds data that this release does not know and leaves out; use a newer Callgrove"
                .into(),
        );
    }
    lines
}

pub fn run_info(state: &State, size: u64) -> RunInfo {
    let run = &state.run;
    let words: Vec<_> = run.command.iter().map(|word| printable(word)).collect();
    let events = run.events.iter().zip(&state.counts).map(|(event, counts)| EventInfo {
        name: printable(event.name.as_bytes()),
        period: event.period,
        unit: event.unit,
        user: event.user,
        kernel: event.kernel,
        trigger: counts.method.trigger,
        precision: counts.method.precision,
        share: counts.share.filter(is_partial).map(|share| share.running as f64 / share.wanted as f64),
    });
    RunInfo {
        command: match words.is_empty() {
            true => "the whole machine".to_owned(),
            false => shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        },
        has_end: state.end.is_some(),
        paused: state.paused().fold(0, |sum, pause| (pause.end - pause.start).saturating_add(sum)),
        status: state.end.as_ref().and_then(|end| end.status),
        host: printable(&run.host),
        kernel: printable(&run.kernel),
        arch: run.arch.name().to_owned(),
        cpus: run.cpus,
        system: state.system.clone(),
        started: run.start_real,
        duration: state.last_time.saturating_sub(run.start),
        events: events.collect(),
        size,
        timeless: false,
    }
}

/// What the way of recording left out, or had to estimate.
pub fn caveats(state: &State, info: &RunInfo) -> Vec<String> {
    let shared = info.events.iter().filter_map(|event| {
        Some(match event.share? {
            0.0 => format!("{} never had a hardware counter, so it has no values; record fewer events", event.name),
            share => format!(
                "{} had a hardware counter for {:.0}% of the time, and its values are scaled up; record fewer events for exact ones",
                event.name,
                100.0 * share
            ),
        })
    });
    let unentered = state.unentered.iter().map(|program| {
        format!(
            "the agent could not record {}: {}",
            printable(&program.path),
            printable(program.reason.as_bytes())
        )
    });
    let hidden = info
        .events
        .iter()
        .find(|event| event.trigger == Trigger::Blocking && !state.unreadable.is_empty())
        .map(|_| {
            format!(
                "{} could not be read, so some waits are under <idle>; record with CAP_SYS_PTRACE",
                counted(state.unreadable.len() as u64, "program")
            )
        });
    shared.chain(unentered).chain(hidden).collect()
}
