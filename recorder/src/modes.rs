//! What `rec` can do instead of recording.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

/// The options that choose one of them.
#[derive(Debug, Args)]
#[command(group(ArgGroup::new("mode").args(["stat", "list", "system"])))]
#[command(group(ArgGroup::new("question").args(["list", "system"]).conflicts_with_all(["command", "output", "events", "pids", "all"])))]
pub struct Modes {
    /// Count the events exactly, and report on stderr or to -o FILE; no trace is written
    #[arg(long, conflicts_with_all = ["frequency", "no_stack_reads", "sampler"])]
    pub stat: bool,

    /// List the events, or those whose names contain PATTERN, and why any is unavailable
    #[arg(long, value_name = "PATTERN")]
    pub list: Option<Option<String>>,

    /// Describe the CPU, caches, memory and clocks, and what this user may record
    #[arg(long)]
    pub system: bool,

    /// Write --stat, --list or --system as JSON
    #[arg(long, requires = "mode")]
    pub json: bool,

    /// Write the script that completes these options in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<clap_complete::Shell>,

    /// Write the manual page
    #[arg(long, exclusive = true)]
    pub man: bool,
}

/// Writes an answer to stdout, and gives the status to exit with. A reader may leave early.
pub fn print(answer: impl AsRef<[u8]>) -> Result<u8> {
    crate::sys::ignore_closed_pipes();
    let mut out = io::stdout();
    match out.write_all(answer.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        written => written.map(|()| 0).context("cannot write to stdout"),
    }
}
