//! Turns the kernel's records into the trace's: trims, scrubs and encodes samples, and counts what is missing.

use callgrove_format::Malformed;
use callgrove_format::address::Address;
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{BatchWriter, Head, Sample, UserState};
use callgrove_format::chunk::Kind;
use callgrove_format::kernel::{Abi, Body, KernelRecord, RawSample};
use callgrove_format::record::{Event, Exit, Fork, Lost, Name, Record, TaskCount, Throttled, Total};
use callgrove_format::stack::Snapshot;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::keep::{Job, Keeper};
use crate::perf::Channel;
use crate::source::{EventIndex, Reading};
use crate::track::Tracker;
use crate::writer::ChunkSender;

/// The next scheduler tick lifts a throttle, and ticks are at most this far apart. A longer wait
/// means that the thread was not running.
const LONGEST_THROTTLE: u64 = 10_000_000;
/// State records are sent on once they take this many bytes.
const FULL_STATE: usize = 1 << 20;

/// What became of one event's samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub lost: u64,
    /// The losses that the rings have reported; a reading may know of them sooner.
    lost_in_rings: u64,
    /// Nanoseconds throttled since the last flush.
    throttled: u64,
}

pub struct Drain<'a> {
    tracker: Tracker,
    chunks: ChunkSender,
    keeper: &'a Keeper,
    events: &'a [Event],
    tallies: Vec<Tally>,
    state: Vec<u8>,
    samples: BatchWriter<Sample>,
    kernel_addresses: FxHashSet<u64>,
    new_kernel_addresses: Vec<u64>,
    throttled_since: FxHashMap<u64, u64>,
    /// When records of tasks or mappings were lost, if they have not been made up for.
    blind_since: Option<u64>,
}

impl<'a> Drain<'a> {
    pub fn new(tracker: Tracker, chunks: ChunkSender, keeper: &'a Keeper, events: &'a [Event]) -> Self {
        Self {
            tracker,
            chunks,
            keeper,
            events,
            tallies: vec![Tally::default(); events.len()],
            state: Vec::new(),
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
        record.into().encode(&mut self.state);
        if self.state.len() >= FULL_STATE {
            self.chunks.send(Kind::STATE, std::mem::take(&mut self.state));
        }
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
                if let Some(mapping) = self.tracker.map(time, &raw) {
                    self.note(mapping);
                }
            }
            (Body::Name { task, name, exec }, ..) => {
                if exec {
                    self.tracker.exec(task);
                }
                self.note(Name { time, task, name: name.to_vec(), exec });
            }
            (Body::Fork { task, parent }, ..) => {
                self.tracker.fork(task, parent);
                self.note(Fork { time, task, parent });
            }
            (Body::Exit { task }, ..) => {
                self.tracker.exit(task);
                self.note(Exit { time, task });
            }
            (Body::Read { task, count: count @ 1.. }, _, Some(event)) => {
                self.note(TaskCount { time, task, event, count })
            }
            (Body::Lost { count }, Channel::Samples(_), Some(event)) => {
                let tally = &mut self.tallies[usize::from(event)];
                tally.lost_in_rings += count;
                let so_far = tally.lost_in_rings;
                self.lost(time, event, so_far);
            }
            (Body::Lost { count }, Channel::Tasks, _) => {
                self.blind_since.get_or_insert(time);
                self.note(Lost { time, event: None, count });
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

    /// Notes the exact state of an event at `time`.
    pub fn reading(&mut self, time: u64, Reading { event, count, lost }: Reading) {
        self.lost(time, event, lost.unwrap_or(0));
        let duration = std::mem::take(&mut self.tallies[usize::from(event)].throttled);
        if duration > 0 {
            self.note(Throttled { time, event, duration });
        }
        self.note(Total { time, event, count });
    }

    /// Sends all that has been collected to the writer. State goes first: samples need their mappings.
    pub fn flush(&mut self) {
        self.chunks.send(Kind::STATE, std::mem::take(&mut self.state));
        self.chunks.send(Sample::CHUNK, self.samples.take());
        if !self.new_kernel_addresses.is_empty() {
            self.keeper.add(Job::KernelAddresses(std::mem::take(&mut self.new_kernel_addresses)));
        }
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
        self.tracker.rescan(time, pid).into_iter().for_each(|mapping| self.note(mapping));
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
        let sp = registers[Arch::HOST.sp()];
        let mut filter = self.tracker.filter(raw.task, sp);
        filter.is_code(pc);
        let mut words: &[u64] = &[];
        if raw.abi == Abi::Native {
            filter.scrub_registers(sp, &mut registers);
            // The kernel's copy runs on into whatever lies above the stack.
            let depth = filter.top().map_or(usize::MAX, |top| (top - sp) as usize / 8);
            if sp.is_multiple_of(8) {
                words = &raw.stack[..depth.min(raw.stack.len())];
            }
            head.user = if words.len() < depth { UserState::Cut } else { UserState::Whole };
        } else {
            registers = [0; REGISTERS];
            head.user = if raw.abi == Abi::Compat { UserState::Compat } else { UserState::None };
        }
        self.samples.push(
            &head,
            time,
            &Snapshot { pc, sp, registers: &registers, words, kernel },
            &mut filter,
        );
        self.tallies[usize::from(event)].samples += 1;
    }
}
