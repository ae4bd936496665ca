//! Reads the stacks that are deeper than the kernel's copy, without stopping their threads.
//!
//! A read is not a sample. The analyzer takes a stack's outer frames from reads only where many of
//! them agree, so they must fall at instants unrelated to what the program is doing.

use std::ops::Range;

use callgrove_format::arch::REGISTERS;
use callgrove_format::batch::{BatchWriter, Head, StackRead};
use callgrove_format::record::{ReadRefused, Task};
use callgrove_format::stack::Snapshot;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::machine::Clock;
use crate::track::{Extent, Tracker};
use crate::writer::ChunkSender;

/// The nanoseconds between reads of a thread are drawn from here.
const INTERVAL: Range<u64> = 5_000_000..15_000_000;
/// A thread is read for this long after its last sample that needed it.
const LINGER: u64 = 100_000_000;
/// Reading leaves the rings alone for about this long at most, and then pauses for this many times as long.
const LONGEST_TURN: u64 = 1_000_000;
const PAUSE_FACTOR: u64 = 15;
/// Up to this much of earlier pauses counts too, so that one large read does not hide a short phase.
const CREDIT: u64 = 200_000_000;

/// What to read of one thread.
#[derive(Default)]
struct Watch {
    stack: Range<u64>,
    signal_stack: Range<u64>,
    needed_at: u64,
    read_at: u64,
    /// Whether it has had a sample since then. A thread that is not running has nothing new to show.
    has_run: bool,
}

pub struct StackReader {
    clock: Clock,
    watches: FxHashMap<Task, Watch>,
    refused: FxHashSet<u32>,
    due: u64,
    /// When the pauses that reading has earned so far are over.
    paid_until: u64,
    batch: BatchWriter<StackRead>,
    /// For a signal stack, and for the other.
    buffers: [Vec<u64>; 2],
}

impl StackReader {
    pub fn new(clock: Clock) -> Self {
        let (watches, refused, batch, buffers) = Default::default();
        Self { clock, watches, refused, due: 0, paid_until: 0, batch, buffers }
    }

    /// Takes note of a sample.
    #[inline]
    pub fn note(&mut self, task: Task, time: u64, extent: &Extent) {
        if extent.unseen.is_empty() {
            if let Some(watch) = self.watches.get_mut(&task) {
                watch.has_run = true;
            }
        } else if !self.refused.contains(&task.pid) {
            let watch = self.watches.entry(task).or_default();
            // One read serves all the samples since the last, so it starts at the lowest of them.
            for (old, new) in
                [(&mut watch.stack, &extent.unseen), (&mut watch.signal_stack, &extent.signal_stack)]
            {
                let widens = watch.needed_at > watch.read_at && old.end == new.end;
                *old = if widens { old.start.min(new.start) } else { new.start }..new.end;
            }
            (watch.needed_at, watch.has_run) = (time.max(watch.read_at + 1), true);
        }
    }

    /// The thread has ended.
    pub fn release(&mut self, task: Task) {
        self.batch.release(task);
    }

    /// The process has ended, or become another program.
    pub fn forget(&mut self, pid: u32) {
        self.watches.retain(|task, _| task.pid != pid);
        self.refused.remove(&pid);
    }

    pub fn next_read(&self) -> Option<u64> {
        (!self.watches.is_empty()).then_some(self.due)
    }

    /// Reads the watched threads if it is time to, those that have waited longest first.
    pub fn read_due(&mut self, now: u64, tracker: &mut Tracker, chunks: &ChunkSender) -> Vec<ReadRefused> {
        let mut refusals = Vec::new();
        if now < self.due || self.watches.is_empty() {
            return refusals;
        }
        let (began, worked) = (self.clock.now(), Clock::own_cpu_time());
        let mut waiting: Vec<_> = self
            .watches
            .iter()
            .filter(|(_, watch)| watch.has_run)
            .map(|(&task, watch)| (watch.read_at, task))
            .collect();
        waiting.sort_unstable_by_key(|&(read_at, _)| read_at);
        for (_, task) in waiting {
            let time = self.clock.now();
            if time - began > LONGEST_TURN {
                break;
            }
            match self.read(task, time, tracker, chunks) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) => {
                    self.refused.insert(task.pid);
                    self.watches.remove(&task);
                    refusals.push(ReadRefused { time, task });
                }
                Err(_) => _ = self.watches.remove(&task),
                Ok(()) => {}
            }
        }
        let ended = self.clock.now();
        self.watches.retain(|_, watch| ended.saturating_sub(watch.needed_at) < LINGER);
        let jitter = fastrand::u64(INTERVAL);
        // Time spent waiting for a CPU or for the program's memory map is no cost, and earns no pause.
        let cost = (Clock::own_cpu_time() - worked).min(10 * LONGEST_TURN);
        self.paid_until = self.paid_until.max(ended.saturating_sub(CREDIT)) + cost * PAUSE_FACTOR;
        self.due = (ended + jitter).max(self.paid_until + jitter / 2);
        refusals
    }

    fn read(
        &mut self,
        task: Task,
        time: u64,
        tracker: &mut Tracker,
        chunks: &ChunkSender,
    ) -> std::io::Result<()> {
        let Some(watch) = self.watches.get_mut(&task) else { return Ok(()) };
        (watch.read_at, watch.has_run) = (time, false);
        let parts = [watch.signal_stack.clone(), watch.stack.clone()];
        for (part, words) in parts.iter().zip(&mut self.buffers) {
            words.resize((part.end - part.start) as usize / 8, 0);
            if !words.is_empty() {
                let length = crate::sys::read_memory(task.tid, part.start, words)?;
                words.truncate(length);
            }
        }
        // A read is dated by its end, when the outermost frames were copied. With an earlier time, one that
        // was held up until the thread had returned would seem to lie between two deep samples.
        let time = self.clock.now();
        // The two parts must be in one chunk.
        let both = self.buffers.iter().map(Vec::len).sum();
        if !self.batch.has_room(&StackRead { task, signal_stack: false }, both) {
            self.flush(chunks);
        }
        for (index, words) in self.buffers.iter().enumerate().filter(|(_, words)| !words.is_empty()) {
            let head = StackRead { task, signal_stack: index == 0 };
            let other = if head.signal_stack { parts[1].clone() } else { 0..0 };
            let Some(mut filter) = tracker.filter(task, parts[index].clone(), other) else { return Ok(()) };
            let snapshot =
                Snapshot { pc: 0, sp: parts[index].start, registers: &[0; REGISTERS], words, kernel: &[] };
            if self.batch.accepts(&head, words.len()) {
                self.batch.push(&head, time, &snapshot, &mut filter);
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, chunks: &ChunkSender) {
        chunks.send(StackRead::CHUNK, self.batch.take());
    }
}
