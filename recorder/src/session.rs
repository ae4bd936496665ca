//! One recording, from opening the events to the command's end.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use callgrove_format::arch::Arch;
use callgrove_format::chunk::{Kind, TraceWriter};
use callgrove_format::record::{End, Record, Run};
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::cli::{OWN_FAILURE, Options};
use crate::deep::StackReader;
use crate::drain::{Drain, Tally};
use crate::keep::{Cache, Keeper};
use crate::machine::Machine;
use crate::output::Output;
use crate::perf::Rings;
use crate::report::{self, say};
use crate::source::Registry;
use crate::sys::launch::{Child, Ended, Inheritance};
use crate::sys::signals::Signals;
use crate::sys::user::Invoker;
use crate::track::{Binaries, Tracker};
use crate::writer::{Outbox, Writer};

/// At most this many nanoseconds of a recording are lost if `rec` is killed.
const FLUSH_INTERVAL: u64 = 480_000_000;
/// The longest sleep while records are arriving: a new binary must be opened while it still exists.
const BUSY_NAP: Duration = Duration::from_millis(25);
const IDLE_NAP: Duration = Duration::from_millis(120);

const RING_READY: u64 = 0;
const SIGNAL_READY: u64 = 1;

/// Records the command, and returns the status to exit with. An error means that it never started.
pub fn record(options: &Options, inheritance: &Inheritance) -> Result<u8> {
    let machine = Machine::probe()?;
    let mut sources = Registry::new(&machine, &options.events, options.frequency)?;
    let cache = Cache::new(Invoker::find(), options.store_size.as_u64());
    let cannot_write = || format!("cannot write a trace to {}", options.output.display());
    let with_next_step = |error| anyhow!("{}: {error}; choose another place with -o", cannot_write());
    let (output, file) = Output::create(&options.output, cache.owner.as_ref()).map_err(with_next_step)?;
    // Opening a pipe waits for its reader, so until here a signal ends `rec` as it would any program.
    let signals = Signals::take_over().context("cannot set up signal handling")?;
    let period = sources.events().iter().map(|event| event.period).min().context("no event was chosen")?;
    let mut rings = Rings::map(&machine, period)?;
    sources.init(&mut rings)?;
    let run = describe(options, &machine, &sources, &rings, &cache);
    let trace = begin_trace(file, &run).map_err(with_next_step)?;

    let mut child = inheritance.launch(&options.command, &signals)?;
    let (path, misplaced) = output.place();
    let session = Session {
        machine,
        sources,
        rings,
        run: &run,
        signals: &signals,
        read_stacks: !options.no_stack_reads,
    };
    // Whatever goes wrong from here on, the events are closed and the command runs to its end.
    let recorded = catch_unwind(AssertUnwindSafe(|| session.run(&mut child, trace, cache)))
        .unwrap_or_else(|_| Err(anyhow!("rec has a bug; please report the message above")));
    if let Some(error) = misplaced {
        say(format_args!("{}: {error}; this one is {}", cannot_write(), path.display()));
    }
    match recorded {
        Ok((ended, tallies, size)) => {
            report::finished(&run, &tallies, size, &path);
            Ok(ended.status)
        }
        Err(error) => {
            say(format_args!("recording to {} stopped early: {error:#}", path.display()));
            report::stopped_early(child.wait()?.status, &path);
            Ok(OWN_FAILURE)
        }
    }
}

fn describe(options: &Options, machine: &Machine, sources: &Registry, rings: &Rings, cache: &Cache) -> Run {
    let (start, system) = (machine.clock.now(), rustix::system::uname());
    Run {
        arch: Arch::HOST,
        start,
        start_real: machine.clock.real(start) as u64,
        command: options.command.iter().map(|word| word.as_bytes().to_vec()).collect(),
        host: system.nodename().to_bytes().to_vec(),
        kernel: system.release().to_bytes().to_vec(),
        cpus: machine.cpus.len() as u32,
        recorder: env!("CARGO_PKG_VERSION").to_owned(),
        events: sources.events().to_vec(),
        stack_window: rings.plan().window,
        ring_size: rings.plan().samples as u64,
        cache: cache.folder.as_ref().map_or(Vec::new(), |folder| folder.as_os_str().as_bytes().to_vec()),
    }
}

fn begin_trace(file: File, run: &Run) -> std::io::Result<TraceWriter<File>> {
    let (mut trace, mut payload) = (TraceWriter::new(file)?, Vec::new());
    Record::from(run.clone()).encode(&mut payload);
    trace.write(Kind::STATE, &payload)?;
    Ok(trace)
}

struct Session<'a> {
    machine: Machine,
    sources: Registry,
    rings: Rings,
    run: &'a Run,
    signals: &'a Signals,
    read_stacks: bool,
}

impl Session<'_> {
    /// Returns how the command ended, what became of each event's samples, and the trace's size.
    fn run(
        mut self,
        child: &mut Child,
        trace: TraceWriter<File>,
        cache: Cache,
    ) -> Result<(Ended, Vec<Tally>, u64)> {
        let writer = Writer::start(trace).context("cannot start a thread")?;
        let keeper =
            Keeper::start(cache, self.machine.clock, writer.sender()).context("cannot start a thread")?;
        let tracker = Tracker::new(Binaries::new(&self.machine));
        let reader = self.read_stacks.then(|| StackReader::new(self.machine.clock));
        let mut drain = Drain::new(tracker, reader, writer.sender(), &keeper, self.run);
        drain.note(self.run.clone());
        let ended = self.follow(child, &mut drain, &writer);
        drain.flush();
        let tallies = drain.tallies().to_vec();
        drop((drain, self));

        keeper.finish().inspect(|warning| say(format_args!("{warning}")));
        if let Ok(Some((time, Ended { status, cpu_time }))) = ended {
            let mut outbox = Outbox::new(writer.sender());
            outbox.extend([End { time, status: Some(status), charged_cpu_time: Some(cpu_time) }]);
            outbox.send();
        }
        let size = writer
            .finish()
            .map_err(|error| anyhow!("{error}; make room, or choose another place with -o"))?;
        Ok((ended?.context("the writer stopped")?.1, tallies, size))
    }

    /// Drains the rings until the command ends, and says when and how; or until the writer fails.
    /// Processes that the command leaves behind are not waited for.
    fn follow(
        &mut self,
        child: &mut Child,
        drain: &mut Drain,
        writer: &Writer,
    ) -> Result<Option<(u64, Ended)>> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, self.signals, EventData::new_u64(SIGNAL_READY), EventFlags::IN)?;
        self.rings.watch(&poller, EventData::new_u64(RING_READY))?;
        crate::sys::ask_for_short_turns();
        let mut ready = Vec::with_capacity(3 * self.machine.cpus.len() + 1);
        let (mut nap, mut flushed) = (BUSY_NAP, self.run.start);
        while !writer.has_failed() {
            ready.clear();
            match epoll::wait(&poller, rustix::buffer::spare_capacity(&mut ready), Some(&nap.try_into()?)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            if ready.iter().any(|event| event.data.u64() == SIGNAL_READY)
                && let Some(ended) = child.attend()?
            {
                self.sources.stop()?;
                return Ok(Some((self.checkpoint(drain)?, ended)));
            }
            let now = self.machine.clock.now();
            let taken = self.round(now, drain);
            let until_read = drain.read_stacks(now).map(|due| Duration::from_nanos(due.saturating_sub(now)));
            nap = until_read.unwrap_or(Duration::MAX).min(if taken > 0 { BUSY_NAP } else { IDLE_NAP });
            if now - flushed >= FLUSH_INTERVAL {
                flushed = self.checkpoint(drain)?;
            }
        }
        Ok(None)
    }

    fn round(&mut self, until: u64, drain: &mut Drain) -> usize {
        let taken = self.rings.drain(until, |channel, event, record| drain.take(channel, event, record));
        drain.end_round();
        taken
    }

    /// Flushes, then notes the exact totals. They follow their samples, so even a cut trace adds up.
    fn checkpoint(&mut self, drain: &mut Drain) -> Result<u64> {
        let readings = self.sources.read()?;
        let now = self.machine.clock.now();
        self.round(now, drain);
        drain.flush();
        readings.into_iter().for_each(|reading| drain.reading(now, reading));
        Ok(now)
    }
}
