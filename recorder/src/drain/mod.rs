//! Turns what the kernel and the agent report into the trace's records, and counts what is missing.

mod finals;
mod samples;
mod tally;
mod tasks;

use callgrove_format::batch::{BatchWriter, Head, Sample};
use callgrove_format::calls::{Call, CallWriter, Deed};
use callgrove_format::chunk::Kind;
use callgrove_format::kernel::{Body, KernelRecord};
use callgrove_format::record::{Event, GpuWork, Lost, Method, Pause, Record, Run, Task, TaskCount};
use finals::FinalCounts;
use rustc_hash::{FxHashMap, FxHashSet};
pub use tally::Tally;

use crate::deep::StackReader;
use crate::keep::{Job, Keeper};
use crate::perf::Channel;
use crate::source::{EventIndex, Reading};
use crate::track::Tracker;
use crate::waits::Waits;
use crate::writer::{ChunkSender, Outbox};

/// The next scheduler tick lifts a throttle, and ticks are at most this far apart. A longer wait
/// means that the thread was not running.
const LONGEST_THROTTLE: u64 = 10_000_000;

/// The parts that follow the program, of which a run has those that it needs.
pub struct Followers {
    pub tracker: Tracker,
    pub reader: Option<StackReader>,
    pub waits: Option<Waits>,
}

pub struct Drain<'a> {
    pub tracker: Tracker,
    reader: Option<StackReader>,
    waits: Option<Waits>,
    chunks: ChunkSender,
    keeper: &'a Keeper,
    events: &'a [Event],
    /// By event, whether its samples are only the stacks of calls.
    holds_stacks: Vec<bool>,
    /// The event that samples CPU time.
    cpu_time: Option<EventIndex>,
    tallies: Vec<Tally>,
    state: Outbox,
    samples: BatchWriter<Sample>,
    calls: CallWriter,
    finals: FinalCounts,
    kernel_addresses: FxHashSet<u64>,
    new_kernel_addresses: Vec<u64>,
    throttled_since: FxHashMap<u64, u64>,
    /// When records of tasks or mappings were lost, if they have not been made up for.
    blind_since: Option<u64>,
    has_lost_switches: bool,
    /// The threads that were found in `/proc`, and may yet have a record of their start.
    adopted: FxHashSet<Task>,
    /// Whether records come from processes that were running before the recording.
    pub meets_strangers: bool,
    paused: bool,
}

impl<'a> Drain<'a> {
    pub fn new(
        Followers { tracker, reader, waits }: Followers,
        chunks: ChunkSender,
        keeper: &'a Keeper,
        run: &'a Run,
        methods: &[Method],
    ) -> Self {
        let events = &run.events;
        Self {
            tracker,
            reader,
            waits,
            finals: FinalCounts::new(run.cpus as usize),
            state: Outbox::new(chunks.clone()),
            chunks,
            keeper,
            events,
            holds_stacks: methods.iter().map(|method| method.trigger.is_call()).collect(),
            cpu_time: events
                .iter()
                .position(|event| event.name == "cpu-time")
                .map(|index| index as EventIndex),
            tallies: vec![Tally::default(); events.len()],
            samples: BatchWriter::default(),
            calls: CallWriter::default(),
            kernel_addresses: FxHashSet::default(),
            new_kernel_addresses: Vec::new(),
            throttled_since: FxHashMap::default(),
            blind_since: None,
            has_lost_switches: false,
            adopted: FxHashSet::default(),
            meets_strangers: false,
            paused: false,
        }
    }

    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    pub fn note(&mut self, record: impl Into<Record>) {
        self.state.extend([record]);
    }

    /// Takes one record from a kernel's ring. `event` is the one that wrote it.
    pub fn take(
        &mut self,
        channel: Channel,
        event: Option<EventIndex>,
        KernelRecord { time, body, .. }: KernelRecord,
    ) {
        match (body, channel, event) {
            (Body::Sample(sample), Channel::Samples(cpu), Some(event)) => {
                self.sample(time, cpu, event, &sample)
            }
            (Body::Switch { task, to }, Channel::Switches(cpu), _) => {
                self.with_waits(|waits, _| waits.switch(task, time, cpu, to))
            }
            (Body::Mapping(raw), ..) => self.mapping(time, &raw),
            (Body::Name { task, name, exec }, ..) => self.name(time, task, name, exec),
            (Body::Fork { task, parent }, ..) => self.fork(time, task, parent),
            (Body::Exit { task }, ..) => self.exit(time, task),
            (Body::Read { task, count }, _, Some(event)) => {
                self.state.extend(self.finals.add(TaskCount { time, task, event, count }))
            }
            (Body::Lost { count }, Channel::Samples(_) | Channel::Switches(_), Some(event)) => {
                self.has_lost_switches |= matches!(channel, Channel::Switches(_));
                self.lost_samples(time, event, count);
            }
            (Body::Lost { count }, Channel::Tasks(_), _) => self.lost_state(time, count),
            (Body::Throttle { stream, on: true }, ..) => _ = self.throttled_since.insert(stream, time),
            (Body::Throttle { stream, on: false }, _, Some(event)) => {
                let since = self.throttled_since.remove(&stream).unwrap_or(time);
                self.tallies[usize::from(event)].throttled +=
                    time.saturating_sub(since).min(LONGEST_THROTTLE);
            }
            _ => {}
        }
    }

    /// Stores one of the program's calls. In a pause, only those matter that end or begin something.
    #[inline]
    pub fn call(&mut self, event: EventIndex, call: &Call) {
        let is_cost = call.deed.has_stack() && !matches!(call.deed, Deed::Create | Deed::Issue);
        if !(is_cost && self.paused) {
            self.tallies[usize::from(event)].samples += u64::from(is_cost);
            if self.calls.push(call) {
                self.flush();
            }
        }
    }

    pub fn gpu_work(&mut self, event: EventIndex, work: GpuWork) {
        self.tallies[usize::from(event)].samples += 1;
        self.note(work);
    }

    pub fn lost_samples(&mut self, time: u64, event: EventIndex, count: u64) {
        self.state.extend(self.tallies[usize::from(event)].lost_in_ring(time, event, count));
    }

    /// Notes that records of tasks or mappings were dropped, or with a count of zero that some may have been.
    pub fn lost_state(&mut self, time: u64, count: u64) {
        self.blind_since.get_or_insert(time);
        self.state.extend((count > 0).then_some(Lost { time, event: None, count }));
    }

    /// Does what need not wait for a flush, after the rings have been emptied up to `now`.
    pub fn end_round(&mut self, now: u64) {
        if let Some(time) = self.blind_since.take() {
            self.tracker.pids().into_iter().for_each(|pid| self.rescan(time, pid));
        }
        if std::mem::take(&mut self.has_lost_switches) {
            self.with_waits(|waits, _| waits.start_afresh(now));
        }
        self.tracker.binaries.wanted.drain(..).for_each(|wanted| self.keeper.add(Job::Binary(wanted)));
    }

    /// Reads the stacks that are due, and returns the time of the next read of a deep one, if there is to be one.
    pub fn read_stacks(&mut self, now: u64) -> Option<u64> {
        if !self.paused {
            self.with_waits(|waits, tracker| waits.look(tracker));
        }
        let refusals = self.reader.as_mut()?.read_due(now, &mut self.tracker, &self.chunks);
        self.state.extend(refusals);
        self.reader.as_ref()?.next_read()
    }

    /// Does `work` if waits are followed, and stores what comes of it.
    #[inline]
    fn with_waits(&mut self, work: impl FnOnce(&mut Waits, &Tracker)) {
        let Some(waits) = &mut self.waits else { return };
        work(waits, &self.tracker);
        let (event, (stacks, records)) = (waits.watch.event, waits.take());
        stacks.iter().for_each(|caught| self.blocked_sample(event, caught));
        self.state.extend(records);
    }

    /// Reports the waits up to `time`, those that go on too. With `all`, nothing is left for later.
    pub fn settle_waits(&mut self, time: u64, all: bool) {
        self.with_waits(|waits, _| waits.settle(time, all));
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Every record up to `time` must have been taken.
    pub fn set_paused(&mut self, time: u64, paused: bool) {
        self.paused = paused;
        self.with_waits(|waits, _| waits.set_paused(time, paused));
        self.note(Pause { time, paused });
    }

    /// Notes the exact state of an event at `time`.
    pub fn reading(&mut self, time: u64, reading: Reading) {
        self.finals.expire(time);
        self.state.extend(self.tallies[usize::from(reading.event)].read(time, reading));
    }

    /// Sends all that has been collected to the writer. Samples need their mappings first, and calls their stacks.
    pub fn flush(&mut self) {
        self.state.send();
        self.chunks.send(Sample::CHUNK, self.samples.take());
        self.chunks.send(Kind::CALLS, self.calls.take());
        self.reader.iter_mut().for_each(|reader| reader.flush(&self.chunks));
        if !self.new_kernel_addresses.is_empty() {
            self.keeper.add(Job::KernelAddresses(std::mem::take(&mut self.new_kernel_addresses)));
        }
    }
}
