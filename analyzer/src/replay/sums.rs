//! Adds unwound pieces up to a profile. Cut stacks wait until the reads have had their say.

use callgrove_format::chunk::Damage;
use callgrove_format::record::Task;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::deep::{AnchorId, Anchors, Ballot};
use super::layout::Layout;
use super::memory::Touch;
use super::samples::{Piece, Unwound};
use super::state::State;
use crate::cct::{Bundle, Cct, NodeId, Sample, Site, Special, Thread, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::quality::{Cause, Quality};

/// The profile so far.
pub struct Accumulator<'a> {
    state: &'a State,
    /// The metric that counts samples.
    pub counter: MetricId,
    /// By event.
    pub metrics: Vec<MetricId>,
    /// The stacks of calls by their numbers, each with the reason if it is partial.
    pub stacks: FxHashMap<u64, (NodeId, Option<Cause>)>,
    pub touches: Vec<Touch>,
    pub cct: Cct,
    pub bundles: Vec<Bundle>,
    pub quality: Quality,
    pub damage: Vec<Damage>,
    /// For each event and thread, the weight of the samples that its last total covers.
    pub sampled: Vec<FxHashMap<ThreadId, u64>>,
    /// `None` unless there are reads to complete stacks from.
    pub anchors: Option<Anchors>,
    waiting: Vec<(ThreadId, AnchorId, Unwound)>,
    /// The threads that have samples but no other record.
    strangers: FxHashMap<Task, ThreadId>,
}

impl<'a> Accumulator<'a> {
    pub fn new(state: &'a State, layout: &Layout, with_reads: bool) -> Self {
        Self {
            state,
            counter: layout.counter,
            metrics: layout.first.clone(),
            stacks: FxHashMap::default(),
            touches: Vec::new(),
            cct: Cct::default(),
            bundles: state
                .threads
                .iter()
                .map(|thread| Bundle { thread: thread.clone(), ..Bundle::default() })
                .collect(),
            quality: Quality::default(),
            damage: Vec::new(),
            sampled: vec![FxHashMap::default(); state.counts.len()],
            anchors: with_reads.then(Anchors::default),
            waiting: Vec::new(),
            strangers: FxHashMap::default(),
        }
    }

    /// The bundle of a thread that the state chunks do not mention.
    pub fn stranger(&mut self, task: Task) -> ThreadId {
        *self.strangers.entry(task).or_insert_with(|| {
            let thread = Thread { pid: task.pid, tid: task.tid, life: 0..u64::MAX, ..Thread::default() };
            self.bundles.push(Bundle { thread, ..Bundle::default() });
            ThreadId::at(self.bundles.len() - 1)
        })
    }

    pub fn merge(&mut self, piece: Piece) {
        let is_first = self.cct.sites().len() == 1;
        let renumber = (!is_first).then(|| self.cct.absorb(&piece.cct));
        if is_first {
            self.cct = piece.cct;
        }
        for mut sample in piece.samples {
            let thread = sample.thread.unwrap_or_else(|| self.stranger(sample.task));
            sample.node = renumber.as_ref().map_or(sample.node, |renumber| renumber(sample.node));
            if self.state.counts[usize::from(sample.event)].method.trigger.is_call() {
                self.stacks.insert(sample.weight, (sample.node, sample.partial));
                continue;
            }
            let anchor = sample.anchor.take().map(|anchor| *anchor);
            match self
                .anchors
                .as_mut()
                // A blocked thread's stack says nothing of where it runs.
                .filter(|_| sample.weight > 0)
                .and_then(|anchors| anchors.note(thread, sample.time, sample.sp, anchor))
            {
                Some(anchor) => self.waiting.push((thread, anchor, sample)),
                None => self.count(thread, &sample),
            }
        }
        self.damage.extend(piece.damage);
    }

    /// Counts the cut stacks, under their callers where the reads agree on them.
    pub fn settle(&mut self, mut ballot: Ballot) {
        let (mut grafted, mut moved) = (FxHashMap::default(), FxHashMap::default());
        let partial = self.cct.root(Site::Special(Special::Partial));
        for (thread, anchor, mut sample) in std::mem::take(&mut self.waiting) {
            match ballot.callers(anchor) {
                Ok(callers) => {
                    let callers =
                        self.cct.graft(Some(&ballot.cct), callers, Cct::TOP, Cct::TOP, &mut grafted);
                    let joint = self.cct.site_id(Site::Joint);
                    let joint = self.cct.child(callers, joint);
                    (sample.node, sample.partial) =
                        (self.cct.graft(None, sample.node, partial, joint, &mut moved), None);
                    self.quality.completed += 1;
                }
                Err(cause) => sample.partial = cause.or(sample.partial),
            }
            self.count(thread, &sample);
        }
        self.damage.append(&mut ballot.damage);
    }

    /// Gives each bundle the costs of its samples. A map for every thread at once would be most of the memory.
    pub fn add_up(&mut self) {
        self.bundles.par_iter_mut().for_each(|bundle| {
            let mut sums = FxHashMap::<_, (u64, u64)>::default();
            for sample in &bundle.samples {
                let (weight, count) = sums.entry((sample.node, sample.metric)).or_default();
                (*weight, *count) = (weight.saturating_add(sample.weight), *count + 1);
            }
            let mut costs = Vec::with_capacity(2 * sums.len());
            for ((node, metric), (weight, count)) in sums {
                costs.extend([(node, metric, weight), (node, self.counter, count)]);
            }
            bundle.metrics = costs.into();
        });
    }

    fn count(&mut self, thread: ThreadId, sample: &Unwound) {
        let event = usize::from(sample.event);
        if self.state.counts[event].total().is_some_and(|(until, _)| sample.time <= until) {
            let sampled = self.sampled[event].entry(thread).or_default();
            *sampled = sampled.saturating_add(sample.weight);
        }
        let (time, metric) = (sample.time.saturating_sub(self.state.run.start), self.metrics[event]);
        self.touches.extend(sample.address.map(|address| {
            let (pid, at) = (sample.task.pid, self.bundles[thread.index()].samples.len());
            Touch { time: sample.time, pid, thread, sample: at, address: address.0, sp: sample.sp }
        }));
        self.bundles[thread.index()].samples.push(Sample {
            time,
            weight: sample.weight,
            node: sample.node,
            metric,
        });
        self.quality.samples += 1;
        if let Some(cause) = sample.partial {
            let refused = cause == Cause::TooDeep && self.state.unreadable.contains(&sample.task.pid);
            *self.quality.partial.entry(if refused { Cause::ReadRefused } else { cause }).or_default() += 1;
        }
    }
}
