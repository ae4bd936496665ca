//! Unwinds one chunk of samples into a tree of its own, and adds such pieces up.

use callgrove_format::Malformed;
use callgrove_format::address::Address;
use callgrove_format::batch::{BatchReader, Entry, Sample, UserState};
use callgrove_format::chunk::{Chunk, Damage, TraceFile};
use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

use super::code::CodeCache;
use super::spaces::Version;
use super::state::State;
use crate::cct::{Bundle, Cct, NodeId, Site, Special, Thread, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::module::Module;
use crate::quality::{Cause, Quality};
use crate::unwind::{Ending, Walker};

struct Unwound {
    task: Task,
    thread: Option<ThreadId>,
    time: u64,
    event: u16,
    weight: u64,
    node: NodeId,
    partial: Option<Cause>,
}

/// One chunk, unwound.
#[derive(Default)]
pub struct Piece {
    cct: Cct,
    samples: Vec<Unwound>,
    damage: Option<Damage>,
}

impl Piece {
    pub fn unwind(trace: &TraceFile, chunk: &Chunk, state: &State, modules: &[Module]) -> Self {
        let mut piece = Self::default();
        piece.damage = match trace.payload(chunk) {
            Ok(payload) => piece.read(&payload, state, modules).err().map(|error| chunk.damaged(error)),
            Err(error) => Some(chunk.damaged(error)),
        };
        piece
    }

    fn read(&mut self, payload: &[u8], state: &State, modules: &[Module]) -> Result<(), Malformed> {
        let mut reader = BatchReader::<Sample>::new(payload);
        let mut code = CodeCache::new(&state.spaces, modules);
        let mut walkers = FxHashMap::<u32, (Option<Version>, Walker)>::default();
        let cct = &mut self.cct;
        while let Some(Entry { head, time, snapshot, unchanged_from }) = reader.read()? {
            if usize::from(head.event) >= state.run.events.len() {
                return Err(Malformed::Record);
            }
            code.version = state.spaces.version(head.task.pid, time);
            let (version, walker) = walkers.entry(head.task.tid).or_default();
            let unwindable = matches!(head.user, UserState::Whole | UserState::Cut);
            if std::mem::replace(version, code.version) != code.version || !unwindable {
                walker.forget();
            }
            // During `exec` the registers are still the old program's, whose code and stack are gone.
            let in_exec = snapshot.words.is_empty()
                && !snapshot.kernel.is_empty()
                && code.site(snapshot.pc) == Site::Unknown;
            let (mut node, partial) = match head.user {
                user if user == UserState::None || in_exec => {
                    walker.forget();
                    (cct.root(Site::Special(Special::Partial)), Some(Cause::NoUserStack))
                }
                UserState::Compat => {
                    let (root, site) =
                        (cct.root(Site::Special(Special::Partial)), cct.site_id(code.site(snapshot.pc)));
                    (cct.child(root, site), Some(Cause::Compat))
                }
                user => match walker.walk(state.run.arch, &snapshot, unchanged_from, &mut code, cct) {
                    // The whole stack was there, so a frame beyond it is on another.
                    (node, Ending::Partial(Cause::TooDeep)) if user == UserState::Whole => {
                        (node, Some(Cause::OtherStack))
                    }
                    (node, Ending::Partial(cause)) => (node, Some(cause)),
                    (node, _) => (node, None),
                },
            };
            for (depth, &address) in snapshot.kernel.iter().enumerate().rev() {
                let site = cct.site_id(Site::Kernel(Address(address.wrapping_sub(u64::from(depth > 0)))));
                node = cct.child(node, site);
            }
            let (task, thread) = (head.task, state.by_tid.at(head.task.tid, time));
            self.samples.push(Unwound {
                task,
                thread,
                time,
                event: head.event,
                weight: head.weight,
                node,
                partial,
            });
        }
        Ok(())
    }
}

/// The profile so far.
pub struct Accumulator {
    pub cct: Cct,
    pub bundles: Vec<Bundle>,
    pub quality: Quality,
    pub damage: Vec<Damage>,
    /// For each event and thread, the weight of the samples that its last total covers.
    pub sampled: Vec<FxHashMap<ThreadId, u64>>,
    totals_at: Vec<u64>,
    /// The threads that have samples but no other record.
    strangers: FxHashMap<Task, ThreadId>,
}

impl Accumulator {
    pub fn new(state: &State) -> Self {
        Self {
            cct: Cct::default(),
            bundles: state
                .threads
                .iter()
                .map(|thread| Bundle { thread: thread.clone(), ..Bundle::default() })
                .collect(),
            quality: Quality::default(),
            damage: Vec::new(),
            sampled: vec![FxHashMap::default(); state.counts.len()],
            totals_at: state.counts.iter().map(|counts| counts.total.map_or(0, |(time, _)| time)).collect(),
            strangers: FxHashMap::default(),
        }
    }

    /// The bundle of a thread that the state chunks do not mention.
    pub fn stranger(&mut self, task: Task) -> ThreadId {
        *self.strangers.entry(task).or_insert_with(|| {
            let thread = Thread { pid: task.pid, tid: task.tid, ..Thread::default() };
            self.bundles.push(Bundle { thread, ..Bundle::default() });
            ThreadId::at(self.bundles.len() - 1)
        })
    }

    /// Charges `amount` of an event to a node.
    pub fn charge(&mut self, thread: ThreadId, node: NodeId, event: usize, amount: u64) {
        self.bundles[thread.index()].metrics.increment(node, MetricId::at(event), amount);
        if event == 0 {
            self.quality.total = self.quality.total.saturating_add(amount);
        }
    }

    pub fn merge(&mut self, piece: Piece) {
        let renumber = self.cct.absorb(&piece.cct);
        let samples_metric = MetricId::at(self.sampled.len());
        for sample in piece.samples {
            let thread = sample.thread.unwrap_or_else(|| self.stranger(sample.task));
            let (node, event) = (renumber(sample.node), usize::from(sample.event));
            self.charge(thread, node, event, sample.weight);
            self.bundles[thread.index()].metrics.increment(node, samples_metric, 1);
            if sample.time <= self.totals_at[event] {
                let sampled = self.sampled[event].entry(thread).or_default();
                *sampled = sampled.saturating_add(sample.weight);
            }
            self.quality.samples += 1;
            if let Some(cause) = sample.partial {
                *self.quality.partial.entry(cause).or_default() += 1;
            }
        }
        self.damage.extend(piece.damage);
    }
}
