//! Which blocks are live: at each moment, at the peak, and when their process ends.

use std::collections::BTreeMap;
use std::ops::Range;

use callgrove_format::calls::{Call, Deed};
use callgrove_format::record::Task;
use callgrove_format::regions::Regions;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tally::{SlotId, Tally};
use crate::ids::Id;
use crate::replay::layout::HeapMetrics;
use crate::replay::sums::Accumulator;

/// The kernel maps whole pages, which are at least this large.
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Block {
    pub slot: SlotId,
    pub size: u64,
    time: u64,
}

#[derive(Default)]
struct Process {
    blocks: FxHashMap<u64, Block>,
    /// The same blocks in order, if addresses are looked up.
    starts: BTreeMap<u64, Block>,
    maps: Regions<Block>,
    last_freed: Option<(u64, Block)>,
    /// The process that it was forked from, and when.
    parent: Option<(u32, u64)>,
}

/// A slot's live bytes, and those at the last peak that it has changed since.
#[derive(Clone, Copy, Default)]
struct Level {
    live: u64,
    at_peak: u64,
    peak: u64,
}

#[derive(Default)]
struct Levels {
    slots: Vec<Level>,
    live: u64,
    /// The most bytes that have been live, when, and how many peaks that makes.
    highest: u64,
    time: u64,
    peaks: u64,
}

impl Levels {
    #[inline]
    fn change(&mut self, slot: SlotId, change: impl Fn(u64) -> u64) {
        if self.slots.len() <= slot.index() {
            self.slots.resize(slot.index() + 1, Level::default());
        }
        let level = &mut self.slots[slot.index()];
        if std::mem::replace(&mut level.peak, self.peaks) != self.peaks {
            level.at_peak = level.live;
        }
        (level.live, self.live) = (change(level.live), change(self.live));
    }

    #[inline]
    fn rise(&mut self, slot: SlotId, bytes: u64, time: u64) {
        self.change(slot, |live| live.saturating_add(bytes));
        if self.live > self.highest {
            (self.highest, self.time, self.peaks) = (self.live, time, self.peaks + 1);
        }
    }

    #[inline]
    fn fall(&mut self, slot: SlotId, bytes: u64) {
        self.change(slot, |live| live.saturating_sub(bytes));
    }

    fn at_peak(&self) -> impl Iterator<Item = (SlotId, u64)> {
        let at_peak = |level: &Level| if level.peak == self.peaks { level.at_peak } else { level.live };
        self.slots.iter().map(at_peak).enumerate().map(|(slot, bytes)| (SlotId::at(slot), bytes))
    }
}

pub struct Heap {
    period: u64,
    is_searched: bool,
    processes: FxHashMap<u32, Process>,
    levels: Levels,
    /// The slot, the time and the bytes of what was never freed.
    leaks: Vec<(SlotId, u64, u64)>,
    /// The threads that are moving memory that counts.
    moving: FxHashSet<Task>,
}

/// For how many blocks, and how many bytes, a reported one of this size stands.
#[inline]
fn weigh(size: u64, period: u64) -> (f64, u64) {
    if size.max(1) >= period {
        return (1.0, size);
    }
    let blocks = -1.0 / (-(size.max(1) as f64) / period as f64).exp_m1();
    (blocks, (blocks * size as f64).round() as u64)
}

fn pages_of(call: &Call) -> Range<u64> {
    call.address..call.address.saturating_add(call.amount).saturating_add(PAGE - 1) / PAGE * PAGE
}

impl Heap {
    /// With `is_searched`, it can say which block holds an address.
    pub fn new(period: u64, is_searched: bool) -> Self {
        let (processes, levels, leaks, moving) = Default::default();
        Self { period, is_searched, processes, levels, leaks, moving }
    }

    pub fn begin_process(&mut self, pid: u32, parent: Option<(u32, u64)>) {
        self.end_process(pid);
        self.processes.insert(pid, Process { parent, ..Process::default() });
    }

    pub fn end_process(&mut self, pid: u32) {
        let Some(process) = self.processes.remove(&pid) else { return };
        let blocks = process.blocks.values().map(|block| (block, weigh(block.size, self.period).1));
        for (block, bytes) in blocks.chain(
            process.maps.overlapping(&(0..u64::MAX)).map(|(range, block)| (block, range.end - range.start)),
        ) {
            self.levels.fall(block.slot, bytes);
            self.leaks.push((block.slot, block.time, bytes));
        }
    }

    /// Returns the bytes and the blocks that the call stands for.
    #[inline]
    pub fn allocate(&mut self, call: &Call, slot: SlotId) -> (u64, f64) {
        let block = Block { slot, size: call.amount, time: call.time };
        let (blocks, bytes) = if call.deed == Deed::Allocate {
            let process = self.processes.entry(call.task.pid).or_default();
            if let Some(unseen) = process.blocks.insert(call.address, block) {
                self.levels.fall(unseen.slot, weigh(unseen.size, self.period).1);
            }
            if self.is_searched {
                process.starts.insert(call.address, block);
            }
            weigh(call.amount, self.period)
        } else {
            self.unmap(call);
            // What was asked for counts, though the kernel rounds it up.
            let range = call.address..call.address.saturating_add(call.amount);
            self.processes.entry(call.task.pid).or_default().maps.insert(range.clone(), block);
            (1.0, range.end - range.start)
        };
        self.levels.rise(slot, bytes, call.time);
        (bytes, blocks)
    }

    #[inline]
    pub fn free(&mut self, call: &Call) {
        if let Some(process) = self.processes.get_mut(&call.task.pid)
            && let Some(block) = process.blocks.remove(&call.address)
        {
            process.starts.remove(&call.address);
            process.last_freed = Some((call.address, block));
            self.levels.fall(block.slot, weigh(block.size, self.period).1);
        }
    }

    /// Takes back a release, as `realloc` has failed.
    pub fn keep(&mut self, call: &Call) {
        let freed = self.processes.get_mut(&call.task.pid).and_then(|process| process.last_freed.take());
        if let Some((_, Block { slot, size, time })) = freed.filter(|&(address, _)| address == call.address) {
            self.allocate(&Call { deed: Deed::Allocate, amount: size, time, ..*call }, slot);
        }
    }

    pub fn unmap(&mut self, call: &Call) {
        let (Some(process), pages) = (self.processes.get_mut(&call.task.pid), pages_of(call)) else { return };
        if pages.is_empty() {
            return;
        }
        for (range, block) in process.maps.overlapping(&pages) {
            self.levels.fall(block.slot, range.end.min(pages.end) - range.start.max(pages.start));
            self.moving.extend((call.deed == Deed::Move).then_some(call.task));
        }
        process.maps.remove(pages);
    }

    /// Whether the memory that a thread has moved is some that counts.
    pub fn finish_move(&mut self, call: &Call) -> bool {
        self.moving.remove(&call.task)
    }

    /// The live block that holds an address. A forked child has those of its parent's that still live.
    pub fn find(&self, pid: u32, address: u64) -> Option<Block> {
        const GENERATIONS: usize = 16;
        let own = self.processes.get(&pid).map(|process| (process, u64::MAX));
        let lineage = std::iter::successors(own, |(child, _)| {
            child.parent.and_then(|(pid, time)| Some((self.processes.get(&pid)?, time)))
        });
        lineage.take(GENERATIONS).find_map(|(process, until)| {
            let block = process
                .starts
                .range(..=address)
                .next_back()
                .filter(|&(start, block)| address - start < block.size);
            block
                .map(|(_, block)| block)
                .or(process.maps.find(address).map(|(_, block)| block))
                .filter(|block| block.time <= until)
                .copied()
        })
    }

    /// Charges what was live at the peak to its instant, and what was never freed to when it was allocated.
    pub fn finish(mut self, metrics: HeapMetrics, tally: &mut Tally, sums: &mut Accumulator) {
        Vec::from_iter(self.processes.keys().copied()).into_iter().for_each(|pid| self.end_process(pid));
        self.levels
            .at_peak()
            .for_each(|(slot, bytes)| tally.charge(slot, self.levels.time, metrics.peak, bytes, sums));
        self.leaks.sort_unstable();
        for same in self.leaks.chunk_by(|a, b| a.0 == b.0 && tally.stretch_of(a.1) == tally.stretch_of(b.1)) {
            tally.charge(
                same[0].0,
                same[0].1,
                metrics.leaked,
                same.iter().map(|leak| leak.2).fold(0, u64::saturating_add),
                sums,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_peak_is_what_was_live_when_the_most_first_was(steps in vec((0..4usize, 0..100u64, any::<bool>()), 0..60)) {
            let (mut levels, mut live, mut expected) = (Levels::default(), [0; 4], [0; 4]);
            for (slot, bytes, rises) in steps {
                if rises {
                    live[slot] += bytes;
                    levels.rise(SlotId::at(slot), bytes, 0);
                } else {
                    levels.fall(SlotId::at(slot), bytes.min(live[slot]));
                    live[slot] -= bytes.min(live[slot]);
                }
                expected = if live.iter().sum::<u64>() > expected.iter().sum() { live } else { expected };
            }
            let mut found = [0; 4];
            levels.at_peak().for_each(|(slot, bytes)| found[slot.index()] = bytes);
            prop_assert_eq!(found, expected);
        }
    }
}
