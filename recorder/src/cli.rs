//! The command line of `rec`.

use std::ffi::OsString;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Parser;

use crate::events::{Catalog, Offer};
use crate::machine::Machine;
use crate::modes::Modes;
use crate::report::say;
use crate::session;
use crate::source::{Domain, EventSpec};
use crate::sys::launch::{Inheritance, NotStarted};

/// The exit status for a failure of `rec` itself.
pub const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  rec -- ./app --size 100        record to out.trace, then run `analyze`
  rec -F 10000 -o fast.trace -- ./app
  rec --stat -- ./app            count events instead of sampling them
  rec --list                     the events of this machine

rec exits with the command's status: 128+N if signal N ended it, 126 if it cannot be executed,
127 if it is not found. 125 is a failure of rec itself.";

/// Record where a command, its threads and its children spend their time
#[derive(Debug, Parser)]
#[command(name = "rec", version, after_help = EXAMPLES, override_usage = "rec [OPTIONS] -- COMMAND [ARG]...")]
pub struct Options {
    /// The trace to write; an existing file becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "out.trace")]
    #[arg(default_value_if("stat", "true", crate::stat::STDERR))]
    pub output: PathBuf,

    /// Samples per second of CPU time [default: 1000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    pub frequency: Option<u32>,

    /// What to sample: only user (:u) or kernel (:k) code, every PERIOD nanoseconds
    #[arg(short, long = "event", value_name = "EVENT[:u|:k][@PERIOD]", default_value = "cpu-time")]
    #[arg(default_value_if("stat", "true", None))]
    pub events: Vec<EventSpec>,

    /// The most that cached copies of recorded binaries may take; 0 keeps none
    #[arg(long, value_name = "SIZE", env = "CALLGROVE_STORE_SIZE", default_value = "4GiB")]
    pub store_size: ByteSize,

    /// Never read the stacks of running threads; those deeper than the kernel's copy stay partial
    #[arg(long)]
    pub no_stack_reads: bool,

    #[command(flatten)]
    pub modes: Modes,

    /// The command and its arguments
    #[arg(required_unless_present_any = ["list", "system"], trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// Runs `rec` with the process's arguments, and returns its exit status.
pub fn main() -> u8 {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { OWN_FAILURE } else { 0 };
        }
    };
    let outcome = if let Some(pattern) = &options.modes.list {
        offers().and_then(|offers| crate::list::show(offers, pattern.as_deref(), options.modes.json))
    } else if options.modes.system {
        crate::system::show(options.modes.json)
    } else if options.modes.stat {
        crate::stat::run(&options, &Inheritance::take_over())
    } else {
        session::record(&options, &Inheritance::take_over())
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        error.downcast_ref().map_or(OWN_FAILURE, NotStarted::status)
    })
}

/// Everything that `-e` takes.
fn offers() -> anyhow::Result<Vec<Offer>> {
    let machine = Machine::probe()?;
    let reason = crate::perf::check_access(&machine, Domain::User).err().map(|error| error.to_string());
    let own = Offer { name: "cpu-time".into(), source: "time", description: "time on a CPU".into(), reason };
    Ok([vec![own], Catalog::new().offers(&machine)].concat())
}
