//! The loop that drains the rings while the program runs.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use callgrove_format::chunk::TraceWriter;
use callgrove_format::record::{End, Record, Run};
use perf_event::Counter;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::cache::Cache;
use crate::cli::Options;
use crate::deep::StackReader;
use crate::drain::{Drain, Followers, Tally};
use crate::keep::Keeper;
use crate::machine::Machine;
use crate::report::say;
use crate::source::{Instruments, Registry};
use crate::sys::launch::{Child, Ended};
use crate::sys::signals::Signals;
use crate::target::Target;
use crate::track::{Binaries, Tracker};
use crate::waits::Waits;
use crate::writer::{Outbox, Writer};

/// At most this many nanoseconds of a recording are lost if `rec` is killed.
const FLUSH_INTERVAL: u64 = 480_000_000;
/// The longest sleep while records are arriving: a new binary must be opened while it still exists.
const BUSY_NAP: u64 = 25_000_000;
const IDLE_NAP: u64 = 120_000_000;
/// With very many events, the totals are read so seldom that it takes at most this part of the time.
const READING_DIVISOR: u64 = 50;

const RING_READY: u64 = 0;
const SIGNAL_READY: u64 = 1;
const TIMER_READY: u64 = 2;

pub struct Session<'a> {
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub target: &'a Target,
    pub sources: Registry,
    pub instruments: Instruments,
    pub run: &'a Run,
    pub signals: &'a Signals,
}

pub struct Outcome {
    /// What became of each event's samples.
    pub tallies: Vec<Tally>,
    /// The trace's size.
    pub size: u64,
    /// The thread that launched the command is among them, and the command may have asked to die with its parent.
    pub instruments: Option<crate::perf::Perf>,
}

/// When things are due.
struct Agenda {
    flush: u64,
    reading: u64,
    /// The next look at whether the processes that were attached to have ended.
    roll_call: u64,
    resume: u64,
    end: u64,
}

impl Session<'_> {
    pub fn run(
        mut self,
        child: Option<&mut Child>,
        trace: TraceWriter<File>,
        preamble: Vec<Record>,
        cache: Cache,
    ) -> Result<Outcome> {
        let (clock, writer) = (self.machine.clock, Writer::start(trace).context("cannot start a thread")?);
        let keeper = Keeper::start(cache, clock, writer.sender()).context("cannot start a thread")?;
        let followers = Followers {
            tracker: Tracker::new(Binaries::new(self.machine)),
            reader: (!self.options.no_stack_reads).then(|| StackReader::new(clock)),
            waits: self.sources.needs.waits.map(|watch| Waits::new(watch, clock)),
        };
        let mut drain = Drain::new(followers, writer.sender(), &keeper, self.run, &self.sources.methods);
        drain.tracker.stores_data = self.sources.needs.addresses;
        preamble.into_iter().for_each(|record| drain.note(record));
        let end = self.follow(child, &mut drain, &writer);
        drain.flush();
        let tallies = drain.tallies().to_vec();
        drop(drain);

        let remarks = self.instruments.agent.take().map_or(Vec::new(), |agent| agent.remarks());
        remarks.into_iter().chain(keeper.finish()).for_each(|remark| say(format_args!("{remark}")));
        if let Ok(Some(end)) = &end {
            let mut outbox = Outbox::new(writer.sender());
            outbox.extend([end.clone()]);
            outbox.send();
        }
        let size = writer
            .finish()
            .map_err(|error| anyhow!("{error}; make room, or choose another place with -o"))?;
        end?.context("the writer stopped")?;
        Ok(Outcome { tallies, size, instruments: self.instruments.perf })
    }

    /// Drains the rings until the recording ends, or the writer fails. Processes that a command leaves
    /// behind are not waited for.
    fn follow(
        &mut self,
        mut child: Option<&mut Child>,
        drain: &mut Drain,
        writer: &Writer,
    ) -> Result<Option<End>> {
        let (poller, timer) = self.poller()?;
        crate::sys::ask_to_go_first();
        self.instruments.perf.iter().for_each(|perf| perf.ask_to_go_first());
        let mut agenda = self.begin(drain)?;
        let mut ready = Vec::with_capacity(4 * self.machine.cpus.len() + 2);
        let (mut wake, mut was_paused) = (self.run.start + BUSY_NAP, drain.is_paused());
        while !writer.has_failed() {
            ready.clear();
            let nap = wake.min(agenda.resume).min(agenda.end).saturating_sub(self.machine.clock.now());
            match epoll::wait(
                &poller,
                rustix::buffer::spare_capacity(&mut ready),
                Some(&Duration::from_nanos(nap).try_into()?),
            ) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let is_ready = |key| ready.iter().any(|event| event.data.u64() == key);
            if let Some(timer) = timer.as_ref().filter(|_| is_ready(TIMER_READY)) {
                let _ = rustix::io::read(timer, &mut [0; 8]);
            }
            let (ended, interrupted) = match &mut child {
                _ if !is_ready(SIGNAL_READY) => (None, false),
                Some(child) => (child.attend()?, false),
                None => (None, self.signals.ask_to_end()),
            };
            let now = self.machine.clock.now();
            let roll_call = now >= agenda.roll_call;
            if ended.is_some() || interrupted || now >= agenda.end || (roll_call && self.target.has_ended()) {
                return self.end(drain, &mut agenda, ended, was_paused).map(Some);
            }
            agenda.roll_call = if roll_call { now + BUSY_NAP } else { agenda.roll_call };
            if let Some(paused) =
                self.signals.take_pause_request().or((now >= agenda.resume).then_some(false))
            {
                (agenda.resume, was_paused) = (u64::MAX, was_paused || paused);
                self.set_paused(drain, paused)?;
            }
            let now = self.machine.clock.now();
            let nap = if self.round(now, drain) > 0 { BUSY_NAP } else { IDLE_NAP };
            wake = drain.read_stacks(now).unwrap_or(u64::MAX).min(now + nap);
            if now >= agenda.flush {
                self.checkpoint(drain, &mut agenda, false)?;
            }
        }
        Ok(None)
    }

    /// What the loop sleeps on, and the timer that wakes it to look for blocked threads.
    fn poller(&self) -> Result<(OwnedFd, Option<OwnedFd>)> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, self.signals, EventData::new_u64(SIGNAL_READY), EventFlags::IN)?;
        self.instruments
            .perf
            .iter()
            .try_for_each(|perf| perf.rings.watch(&poller, EventData::new_u64(RING_READY)))?;
        let Some(watch) = self.sources.needs.waits else { return Ok((poller, None)) };
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        let period = Duration::from_nanos(watch.period).try_into()?;
        timerfd_settime(
            &timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: period, it_value: period },
        )?;
        epoll::add(&poller, &timer, EventData::new_u64(TIMER_READY), EventFlags::IN)?;
        Ok((poller, Some(timer)))
    }

    /// Starts what a command's `exec` would, for processes that are running already.
    fn begin(&mut self, drain: &mut Drain) -> Result<Agenda> {
        let (clock, paused) = (self.machine.clock, self.options.starts_paused());
        if paused {
            drain.set_paused(self.run.start, true);
        }
        if *self.target != Target::Command {
            self.instruments.perf.iter().try_for_each(|perf| perf.apply(None, Counter::enable))?;
            if !paused {
                self.sources.start(&mut self.instruments)?;
            }
        }
        let began = clock.now();
        match self.target {
            Target::Command => {}
            Target::Processes(pids) => pids.iter().for_each(|&pid| drain.adopt(self.run.start, pid, began)),
            Target::Machine => drain.meets_strangers = true,
        }
        let after =
            |time: u64, wait: Duration| time.saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX));
        let resume = self.options.delay.map(|delay| after(began, delay));
        let end = self.options.duration.map_or(u64::MAX, |duration| after(resume.unwrap_or(began), duration));
        let flush = self.run.start + FLUSH_INTERVAL;
        Ok(Agenda { flush, reading: 0, roll_call: 0, resume: resume.unwrap_or(u64::MAX), end })
    }

    fn set_paused(&mut self, drain: &mut Drain, paused: bool) -> Result<()> {
        if drain.is_paused() != paused {
            let change = if paused { Registry::stop } else { Registry::start };
            change(&mut self.sources, &mut self.instruments)?;
            let now = self.machine.clock.now();
            self.round(now, drain);
            drain.set_paused(now, paused);
        }
        Ok(())
    }

    fn end(
        &mut self,
        drain: &mut Drain,
        agenda: &mut Agenda,
        ended: Option<Ended>,
        was_paused: bool,
    ) -> Result<End> {
        self.sources.stop(&mut self.instruments)?;
        self.instruments.perf.iter().try_for_each(|perf| perf.apply(None, Counter::disable))?;
        let time = self.checkpoint(drain, agenda, true)?;
        let ended = ended.filter(|_| *self.target == Target::Command);
        let charged_cpu_time = ended.filter(|_| !was_paused).map(|ended| ended.cpu_time);
        Ok(End { time, status: ended.map(|ended| ended.status), charged_cpu_time })
    }

    fn round(&mut self, until: u64, drain: &mut Drain) -> usize {
        let taken = self.instruments.drain(until, drain);
        drain.end_round(until);
        taken
    }

    /// Flushes, then notes the exact totals. They follow their samples, so even a cut trace adds up.
    fn checkpoint(&mut self, drain: &mut Drain, agenda: &mut Agenda, is_last: bool) -> Result<u64> {
        let (clock, casualties) =
            (self.machine.clock, self.instruments.agent.as_ref().map(|agent| agent.casualties()));
        let now = clock.now();
        self.round(now, drain);
        if let Some((agent, casualties)) = self.instruments.agent.as_mut().zip(casualties) {
            agent.tidy(now, casualties, drain);
        }
        drain.settle_waits(now, is_last);
        agenda.flush = now + FLUSH_INTERVAL;
        let mut readings = Vec::new();
        if is_last || now >= agenda.reading {
            let began = clock.now();
            readings = self.sources.read(&mut self.instruments)?;
            agenda.reading = began + (clock.now() - began) * READING_DIVISOR;
        }
        drain.flush();
        readings.into_iter().for_each(|reading| drain.reading(now, reading));
        Ok(now)
    }
}
