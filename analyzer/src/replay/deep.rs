//! Completes stacks that are deeper than their copy, from the recorder's separate reads.
//!
//! A cut stack's *anchor* is its last unwound frame. A read passes through the anchor if it has the
//! same return address at the same stack address. The stack is continued only if, over the thread's
//! whole run, every read that passes through reaches the root by the same callers, and enough of
//! them are *live*: the thread was running, with its samples just before and after at or below the
//! anchor. Other reads may veto but do not count, since dead frames linger below the stack pointer.
//! A vote among nearby reads would complete more stacks, and invent some.
//!
//! One kind of read has no vote: it is not live, and its walk runs into a word that is no return
//! address or off the read's end. Dead frames look like that once the thread has returned and used
//! their callers' room again, as it does to exit. A walk that stops in real code, such as code with
//! no tables, may have found another caller, and vetoes.
//!
//! An innermost frame that is larger than the copy has no return address to match. A read passes
//! through such an anchor if the sample just before or after it has that anchor.

use std::collections::BTreeMap;
use std::sync::Arc;

use callgrove_format::Malformed;
use callgrove_format::arch::REGISTERS;
use callgrove_format::batch::{BatchReader, Entry, StackRead};
use callgrove_format::chunk::{Chunk, Damage, TraceFile};
use callgrove_format::stack::{MAX_WORDS, Snapshot};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::code::CodeCache;
use super::state::State;
use crate::cct::{Cct, NodeId, Site, ThreadId};
use crate::ids::{Id, Interner, id};
use crate::module::Module;
use crate::quality::Cause;
use crate::unwind::{Ending, Pc, Rule, Walker};

/// How many live reads must agree.
const LEAST_LIVE: u32 = 4;
/// A thread whose samples around a read are more than this many periods apart was not running.
/// Reads of a thread that waits all show the same, and say little about where it runs.
const LONGEST_GAP: u64 = 4;
/// The period to go by where no event is a clock.
const USUAL_PERIOD: u64 = 1_000_000;

id! {
    /// A distinct [`Anchor`].
    AnchorId
}

/// The frame at which a stack was cut.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Anchor {
    pub thread: ThreadId,
    pub sp: u64,
    pub fp: u64,
    pub mark: Mark,
}

/// What shows that a read passes through an anchor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// This stack address holds the anchor's pc, which is at this site.
    Slot(u64, Pc, Site),
    /// Nothing, as the anchor is an innermost frame. It has this rule.
    Innermost(Arc<Rule>),
}

/// When a sample was taken, its stack pointer, and its anchor if it has one.
type Footprint = (u64, u64, Option<AnchorId>);

/// The anchors of one stack address, by the word there.
type ByWord = FxHashMap<u64, SmallVec<[AnchorId; 1]>>;

/// What the samples tell about anchors.
#[derive(Default)]
pub struct Anchors {
    anchors: Interner<AnchorId, Anchor>,
    /// For each anchor, the pc of one of the samples that have it.
    pcs: Vec<Pc>,
    /// By thread and stack address.
    by_slot: BTreeMap<(ThreadId, u64), ByWord>,
    footprints: FxHashMap<ThreadId, Vec<Footprint>>,
}

/// What the reads say about one anchor.
#[derive(Clone, Copy, Debug)]
enum Vote {
    Agree { callers: NodeId, live: u32 },
    Veto,
}

/// The votes of some reads. The callers are paths of its own tree.
#[derive(Default)]
pub struct Ballot {
    pub cct: Cct,
    votes: FxHashMap<AnchorId, Vote>,
    pub damage: Vec<Damage>,
}

impl Anchors {
    /// Notes a sample, in the order of time.
    pub fn note(
        &mut self,
        thread: ThreadId,
        time: u64,
        sp: u64,
        anchor: Option<(Anchor, Pc)>,
    ) -> Option<AnchorId> {
        let id = anchor.map(|(anchor, pc)| {
            let id: AnchorId = self.anchors.intern(anchor);
            if id.index() == self.pcs.len() {
                self.pcs.push(pc);
                if let Mark::Slot(slot, pc, _) = self.anchors[id].mark {
                    self.by_slot.entry((thread, slot)).or_default().entry(pc.value()).or_default().push(id);
                }
            }
            id
        });
        self.footprints.entry(thread).or_default().push((time, sp, id));
        id
    }

    pub fn is_empty(&self) -> bool {
        self.pcs.is_empty()
    }

    /// The votes of one chunk of reads.
    pub fn poll(&self, trace: &TraceFile, chunk: &Chunk, state: &State, modules: &[Arc<Module>]) -> Ballot {
        let mut ballot = Ballot::default();
        let read =
            super::with_payload(trace, chunk, |payload| self.read(payload, state, modules, &mut ballot));
        ballot.damage.extend(read.err());
        ballot
    }

    fn read(
        &self,
        payload: &[u8],
        state: &State,
        modules: &[Arc<Module>],
        ballot: &mut Ballot,
    ) -> Result<(), Malformed> {
        let (arch, mut reader) = (state.run.arch, BatchReader::<StackRead>::new(payload));
        let (mut code, mut walker) = (CodeCache::new(state, modules), Walker::default());
        let longest_gap = LONGEST_GAP
            .saturating_mul(state.clock_event().map_or(USUAL_PERIOD, |event| state.run.events[event].period));
        // The anchors that a read passes through, and the time of a read of a signal stack that found some.
        let (mut passed, mut begun) = (Vec::<AnchorId>::new(), None);
        while let Some(Entry { head, time, snapshot, .. }) = reader.read()? {
            let Some((thread, footprints)) =
                state.by_tid.at(head.task.tid, time).and_then(|id| Some((id, self.footprints.get(&id)?)))
            else {
                continue;
            };
            if begun.take() != Some(time) {
                passed.clear();
            }
            let end = snapshot.sp + 8 * snapshot.words.len() as u64;
            for ((_, slot), anchors) in self.by_slot.range((thread, snapshot.sp)..(thread, end)) {
                passed.extend(
                    anchors.get(&snapshot.words[(slot - snapshot.sp) as usize / 8]).into_iter().flatten(),
                );
            }
            if head.signal_stack {
                begun = Some(time);
                continue;
            }
            let next = footprints.partition_point(|&(sampled, ..)| sampled <= time);
            let neighbours = &footprints[next.saturating_sub(1)..footprints.len().min(next + 1)];
            let innermost = neighbours.iter().filter_map(|&(.., anchor)| anchor);
            passed.extend(innermost.filter(|&id| matches!(self.anchors[id].mark, Mark::Innermost(_))));
            // Outermost first, so that each walk ends where the one before began.
            passed.sort_unstable_by_key(|&id| std::cmp::Reverse((self.anchors[id].sp, id)));
            passed.dedup();

            code.version = state.spaces.version(head.task.pid, time);
            walker.forget();
            for &id in &passed {
                let anchor = &self.anchors[id];
                let Some(words) = anchor
                    .sp
                    .checked_sub(snapshot.sp)
                    .and_then(|skipped| snapshot.words.get(skipped as usize / 8..))
                else {
                    continue;
                };
                let (pc, mut registers) = (self.pcs[id.index()], [0; REGISTERS]);
                registers[arch.fp()] = anchor.fp;
                let from =
                    Snapshot { pc: pc.value(), sp: anchor.sp, registers: &registers, words, kernel: &[] };
                let (node, ending) = walker.resume(arch, &from, pc, &mut code, &mut ballot.cct);
                let node = ballot.cct.node(node);
                let (same_code, floor) = match anchor.mark {
                    // A signal frame's slot is on another stack than its anchor, and that is where the thread must be.
                    Mark::Slot(slot, Pc::Exact(_), site) => (ballot.cct.site(node.site) == site, slot),
                    Mark::Slot(_, _, site) => (ballot.cct.site(node.site) == site, anchor.sp),
                    Mark::Innermost(_) => (true, anchor.sp),
                };
                let below = |&(_, sp, _): &Footprint| {
                    floor.checked_sub(sp).is_some_and(|depth| depth <= MAX_WORDS as u64 * 8)
                };
                let live = matches!(neighbours, [before, after] if after.0.wrapping_sub(before.0) <= longest_gap && below(before) && below(after));
                let vote = match ending {
                    Ending::Partial(Cause::BadFrame | Cause::UnknownCode | Cause::TooDeep) if !live => {
                        continue;
                    }
                    Ending::ProgramStart | Ending::ThreadStart if same_code => {
                        Vote::Agree { callers: node.parent, live: live.into() }
                    }
                    _ => Vote::Veto,
                };
                ballot.cast(id, vote);
            }
        }
        Ok(())
    }
}

impl Ballot {
    fn cast(&mut self, anchor: AnchorId, vote: Vote) {
        let tally = |old: &mut Vote| {
            *old = match (*old, vote) {
                (Vote::Agree { callers, live }, Vote::Agree { callers: others, live: more })
                    if callers == others =>
                {
                    Vote::Agree { callers, live: live.saturating_add(more) }
                }
                _ => Vote::Veto,
            }
        };
        self.votes.entry(anchor).and_modify(tally).or_insert(vote);
    }

    pub fn merge(&mut self, mut other: Self) {
        let renumber = self.cct.absorb(&other.cct);
        for (anchor, mut vote) in other.votes {
            if let Vote::Agree { callers, .. } = &mut vote {
                *callers = renumber(*callers);
            }
            self.cast(anchor, vote);
        }
        self.damage.append(&mut other.damage);
    }

    /// The anchor's callers, or why they are not known; `None` for too few reads.
    pub fn callers(&self, anchor: AnchorId) -> Result<NodeId, Option<Cause>> {
        match self.votes.get(&anchor) {
            Some(&Vote::Agree { callers, live: LEAST_LIVE.. }) => Ok(callers),
            Some(Vote::Veto) => Err(Some(Cause::CallersVary)),
            _ => Err(None),
        }
    }
}
