//! What `rec` says, all of it on stderr.

use std::fmt::Arguments;
use std::io::Write;
use std::path::Path;

use bytesize::ByteSize;
use callgrove_format::record::{Event, Rank, Run};

use crate::drain::Tally;
use crate::perf::FULL_WINDOW;

/// Prints a line, in one write so that the ranks of a job do not mix theirs.
/// A closed stderr is no reason to fail.
pub fn say(message: Arguments) {
    let _ = std::io::stderr().write_all(format!("rec: {message}\n").as_bytes());
}

/// Says why the agent samples, unless it was asked for and gives the rate that was.
pub fn agent_in_use(refusal: Option<anyhow::Error>, period: u64, asked: Option<u32>) {
    let rate = 1_000_000_000 / period;
    if let Some(refusal) = refusal {
        say(format_args!("the agent samples from inside the program, at {rate} Hz, as {refusal}"));
    } else if asked.is_some_and(|asked| u64::from(asked) > rate) {
        say(format_args!("the agent samples at {rate} Hz, as its timers fire only on the scheduler's tick"));
    }
}

/// The two lines that end a recording. Of a job's ranks, only the first says what to do next.
pub fn finished(run: &Run, tallies: &[Tally], size: u64, trace: &Path, rank: Option<Rank>) {
    let samples: u64 = tallies.iter().map(|tally| tally.samples).sum();
    let lost: u64 = tallies.iter().map(|tally| tally.lost).sum();
    let mut notes = String::new();
    if lost * 100 > samples {
        notes += if run.ring_size > 0 {
            "; to lose fewer, sample less often or raise `ulimit -l`"
        } else {
            "; to lose fewer, lower -F"
        };
    } else if run.stack_window < FULL_WINDOW {
        notes +=
            &format!("; locked memory allowed stack copies of only {}", ByteSize(run.stack_window.into()));
    }
    let is_missed =
        |(event, tally): (&Event, &Tally)| event.name == "heap" && event.period > 1 && tally.samples == 0;
    if run.events.iter().zip(tallies).any(is_missed) {
        notes += "; too little was allocated to be sampled, and `-e heap@1` records every block";
    }
    let noun = if samples == 1 { "sample" } else { "samples" };
    say(format_args!("{samples} {noun}, {lost} lost, {} in {}{notes}", ByteSize(size), trace.display()));
    match rank {
        None | Some(Rank { size: Some(1), .. }) => {
            say(format_args!("to see the call tree, run: {}", next_command(trace)))
        }
        Some(Rank { rank: 0, .. }) => {
            say(format_args!("to see all ranks, give `analyze` their traces or their folder"))
        }
        Some(_) => {}
    }
}

/// The last line of a recording that failed while the command went on.
pub fn stopped_early(status: Option<u8>, trace: &Path) {
    let ending = status.map(|status| format!("the command ended with status {status}; ")).unwrap_or_default();
    say(format_args!("{ending}for what was recorded, run: {}", next_command(trace)));
}

fn next_command(trace: &Path) -> String {
    let path = trace.to_string_lossy();
    let end_of_options = if path.starts_with('-') { "-- " } else { "" };
    format!("analyze {end_of_options}{}", shlex::try_quote(&path).unwrap_or_default())
}
