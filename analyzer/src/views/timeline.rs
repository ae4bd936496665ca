//! Threads by time. Those whose lives do not overlap share a lane.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use callgrove_format::record::Unit;
use smallvec::SmallVec;

use super::select::each_cost;
use super::{Cost, InstanceId, Item, Scope};
use crate::cct::{Bundle, Sample, Span, Special, ThreadId};
use crate::ids::Id;
use crate::text::quantity;

/// Into how many parts the timeline's tree cuts the run.
const SLICES: u64 = 40;
/// How many of a cell's samples decide what it shows.
const PROBES: usize = 5;
/// How many samples of other events each of those may be behind.
const LOOKS: usize = 4096;

/// What a lane shows for a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// The lane has no thread.
    NoThread,
    /// Its thread has no selected sample.
    Quiet(ThreadId),
    /// Its GPU stream had no work.
    GpuIdle(ThreadId),
    /// Its thread was mostly in this frame.
    Running(ThreadId, InstanceId),
    /// Its thread was blocked in this frame.
    Blocked(ThreadId, InstanceId),
}

impl Cell {
    /// The frame that it shows.
    pub fn frame(self) -> Option<InstanceId> {
        match self {
            Self::Running(_, frame) | Self::Blocked(_, frame) => Some(frame),
            Self::NoThread | Self::Quiet(_) | Self::GpuIdle(_) => None,
        }
    }
}

/// The lanes of a scope's threads.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// Each lane's threads, in the order of time.
    pub lanes: Vec<Vec<ThreadId>>,
}

fn life<'a>(scope: &Scope<'a>, thread: ThreadId) -> &'a Range<u64> {
    &scope.profile.bundles[thread.index()].thread.life
}

/// The frame at `depth` on the path to `leaf`, or else the leaf.
fn at_depth(scope: &Scope, leaf: InstanceId, depth: usize) -> InstanceId {
    if depth == usize::MAX {
        return leaf;
    }
    scope.path(leaf).nth(scope.path(leaf).count().saturating_sub(depth.max(1))).unwrap_or(leaf)
}

impl Timeline {
    /// Puts each thread in the lane of its recording that has been free the longest. Ranks are in order,
    /// each with a lane for each of its GPU streams last.
    pub fn new(scope: &Scope) -> Self {
        let mut threads: Vec<_> =
            scope.selection.threads(scope.profile).filter(|(_, thread)| thread.pid != 0).collect();
        threads.sort_by_key(|&(id, thread)| {
            let run = scope.profile.run_of(id);
            (run.is_base, run.number, thread.run, thread.is_stream().then_some(id), thread.life.start)
        });
        let (mut lanes, mut free_from, mut run) = (Vec::<Vec<_>>::new(), BinaryHeap::new(), None);
        for (id, thread) in threads {
            if run.replace(thread.run) != Some(thread.run) || thread.is_stream() {
                free_from.clear();
            }
            let is_free = free_from.peek().is_some_and(|&Reverse((end, _))| end <= thread.life.start);
            let lane =
                is_free.then(|| free_from.pop()).flatten().map_or(lanes.len(), |Reverse((_, lane))| lane);
            lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
            lanes[lane].push(id);
            free_from.push(Reverse((thread.life.end, lane)));
        }
        Self { lanes }
    }

    /// What a lane holds between one thread's end and the next one's start.
    pub const NO_THREAD: &'static str = "<no thread>";

    /// What a lane holds during `time`, with frames taken at `depth`.
    pub fn cell(&self, scope: &Scope, lane: usize, time: Range<u64>, depth: usize) -> Cell {
        let threads = &self.lanes[lane];
        let from = threads.partition_point(|&thread| life(scope, thread).end <= time.start);
        let alive = threads[from..]
            .iter()
            .copied()
            .take_while(|&thread| life(scope, thread).start < time.end.max(time.start + 1));
        // A cell that is shorter than the period has the sample that ends its period.
        let reach = time.start..time.end.max(time.start.saturating_add(scope.profile.sample_period()));
        let costs = |thread| scope.selection.costs(scope.profile.bundle(thread));
        let samples = |thread| costs(thread).map_or(&[][..], |costs| costs.samples_in(&reach));
        let Some(thread) = alive.take(64).max_by_key(|&thread| samples(thread).len()) else {
            return Cell::NoThread;
        };
        let (samples, leaves) = (samples(thread), scope.leaves_of(thread));
        let leaf = |node| leaves(scope.selection.place(scope.profile.bundle(thread), node));
        let shows = |sample: &&Sample| {
            scope.selection.data || sample.metric == scope.profile.run_of(thread).pacemaker
        };
        let (waits, middle) =
            (costs(thread).map_or(&[][..], |costs| &costs.waits), time.start.midpoint(time.end));
        let wait = waits
            .get(waits.partition_point(|wait| wait.time.end <= middle))
            .filter(|wait| wait.time.start <= middle);
        if scope.profile.bundle(thread).thread.is_stream() {
            let running = |work: &Span| {
                leaf(work.node)
                    .map_or(Cell::Quiet(thread), |frame| Cell::Running(thread, at_depth(scope, frame, depth)))
            };
            return wait.map_or(Cell::GpuIdle(thread), running);
        }
        if let Some(frame) = wait.and_then(|wait| leaf(wait.node)) {
            return Cell::Blocked(thread, at_depth(scope, frame, depth));
        }
        let spaced = |count: usize| {
            let stretches = samples.chunks(samples.len().div_ceil(count).max(1));
            stretches.filter_map(|stretch| leaf(stretch.iter().take(LOOKS).find(shows)?.node))
        };
        let frames: SmallVec<[_; PROBES]> =
            spaced(PROBES).map(|frame| at_depth(scope, frame, depth)).collect();
        let votes = |&frame: &InstanceId| {
            frames.iter().filter(|&&other| scope.label_of(other) == scope.label_of(frame)).count()
        };
        // What a filter keeps may be rare.
        let any = || spaced(20 * PROBES).next();
        frames
            .iter()
            .copied()
            .max_by_key(votes)
            .or_else(|| Some(at_depth(scope, any()?, depth)))
            .map_or(Cell::Quiet(thread), |frame| Cell::Running(thread, frame))
    }
}

/// For how much of `time` a GPU stream had no work.
fn idle_time(stream: &Bundle, time: &Range<u64>) -> Option<u64> {
    let work = stream.waits[stream.waits.partition_point(|work| work.time.end <= time.start)..].iter();
    let busy = work.take_while(|work| work.time.start < time.end).map(|work| work.part_in(time));
    let length = stream.thread.is_stream().then(|| time.end.saturating_sub(time.start))?;
    Some(busy.fold(length, u64::saturating_sub)).filter(|&idle| idle > 0)
}

/// The timeline for outputs: lanes, their threads, slices of time, and the frames at `depth` in each.
pub fn tree(scope: &Scope, depth: usize) -> Item {
    let profile = scope.profile;
    let seconds =
        |time: &Range<u64>| format!("{:.6}s..{:.6}s", time.start as f64 / 1e9, time.end as f64 / 1e9);
    let (step, selected) =
        (profile.info.duration.div_ceil(SLICES).max(1), scope.selection.time().unwrap_or(0..u64::MAX));
    let thread_item = |thread: ThreadId| {
        let (leaf, life) = (scope.leaves_of(thread), life(scope, thread));
        let (first, last) = (life.start / step, life.end / step);
        let slice = |index: u64| {
            let shown = (index * step).max(life.start)..((index + 1).saturating_mul(step)).min(life.end);
            // The outer slices take whatever lies beyond the thread's known life.
            let (start, end) = (
                if index == first { 0 } else { index * step },
                if index == last { u64::MAX } else { (index + 1) * step },
            );
            let (time, mut frames) = (start.max(selected.start)..end.min(selected.end), BTreeMap::new());
            each_cost(profile, &scope.selection, thread, Some(&time), |node, metric, value| {
                let Some(label) = leaf(node).map(|leaf| scope.label_of(at_depth(scope, leaf, depth))) else {
                    return;
                };
                let cost = &mut frames
                    .entry(label)
                    .or_insert_with(|| vec![Cost::default(); profile.metrics.len()])[metric.index()];
                *cost = Cost {
                    inclusive: cost.inclusive.wrapping_add(value),
                    exclusive: cost.inclusive.wrapping_add(value),
                };
            });
            let frame = |(label, costs): (_, Vec<_>)| Item {
                label: Some(label),
                text: None,
                ..Item::of_threads(scope, String::new(), Vec::new(), &[&costs], Vec::new())
            };
            let gap =
                idle_time(profile.bundle(thread), &(shown.start.max(time.start)..shown.end.min(time.end)))
                    .map(|idle| {
                        let name =
                            format!("{} for {}", Special::GpuIdle.name(), quantity(idle, Unit::Nanoseconds));
                        Item::of_threads(scope, name, Vec::new(), &[], Vec::new())
                    });
            let children: Vec<_> = frames.into_iter().map(frame).chain(gap).collect();
            (!children.is_empty())
                .then(|| Item::of_threads(scope, seconds(&shown), Vec::new(), &[], children))
        };
        let slices = (first..=last.min(first + SLICES)).filter_map(slice).collect();
        Item::of_threads(scope, profile.thread_label(thread), vec![thread], &[], slices)
    };
    let lane_item = |(lane, threads): (usize, Vec<ThreadId>)| {
        let mut children = Vec::new();
        for (at, &thread) in threads.iter().enumerate() {
            let gap =
                at.checked_sub(1).map(|before| life(scope, threads[before]).end..life(scope, thread).start);
            children.extend(gap.map(|gap| {
                Item::of_threads(
                    scope,
                    format!("{} {}", Timeline::NO_THREAD, seconds(&gap)),
                    Vec::new(),
                    &[],
                    Vec::new(),
                )
            }));
            children.push(thread_item(thread));
        }
        Item::of_threads(
            scope,
            profile.qualified(threads[0], format!("lane {}", lane + 1)),
            threads,
            &[],
            children,
        )
    };
    let in_no_lane =
        scope.selection.threads(profile).filter(|(_, thread)| thread.pid == 0).map(|(id, _)| thread_item(id));
    let lanes = Timeline::new(scope).lanes.into_iter().enumerate().map(lane_item).chain(in_no_lane).collect();
    Item::of_threads(scope, "all".to_owned(), Vec::new(), &[], lanes)
}
