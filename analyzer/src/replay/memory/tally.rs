//! Adds calls up by thread, stack and stretch of time, so that memory follows the tree and not their number.

use callgrove_format::calls::{Call, Deed};
use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

use crate::cct::{NodeId, Sample, Site, Span, Special, ThreadId};
use crate::ids::{Id, id};
use crate::metrics::MetricId;
use crate::quality::Cause;
use crate::replay::layout::Layout;
use crate::replay::state::State;
use crate::replay::sums::Accumulator;

/// A run is cut into this many stretches. A call's time is known to that.
const STRETCHES: u64 = 256;

id! {
    /// One thread's calls of one kind from one stack.
    SlotId
}

struct Slot {
    thread: ThreadId,
    node: NodeId,
    partial: Option<Cause>,
    metric: MetricId,
    /// The first call of the open stretch, and its sums.
    began: u64,
    calls: u64,
    bytes: u64,
    blocks: f64,
}

pub struct Tally {
    slots: Vec<Slot>,
    ids: FxHashMap<(ThreadId, u32, Deed), SlotId>,
    start: u64,
    stretch: u64,
    /// The last caller, and the time of its end.
    last: Option<(Task, u64, ThreadId)>,
}

impl Tally {
    pub fn new(state: &State) -> Self {
        let (start, stretch) = (state.run.start, state.last_time.saturating_sub(state.run.start) / STRETCHES);
        Self {
            slots: Vec::new(),
            ids: FxHashMap::default(),
            start,
            stretch: stretch.max(1_000_000),
            last: None,
        }
    }

    #[inline]
    fn thread(&mut self, state: &State, call: &Call, sums: &mut Accumulator) -> ThreadId {
        if let Some((_, _, thread)) =
            self.last.filter(|&(task, end, _)| task == call.task && call.time <= end)
        {
            return thread;
        }
        let thread = state.by_tid.at(call.task.tid, call.time).unwrap_or_else(|| sums.stranger(call.task));
        self.last = Some((
            call.task,
            self.start.saturating_add(sums.bundles[thread.index()].thread.life.end),
            thread,
        ));
        thread
    }

    /// The slot of a call whose bytes are of `metric`.
    #[inline]
    pub fn slot(&mut self, state: &State, call: &Call, metric: MetricId, sums: &mut Accumulator) -> SlotId {
        let thread = self.thread(state, call, sums);
        *self.ids.entry((thread, call.stack as u32, call.deed)).or_insert_with(|| {
            let known = sums.stacks.get(&call.stack).copied();
            let (mut node, partial) =
                known.unwrap_or_else(|| (sums.cct.root(Site::Special(Special::Lost)), None));
            if matches!(call.deed, Deed::Map | Deed::Moved) {
                let site = sums.cct.site_id(Site::Special(Special::Mapped));
                node = sums.cct.child(node, site);
            }
            self.slots.push(Slot {
                thread,
                node,
                partial,
                metric,
                began: call.time,
                calls: 0,
                bytes: 0,
                blocks: 0.0,
            });
            SlotId::at(self.slots.len() - 1)
        })
    }

    pub fn node(&self, slot: SlotId) -> NodeId {
        self.slots[slot.index()].node
    }

    /// Adds a call that stands for so many bytes and blocks.
    #[inline]
    pub fn add(
        &mut self,
        slot: SlotId,
        time: u64,
        bytes: u64,
        blocks: f64,
        layout: &Layout,
        sums: &mut Accumulator,
    ) {
        if time.saturating_sub(self.slots[slot.index()].began) >= self.stretch {
            self.close(slot, layout, sums);
            self.slots[slot.index()].began = time;
        }
        let slot = &mut self.slots[slot.index()];
        (slot.calls, slot.bytes, slot.blocks) =
            (slot.calls + 1, slot.bytes.saturating_add(bytes), slot.blocks + blocks);
    }

    /// Charges a slot with a cost that belongs to an instant.
    pub fn charge(&self, slot: SlotId, time: u64, metric: MetricId, weight: u64, sums: &mut Accumulator) {
        let (Slot { thread, node, .. }, time) = (&self.slots[slot.index()], time.saturating_sub(self.start));
        if weight > 0 {
            let bundle = &mut sums.bundles[thread.index()];
            bundle.metrics.increment(*node, metric, weight);
            bundle.spread.push(Span { time: time..time, node: *node, metric, weight });
        }
    }

    /// The start of the stretch of the run that holds `time`.
    pub fn stretch_of(&self, time: u64) -> u64 {
        time - time.saturating_sub(self.start) % self.stretch
    }

    fn close(&mut self, id: SlotId, layout: &Layout, sums: &mut Accumulator) {
        let slot = &mut self.slots[id.index()];
        let (calls, weight, blocks) =
            (std::mem::take(&mut slot.calls), std::mem::take(&mut slot.bytes), slot.blocks.round());
        slot.blocks -= blocks;
        let Slot { thread, node, partial, metric, began, .. } = *slot;
        // One sample has all of the bytes, and the others are only counted.
        let bundle = &mut sums.bundles[thread.index()];
        bundle.metrics.increment(node, metric, weight);
        bundle.metrics.increment(node, layout.counter, 1);
        bundle.samples.push(Sample { time: began.saturating_sub(self.start), weight, node, metric });
        self.charge(id, began, layout.counter, calls - 1, sums);
        layout.heap.into_iter().for_each(|heap| self.charge(id, began, heap.count, blocks as u64, sums));
        sums.quality.count_calls(calls, partial);
    }

    pub fn finish(mut self, layout: &Layout, sums: &mut Accumulator) {
        (0..self.slots.len()).for_each(|slot| self.close(SlotId::at(slot), layout, sums));
    }
}
