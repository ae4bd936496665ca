//! Unwinds some chunks of samples into a tree of its own.

use std::sync::Arc;

use callgrove_format::Malformed;
use callgrove_format::address::Address;
use callgrove_format::batch::{BatchReader, Entry, Sample, UserState};
use callgrove_format::chunk::{Chunk, Damage, TraceFile};
use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

use super::code::CodeCache;
use super::deep::{Anchor, Mark};
use super::spaces::Version;
use super::state::State;
use crate::cct::{Cct, NodeId, Site, Special, ThreadId};
use crate::limits::SAMPLES_PER_BYTE;
use crate::module::Module;
use crate::quality::Cause;
use crate::unwind::{Code, Ending, Pc, Rule, Walker};

/// A sample with its call path.
pub struct Unwound {
    pub task: Task,
    /// `None` if the state chunks do not mention it.
    pub thread: Option<ThreadId>,
    pub time: u64,
    pub event: u16,
    pub weight: u64,
    pub sp: u64,
    pub address: Option<Address>,
    pub node: NodeId,
    pub partial: Option<Cause>,
    /// The frame at which it was cut, and that frame's pc.
    pub anchor: Option<Box<(Anchor, Pc)>>,
}

/// Some chunks, unwound.
#[derive(Default)]
pub struct Piece {
    pub cct: Cct,
    pub samples: Vec<Unwound>,
    pub damage: Vec<Damage>,
}

impl Piece {
    pub fn unwind(trace: &TraceFile, chunks: &[&Chunk], state: &State, modules: &[Arc<Module>]) -> Self {
        let mut unwinder = Unwinder::new(state, modules);
        let mut read = |chunk: &Chunk, payload: &[u8]| {
            unwinder.walkers.clear();
            let stored = chunk.bytes().end - chunk.bytes().start;
            let most = unwinder.piece.samples.len() + SAMPLES_PER_BYTE * stored as usize;
            let mut reader = BatchReader::<Sample>::new(payload);
            while let Some(entry) = reader.read()? {
                if usize::from(entry.head.event) >= state.run.events.len() {
                    return Err(Malformed::Record);
                }
                if unwinder.piece.samples.len() == most {
                    return Err(Malformed::TooLarge);
                }
                unwinder.add(entry);
            }
            Ok(())
        };
        let damage = chunks
            .iter()
            .filter_map(|chunk| super::with_payload(trace, chunk, |payload| read(chunk, payload)).err())
            .collect();
        Self { damage, ..unwinder.piece }
    }
}

/// Makes a piece.
pub struct Unwinder<'a> {
    state: &'a State,
    code: CodeCache<'a>,
    walkers: FxHashMap<u32, (Option<Version>, Walker)>,
    pub piece: Piece,
}

impl<'a> Unwinder<'a> {
    pub fn new(state: &'a State, modules: &'a [Arc<Module>]) -> Self {
        Self {
            state,
            code: CodeCache::new(state, modules),
            walkers: FxHashMap::default(),
            piece: Piece::default(),
        }
    }

    /// Adds a sample that has registers and a stack.
    #[inline]
    pub fn add(&mut self, Entry { head, time, snapshot, unchanged_from }: Entry<Sample>) {
        let Self { state, code, walkers, piece: Piece { cct, samples, .. } } = self;
        let Sample { task, event, weight, user, address, .. } = head;
        code.version = state.spaces.version(task.pid, time);
        let (version, walker) = walkers.entry(task.tid).or_default();
        // During `exec` the registers are still the old program's, whose code and stack are gone.
        let in_exec = snapshot.words.is_empty()
            && !snapshot.kernel.is_empty()
            && code.site(snapshot.pc) == Site::Unknown;
        let in_exec_of_program = in_exec && user != UserState::None;
        let user = if in_exec { UserState::None } else { user };
        if std::mem::replace(version, code.version) != code.version
            || matches!(user, UserState::None | UserState::Compat)
        {
            walker.forget();
        }
        let (node, partial) = match user {
            // A kernel thread has no other frames.
            UserState::None
                if code.version.is_none() && !snapshot.kernel.is_empty() && !in_exec_of_program =>
            {
                (cct.root(Site::ThreadStart), None)
            }
            UserState::None => (cct.root(Site::Special(Special::Partial)), Some(Cause::NoUserStack)),
            UserState::Compat => {
                let (root, site) =
                    (cct.root(Site::Special(Special::Partial)), cct.site_id(code.site(snapshot.pc)));
                (cct.child(root, site), Some(Cause::Compat))
            }
            _ => match walker.walk(state.run.arch, &snapshot, unchanged_from, code, cct) {
                // The whole stack was there, so a frame beyond it is on another.
                (node, Ending::Partial(Cause::TooDeep)) if user == UserState::Whole => {
                    (node, Some(Cause::OtherStack))
                }
                (node, Ending::Partial(cause)) => (node, Some(cause)),
                (node, _) => (node, None),
            },
        };
        let thread = state.by_tid.at(task.tid, time);
        let anchor = thread.zip(walker.cut()).and_then(|(thread, cut)| {
            let mark = match cut.slot {
                Some(slot) => Mark::Slot(slot, cut.pc, cct.site(cut.site)),
                None if cut.sp == snapshot.sp && cut.pc == Pc::Exact(snapshot.pc) => {
                    Mark::Innermost(code.rule(cut.pc)?)
                }
                None => return None,
            };
            Some(Box::new((Anchor { thread, sp: cut.sp, fp: cut.fp, mark }, cut.pc)))
        });
        let node = add_kernel_frames(cct, node, snapshot.kernel);
        samples.push(Unwound {
            task,
            thread,
            time,
            event,
            weight,
            sp: snapshot.sp,
            address,
            node,
            partial,
            anchor,
        });
    }

    /// Adds one whose frames were found for it, innermost first. Unless they reach a root, `cause` is why not.
    pub fn add_chain(&mut self, head: Sample, time: u64, kernel: &[u64], user: &[u64], cause: Cause) {
        let (Self { state, code, piece: Piece { cct, samples, .. }, .. }, Sample { task, event, weight, .. }) =
            (self, head);
        code.version = state.spaces.version(task.pid, time);
        let pc = |(depth, &address): (usize, &u64)| {
            if depth == 0 { Pc::Exact(address) } else { Pc::Return(address) }
        };
        // Code with no frame pointer sends the kernel astray, and nothing after that is a caller.
        let sites = user.iter().enumerate().map(pc).map(|pc| (pc, code.site(pc.within())));
        let sites: Vec<_> =
            sites.take_while(|&(pc, site)| site != Site::Unknown || matches!(pc, Pc::Exact(_))).collect();
        let is_kernel_thread = code.version.is_none() && kernel.len() > 1;
        let root = match sites.last().map(|&(pc, _)| code.locate(pc, cct).map(|(_, rule)| rule)) {
            Some(Some(Rule::ProgramStart)) => Some(Site::ProgramStart),
            Some(Some(Rule::ThreadStart)) => Some(Site::ThreadStart),
            None if is_kernel_thread => Some(Site::ThreadStart),
            _ => None,
        };
        let node = sites.into_iter().rfold(
            cct.root(root.unwrap_or(Site::Special(Special::Partial))),
            |parent, (_, site)| {
                let site = cct.site_id(site);
                cct.child(parent, site)
            },
        );
        let (thread, node) = (state.by_tid.at(task.tid, time), add_kernel_frames(cct, node, kernel));
        let partial = root.is_none().then_some(cause);
        samples.push(Unwound {
            task,
            thread,
            time,
            event,
            weight,
            sp: 0,
            address: None,
            node,
            partial,
            anchor: None,
        });
    }
}

#[inline]
fn add_kernel_frames(cct: &mut Cct, node: NodeId, frames: &[u64]) -> NodeId {
    frames.iter().enumerate().rfold(node, |parent, (depth, &address)| {
        let site = cct.site_id(Site::Kernel(Address(address.wrapping_sub(u64::from(depth > 0)))));
        cct.child(parent, site)
    })
}
