//! Unwinds one chunk of samples into a tree of its own.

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
use crate::module::Module;
use crate::quality::Cause;
use crate::unwind::{Ending, Pc, Walker};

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

/// One chunk, unwound.
#[derive(Default)]
pub struct Piece {
    pub cct: Cct,
    pub samples: Vec<Unwound>,
    pub damage: Option<Damage>,
}

impl Piece {
    pub fn unwind(trace: &TraceFile, chunk: &Chunk, state: &State, modules: &[Module]) -> Self {
        let mut piece = Self::default();
        piece.damage = super::with_payload(trace, chunk, |payload| piece.read(payload, state, modules)).err();
        piece
    }

    fn read(&mut self, payload: &[u8], state: &State, modules: &[Module]) -> Result<(), Malformed> {
        let mut reader = BatchReader::<Sample>::new(payload);
        let mut code = CodeCache::new(state, modules);
        let mut walkers = FxHashMap::<u32, (Option<Version>, Walker)>::default();
        let cct = &mut self.cct;
        while let Some(Entry { head, time, snapshot, unchanged_from }) = reader.read()? {
            let Sample { task, event, weight, user, address, .. } = head;
            if usize::from(event) >= state.run.events.len() {
                return Err(Malformed::Record);
            }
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
            let (mut node, partial) = match user {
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
                _ => match walker.walk(state.run.arch, &snapshot, unchanged_from, &mut code, cct) {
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
            for (depth, &address) in snapshot.kernel.iter().enumerate().rev() {
                let site = cct.site_id(Site::Kernel(Address(address.wrapping_sub(u64::from(depth > 0)))));
                node = cct.child(node, site);
            }
            self.samples.push(Unwound {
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
        Ok(())
    }
}
