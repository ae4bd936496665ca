//! Turns the kernel's records into the trace's: trims, scrubs and encodes samples, and counts what is missing.

use callgrove_format::Malformed;
use callgrove_format::address::Address;
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{BatchWriter, Head, Sample, UserState};
use callgrove_format::kernel::{Abi, Body, KernelRecord, RawSample};
use callgrove_format::record::{Event, Exit, Fork, Lost, Name, Record, Run, TaskCount, Throttled, Total};
use callgrove_format::stack::Snapshot;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::deep::StackReader;
use crate::finals::FinalCounts;
use crate::keep::{JitFile, Job, Keeper};
use crate::perf::Channel;
use crate::source::{EventIndex, Reading};
use crate::track::{StackCopy, Tracker, open_jitdump};
use crate::writer::{ChunkSender, Outbox};

/// The next scheduler tick lifts a throttle, and ticks are at most this far apart. A longer wait
/// means that the thread was not running.
const LONGEST_THROTTLE: u64 = 10_000_000;

/// What became of one event's samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub lost: u64,
    /// The losses that the rings have reported; a reading may know of them sooner.
    lost_in_rings: u64,
    /// Nanoseconds throttled since the last flush.
    throttled: u64,
    /// The last reading, and whether it has yet to be written.
    last_total: Option<(Total, bool)>,
}

pub struct Drain<'a> {
    tracker: Tracker,
    chunks: ChunkSender,
    keeper: &'a Keeper,
    events: &'a [Event],
    tallies: Vec<Tally>,
    state: Outbox,
    samples: BatchWriter<Sample>,
    finals: FinalCounts,
    reader: Option<StackReader>,
    kernel_addresses: FxHashSet<u64>,
    new_kernel_addresses: Vec<u64>,
    throttled_since: FxHashMap<u64, u64>,
    /// When records of tasks or mappings were lost, if they have not been made up for.
    blind_since: Option<u64>,
}

impl<'a> Drain<'a> {
    pub fn new(
        tracker: Tracker,
        reader: Option<StackReader>,
        chunks: ChunkSender,
        keeper: &'a Keeper,
        run: &'a Run,
    ) -> Self {
        let events = &run.events;
        Self {
            tracker,
            reader,
            finals: FinalCounts::new(run.cpus as usize),
            state: Outbox::new(chunks.clone()),
            chunks,
            keeper,
            events,
            tallies: vec![Tally::default(); events.len()],
            samples: BatchWriter::default(),
            kernel_addresses: FxHashSet::default(),
            new_kernel_addresses: Vec::new(),
            throttled_since: FxHashMap::default(),
            blind_since: None,
        }
    }

    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    pub fn note(&mut self, record: impl Into<Record>) {
        self.state.extend([record]);
    }

    /// Takes one record from a ring. `event` is the one that wrote it.
    pub fn take(
        &mut self,
        channel: Channel,
        event: Option<EventIndex>,
        record: Result<KernelRecord, Malformed>,
    ) {
        // What an unreadable record stood for still shows in the totals.
        let Ok(KernelRecord { time, body, .. }) = record else { return };
        match (body, channel, event) {
            (Body::Sample(sample), Channel::Samples(cpu), Some(event)) => {
                self.sample(time, cpu, event, &sample)
            }
            (Body::Mapping(raw), ..) => {
                if let Some(file) = open_jitdump(&raw) {
                    self.keeper.follow(raw.task.pid, JitFile::jitdump(file, time));
                } else if let Some(mapping) = self.tracker.map(time, &raw) {
                    self.note(mapping);
                }
            }
            (Body::Name { task, name, exec }, ..) => {
                if exec {
                    self.process_ended(task.pid);
                    self.tracker.exec(time, task);
                }
                self.note(Name { time, task, name: name.to_vec(), exec });
            }
            (Body::Fork { task, parent }, ..) => {
                self.tracker.fork(time, task, parent);
                self.note(Fork { time, task, parent });
            }
            (Body::Exit { task }, ..) => {
                self.tracker.exit(task);
                if !self.tracker.knows(task.pid) {
                    self.process_ended(task.pid);
                }
                self.note(Exit { time, task });
            }
            (Body::Read { task, count }, _, Some(event)) => {
                self.state.extend(self.finals.add(TaskCount { time, task, event, count }))
            }
            (Body::Lost { count }, Channel::Samples(_), Some(event)) => {
                let tally = &mut self.tallies[usize::from(event)];
                tally.lost_in_rings += count;
                let so_far = tally.lost_in_rings;
                self.lost(time, event, so_far);
            }
            (Body::Lost { count }, Channel::Tasks, _) => {
                self.blind_since.get_or_insert(time);
                self.state.extend((count > 0).then_some(Lost { time, event: None, count }));
            }
            (Body::Throttle { stream, on: true }, ..) => _ = self.throttled_since.insert(stream, time),
            (Body::Throttle { stream, on: false }, _, Some(event)) => {
                let since = self.throttled_since.remove(&stream).unwrap_or(time);
                self.tallies[usize::from(event)].throttled +=
                    time.saturating_sub(since).min(LONGEST_THROTTLE);
            }
            _ => {}
        }
    }

    /// Does what need not wait for a flush, after the rings have been emptied.
    pub fn end_round(&mut self) {
        if let Some(time) = self.blind_since.take() {
            self.tracker.pids().into_iter().for_each(|pid| self.rescan(time, pid));
        }
        self.tracker.binaries.wanted.drain(..).for_each(|wanted| self.keeper.add(Job::Binary(wanted)));
    }

    /// Reads the stacks that are due, and returns the time of the next read, if there is to be one.
    pub fn read_stacks(&mut self, now: u64) -> Option<u64> {
        let refusals = self.reader.as_mut()?.read_due(now, &mut self.tracker, &self.chunks);
        self.state.extend(refusals);
        self.reader.as_ref()?.next_read()
    }

    /// Notes the exact state of an event at `time`.
    pub fn reading(&mut self, time: u64, Reading { event, count, lost }: Reading) {
        self.finals.expire(time);
        self.lost(time, event, lost.unwrap_or(0));
        let duration = std::mem::take(&mut self.tallies[usize::from(event)].throttled);
        if duration > 0 {
            self.note(Throttled { time, event, duration });
        }
        // A command that is waiting should not make the trace grow, but the time when it last was is worth noting.
        match self.tallies[usize::from(event)].last_total.replace((Total { time, event, count }, false)) {
            Some((last, _)) if last.count == count => {
                self.tallies[usize::from(event)].last_total = Some((Total { time, ..last }, true))
            }
            last => self.state.extend(
                last.filter(|(_, unsent)| *unsent).map(|(last, _)| last).into_iter().chain([Total {
                    time,
                    event,
                    count,
                }]),
            ),
        }
    }

    /// Sends all that has been collected to the writer. State goes first: samples need their mappings.
    pub fn flush(&mut self) {
        self.state.send();
        self.chunks.send(Sample::CHUNK, self.samples.take());
        self.reader.iter_mut().for_each(|reader| reader.flush(&self.chunks));
        if !self.new_kernel_addresses.is_empty() {
            self.keeper.add(Job::KernelAddresses(std::mem::take(&mut self.new_kernel_addresses)));
        }
    }

    fn process_ended(&mut self, pid: u32) {
        self.reader.iter_mut().for_each(|reader| reader.forget(pid));
        self.keeper.process_ended(pid);
    }

    fn lost(&mut self, time: u64, event: EventIndex, so_far: u64) {
        let tally = &mut self.tallies[usize::from(event)];
        let count = so_far.saturating_sub(tally.lost);
        if count > 0 {
            tally.lost = so_far;
            self.note(Lost { time, event: Some(event), count });
        }
    }

    fn rescan(&mut self, time: u64, pid: u32) {
        self.state.extend(self.tracker.rescan(time, pid));
    }

    fn sample(&mut self, time: u64, cpu: usize, event: EventIndex, raw: &RawSample) {
        let weight = raw.period.unwrap_or(self.events[usize::from(event)].period);
        let address = raw.address.map(Address);
        let mut head =
            Sample { task: raw.task, event, weight, address, cpu: cpu as u32, user: UserState::None };
        if !self.samples.has_room(&head, raw.stack.len()) {
            self.flush();
        }
        if !self.tracker.knows(raw.task.pid) {
            self.rescan(time, raw.task.pid);
        }
        let kernel = raw.kernel_frames();
        for (depth, &address) in kernel.iter().enumerate() {
            if self.kernel_addresses.insert(address) {
                // A return address may already be in the next function.
                self.new_kernel_addresses.push(address.wrapping_sub(u64::from(depth > 0)));
            }
        }

        let (pc, mut registers) = raw.user_registers(Arch::HOST);
        let (sp, fp) = (registers[Arch::HOST.sp()], registers[Arch::HOST.fp()]);
        let native = raw.abi == Abi::Native;
        let copy =
            StackCopy { pc, sp, fp, words: if native && sp.is_multiple_of(8) { raw.stack } else { &[] } };
        let (extent, mut filter) = self.tracker.survey(raw.task, &copy);
        filter.is_code(pc);
        head.user = match raw.abi {
            Abi::Native if extent.is_cut => UserState::Cut,
            Abi::Native => UserState::Whole,
            Abi::Compat => UserState::Compat,
            Abi::None => UserState::None,
        };
        if native {
            filter.scrub_registers(sp, &mut registers);
            self.reader.iter_mut().for_each(|reader| reader.note(raw.task, time, &extent));
        } else {
            registers = [0; REGISTERS];
        }
        let snapshot = Snapshot { pc, sp, registers: &registers, words: &copy.words[..extent.words], kernel };
        self.samples.push(&head, time, &snapshot, &mut filter);
        self.tallies[usize::from(event)].samples += 1;
        if let Some(since) = self.tracker.newly_jitting(raw.task.pid) {
            self.keeper.follow(raw.task.pid, JitFile::perf_map(raw.task.pid, since));
        }
    }
}
