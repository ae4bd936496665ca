//! The command line of `rec`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{CommandFactory, Parser, ValueHint};

use crate::machine::Machine;
use crate::modes::{self, Modes};
use crate::report::say;
use crate::session;
use crate::source::{EventSpec, Registry, Sampler};
use crate::sys::launch::{Inheritance, NotStarted};
use crate::target::Target;

/// The exit status for a failure of `rec` itself.
pub const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  rec -- ./app --size 100        record to out.trace, then run `analyze`
  rec -F 10000 -o fast.trace -- ./app
  rec -e wall-time -- ./app      where it waits, too
  rec -e heap@1 -- ./app         every allocation, and what leaks
  rec -e gpu -- ./app            CUDA kernels, and what keeps the GPU idle
  rec -p 1234 -d 10s             attach to a running process
  mpirun -n 8 rec -- ./app       a trace for each rank
  rec --stat -- ./app            count events instead of sampling them
  rec --list                     the events of this machine

rec exits with the command's status: 128+N if signal N ended it, 126 if it cannot be executed,
127 if it is not found. 125 is a failure of rec itself.";

/// Callgrove: record where a command, its threads and its children spend their time, for `analyze`
#[derive(Debug, Parser)]
#[command(name = "rec", version, after_help = EXAMPLES, override_usage = "rec [OPTIONS] -- COMMAND [ARG]...")]
pub struct Options {
    /// The trace to write, with %r for the rank, %p the pid and %h the host; an existing file becomes FILE.old
    /// [default: out.trace, or out.%r.trace under mpirun or srun]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Attach to running processes
    #[arg(short, long = "pid", value_name = "PID[,PID]", value_hint = ValueHint::Other, value_delimiter = ',')]
    pub pids: Vec<u32>,

    /// Record the whole machine, which needs privilege
    #[arg(short, long, conflicts_with = "pids")]
    pub all: bool,

    /// End the recording after this long, such as 10s or 500ms
    #[arg(short, long, value_name = "TIME", value_hint = ValueHint::Other, value_parser = parse_duration)]
    pub duration: Option<Duration>,

    /// Begin to record only after this long
    #[arg(short = 'D', long, value_name = "TIME", value_hint = ValueHint::Other, value_parser = parse_duration)]
    pub delay: Option<Duration>,

    /// Begin paused; `kill -RTMIN+1` makes rec resume, and `kill -RTMIN` pause
    #[arg(long, conflicts_with = "delay")]
    pub paused: bool,

    /// What samples time
    #[arg(long, value_enum, env = "CALLGROVE_SAMPLER", default_value = "auto")]
    pub sampler: Sampler,

    /// Samples per second of CPU time [default: 1000]
    #[arg(short = 'F', long, value_name = "HZ", value_hint = ValueHint::Other, value_parser = clap::value_parser!(u32).range(1..))]
    pub frequency: Option<u32>,

    /// What to sample: only user (:u) or kernel (:k) code, every PERIOD occurrences or nanoseconds; see --list
    #[arg(short, long = "event", value_name = "EVENT[:u|:k][@PERIOD]", value_hint = ValueHint::Other, default_value = "cpu-time")]
    #[arg(default_value_if("stat", "true", None))]
    pub events: Vec<EventSpec>,

    /// The most that cached copies of recorded binaries may take; 0 keeps none
    #[arg(long, value_name = "SIZE", value_hint = ValueHint::Other, env = "CALLGROVE_STORE_SIZE", default_value = "4GiB")]
    pub store_size: ByteSize,

    /// Never read the stacks of running threads; those deeper than the kernel's copy stay partial
    #[arg(long)]
    pub no_stack_reads: bool,

    #[command(flatten)]
    pub modes: Modes,

    /// The command and its arguments
    #[arg(required_unless_present_any = ["pids", "all", "list", "system"], trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl Options {
    /// Whose events are wanted. Beside `-p` or `-a`, a command only says for how long.
    pub fn target(&self) -> anyhow::Result<Target> {
        match self.pids[..] {
            _ if self.all => Ok(Target::Machine),
            [] => Ok(Target::Command),
            _ => Target::processes(&self.pids),
        }
    }

    pub fn starts_paused(&self) -> bool {
        self.paused || self.delay.is_some()
    }
}

/// A bare number is in seconds.
fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| humantime::parse_duration(text), Ok)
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
    let mut text = Vec::new();
    let outcome = if let Some(shell) = options.modes.completions {
        clap_complete::generate(shell, &mut Options::command(), "rec", &mut text);
        modes::print(text)
    } else if options.modes.man {
        clap_mangen::Man::new(Options::command())
            .render(&mut text)
            .map_err(Into::into)
            .and_then(|()| modes::print(text))
    } else if let Some(pattern) = &options.modes.list {
        Machine::probe().and_then(|machine| {
            crate::list::show(Registry::offers(&machine), pattern.as_deref(), options.modes.json)
        })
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
