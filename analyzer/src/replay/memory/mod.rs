//! Replays the program's calls, its mappings and the samples that have a data address, together and in order.
//!
//! `heap` matches releases to allocations, `tally` adds calls up by thread and stack, and `owners`
//! says whose an address was at the moment of each sample.

mod heap;
mod owners;
mod tally;

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;
use std::{slice, vec};

use callgrove_format::address::FileOffset;
use callgrove_format::calls::{Call, Deed, read_calls};
use callgrove_format::chunk::{Chunk, Kind, TraceFile};
use heap::Heap;
use owners::Owners;
use rustc_hash::FxHashMap;
use tally::Tally;

use super::gpu::Issue;
use super::layout::Layout;
use super::state::State;
use super::sums::Accumulator;
use crate::cct::{NodeId, ThreadId};
use crate::metrics::MetricId;
use crate::module::{Module, ModuleId};
use crate::symbols::Variables;

/// Something that happened to a process's memory.
pub struct Change {
    pub time: u64,
    pub pid: u32,
    pub what: What,
}

pub enum What {
    /// It began as a copy of this process, or else as a new program.
    Began(Option<u32>),
    ThreadBegan,
    ThreadEnded,
    Code(Range<u64>, ModuleId, FileOffset),
    /// The path is empty for anonymous memory.
    Data(Range<u64>, Vec<u8>),
}

/// A sample that has a data address.
pub struct Touch {
    pub time: u64,
    pub pid: u32,
    pub thread: ThreadId,
    /// Its position among the thread's samples.
    pub sample: usize,
    pub address: u64,
    pub sp: u64,
}

/// What the replay finds, beside the costs that it adds to the bundles.
#[derive(Default)]
pub struct Findings {
    pub variables: Variables,
    /// The metrics whose samples have data addresses.
    pub addressed: BTreeSet<MetricId>,
    /// The stack that each thread was created from.
    pub origins: FxHashMap<ThreadId, NodeId>,
    /// The calls that gave a GPU work.
    pub issues: Vec<Issue>,
}

struct Replay<'a, 'b> {
    sums: &'a mut Accumulator<'b>,
    layout: &'a Layout,
    changes: Peekable<slice::Iter<'a, Change>>,
    touches: Peekable<vec::IntoIter<Touch>>,
    /// The time of the next of either.
    next: u64,
    /// How many threads each process has.
    threads: FxHashMap<u32, u32>,
    tally: Tally,
    heap: Heap,
    owners: Option<Owners<'a>>,
    origins: FxHashMap<ThreadId, NodeId>,
    issues: Vec<Issue>,
}

/// The bundles' samples must be in the order in which they were counted.
pub fn replay(
    trace: &TraceFile,
    state: &State,
    modules: &[Arc<Module>],
    layout: &Layout,
    sums: &mut Accumulator,
) -> Findings {
    let chunks: Vec<_> = trace.chunks().iter().filter(|chunk| chunk.kind() == Kind::CALLS).collect();
    let mut touches = std::mem::take(&mut sums.touches);
    if chunks.is_empty() && layout.size.is_none() {
        return Findings::default();
    }
    touches.sort_by_key(|touch| touch.time);
    let mut replay = Replay {
        owners: layout.size.map(|size| Owners::new(modules, layout.heap, size, sums)),
        sums,
        layout,
        changes: state.changes.iter().peekable(),
        touches: touches.into_iter().peekable(),
        next: 0,
        threads: FxHashMap::default(),
        tally: Tally::new(state),
        heap: Heap::new(layout.heap.map_or(1, |heap| heap.period), layout.size.is_some()),
        origins: FxHashMap::default(),
        issues: Vec::new(),
    };
    let unpack = |chunk: &Chunk| (*chunk, trace.payload(chunk).map_err(|error| chunk.damaged(error)));
    crate::parallel::in_order(chunks.into_iter(), unpack, |(chunk, payload)| {
        let read = payload.and_then(|payload| {
            read_calls(&payload, |call| replay.call(state, call)).map_err(|error| chunk.damaged(error))
        });
        replay.sums.damage.extend(read.err());
    });
    replay.catch_up(u64::MAX);

    let Replay { sums, mut tally, heap, owners, origins, issues, .. } = replay;
    let (variables, addressed) = owners.map(|owners| owners.finish(sums)).unwrap_or_default();
    if let Some(metrics) = layout.heap {
        heap.finish(metrics, &mut tally, sums);
    }
    tally.finish(layout, sums);
    Findings { variables, addressed, origins, issues }
}

impl Replay<'_, '_> {
    /// Takes the changes and the samples up to `time`.
    fn catch_up(&mut self, time: u64) {
        loop {
            let (change, touch) =
                (self.changes.peek().map(|change| change.time), self.touches.peek().map(|touch| touch.time));
            self.next = change.into_iter().chain(touch).min().unwrap_or(u64::MAX);
            if let Some(change) = self.changes.next_if(|change| change.time <= time.min(self.next)) {
                self.change(change);
            } else if let Some(touch) = self.touches.next_if(|touch| touch.time <= time.min(self.next)) {
                self.owners
                    .iter_mut()
                    .for_each(|owners| owners.touch(&touch, &self.heap, &self.tally, self.sums));
            } else {
                return;
            }
        }
    }

    fn change(&mut self, change: &Change) {
        let threads = self.threads.entry(change.pid).or_default();
        match change.what {
            What::Began(parent) => {
                *threads = 1;
                self.heap.begin_process(change.pid, parent.map(|parent| (parent, change.time)));
            }
            What::ThreadBegan => *threads += 1,
            What::ThreadEnded if *threads > 1 => *threads -= 1,
            What::ThreadEnded => {
                self.threads.remove(&change.pid);
                self.heap.end_process(change.pid);
                self.owners.iter_mut().for_each(|owners| owners.end_process(change.pid));
            }
            What::Code(..) | What::Data(..) => {}
        }
        self.owners.iter_mut().for_each(|owners| owners.change(change));
    }

    #[inline]
    fn call(&mut self, state: &State, call: &Call) {
        if call.time >= self.next {
            self.catch_up(call.time);
        }
        match (call.deed, self.layout.heap, self.layout.io) {
            (Deed::Free, ..) => self.heap.free(call),
            (Deed::Keep, ..) => self.heap.keep(call),
            (Deed::Unmap | Deed::Move, ..) => self.heap.unmap(call),
            (Deed::Moved, ..) if !self.heap.finish_move(call) => {}
            (Deed::Allocate | Deed::Map | Deed::Moved, Some(metrics), _) => {
                let slot = self.tally.slot(state, call, metrics.bytes, self.sums);
                let (bytes, count) = self.heap.allocate(call, slot);
                self.tally.add(slot, call.time, bytes, count, self.layout, self.sums);
                self.owners
                    .iter_mut()
                    .for_each(|owners| owners.allocated(call, slot, &self.tally, self.sums));
            }
            (Deed::Read | Deed::Write, _, Some([read, written])) => {
                let slot = self.tally.slot(
                    state,
                    call,
                    if call.deed == Deed::Read { read } else { written },
                    self.sums,
                );
                self.tally.add(slot, call.time, call.amount, 0.0, self.layout, self.sums);
            }
            (Deed::Issue, ..) => {
                let known =
                    self.sums.stacks.get(&call.stack).copied().zip(state.by_tid.at(call.task.tid, call.time));
                let (pid, correlation, time) = (call.task.pid, call.address as u32, call.time);
                self.issues.extend(known.map(|((node, partial), thread)| Issue {
                    pid,
                    correlation,
                    time,
                    thread,
                    node,
                    partial,
                }));
            }
            (Deed::Create, ..) => {
                let stack = self.sums.stacks.get(&call.stack).map(|&(node, _)| node);
                self.origins.extend(state.by_tid.at(call.task.tid, call.time).zip(stack));
            }
            _ => {}
        }
    }
}
