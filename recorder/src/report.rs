//! What `rec` says, all of it on stderr.

use std::fmt::Arguments;
use std::io::Write;
use std::path::Path;

use bytesize::ByteSize;
use callgrove_format::record::Run;

use crate::drain::Tally;
use crate::perf::FULL_WINDOW;

/// Prints a line, in one write so that the ranks of a job do not mix theirs.
/// A closed stderr is no reason to fail.
pub fn say(message: Arguments) {
    let _ = std::io::stderr().write_all(format!("rec: {message}\n").as_bytes());
}

/// The two lines that end a recording.
pub fn finished(run: &Run, tallies: &[Tally], size: u64, trace: &Path) {
    let samples: u64 = tallies.iter().map(|tally| tally.samples).sum();
    let lost: u64 = tallies.iter().map(|tally| tally.lost).sum();
    let mut notes = String::new();
    if lost * 100 > samples {
        notes += "; to lose fewer, lower -F or raise `ulimit -l`";
    } else if run.stack_window < FULL_WINDOW {
        notes +=
            &format!("; locked memory allowed stack copies of only {}", ByteSize(run.stack_window.into()));
    }
    let noun = if samples == 1 { "sample" } else { "samples" };
    say(format_args!("{samples} {noun}, {lost} lost, {} in {}{notes}", ByteSize(size), trace.display()));
    say(format_args!("to see the call tree, run: {}", next_command(trace)));
}

/// The last line of a recording that failed while the command went on.
pub fn stopped_early(status: u8, trace: &Path) {
    say(format_args!(
        "the command ended with status {status}; for what was recorded, run: {}",
        next_command(trace)
    ));
}

fn next_command(trace: &Path) -> String {
    let path = trace.to_string_lossy();
    let end_of_options = if path.starts_with('-') { "-- " } else { "" };
    format!("analyze {end_of_options}{}", shlex::try_quote(&path).unwrap_or_default())
}
