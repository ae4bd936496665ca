//! Walks one thread's stacks, reusing the frames that have not changed since its previous sample.
//!
//! A frame of the previous walk is reused, with everything above it, when the walk from there could
//! not come out differently: its pc and sp are the same, so is every register that those frames
//! took from below, and every word that they asked for is unchanged in this copy. The caller
//! vouches for the mappings, by calling [`Walker::forget`] when they change.

use callgrove_format::arch::Arch;
use callgrove_format::stack::Snapshot;

use super::registers::{Registers, Use};
use super::rule::{Pc, Rule};
use crate::cct::{Cct, NodeId, Site, SiteId, Special};
use crate::quality::Cause;

/// The code that a process had at the time of a sample.
pub trait Code {
    /// The site of a frame at `pc`, and its rule; `None` if nothing was mapped there.
    fn locate(&mut self, pc: Pc, cct: &mut Cct) -> Option<(SiteId, &Rule)>;
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ProgramStart,
    ThreadStart,
    Partial(Cause),
}

/// What the frames from one upwards took from the registers that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Nothing,
    Register(u8, u64),
    /// Several registers, or one that could not be read. Too rare to be worth reusing.
    More,
}

#[derive(Clone, Copy, Debug)]
struct Frame {
    pc: Pc,
    sp: u64,
    need: Need,
    site: SiteId,
    node: NodeId,
}

#[derive(Default)]
pub struct Walker {
    /// The previous walk, outermost frame first.
    frames: Vec<Frame>,
    previous: Option<Previous>,
    /// The frames of this walk so far, innermost first.
    new: Vec<Frame>,
}

#[derive(Clone, Copy)]
struct Previous {
    ending: Ending,
    /// The end of the highest word that it asked for, and of its copy.
    reach: u64,
    copy_end: u64,
}

impl Walker {
    /// Makes the next walk start from scratch.
    pub fn forget(&mut self) {
        self.previous = None;
    }

    /// Adds a sample's user frames to `cct`, and returns the innermost.
    /// From `unchanged_from` upwards, its stack must be as in the previous call.
    pub fn walk(
        &mut self,
        arch: Arch,
        snapshot: &Snapshot,
        unchanged_from: u64,
        code: &mut impl Code,
        cct: &mut Cct,
    ) -> (NodeId, Ending) {
        let copy_end = snapshot.sp + snapshot.words.len() as u64 * 8;
        let previous =
            self.previous.filter(|old| old.copy_end == copy_end || old.reach <= old.copy_end.min(copy_end));
        if previous.is_none() {
            self.frames.clear();
        }
        self.new.clear();
        let mut registers = Registers::new(arch, snapshot);
        let mut left_stack = false;
        let ending = loop {
            if let Some(previous) = previous
                && !left_stack
                && registers.sp >= unchanged_from
                && self.joins_previous(&mut registers)
            {
                registers.reach = registers.reach.max(previous.reach);
                break previous.ending;
            }
            if let Some(ending) = self.step(&mut registers, &mut left_stack, code, cct) {
                self.frames.clear();
                break ending;
            }
        };
        self.previous = Some(Previous { ending, reach: registers.reach, copy_end }).filter(|_| !left_stack);

        let mut node = self.frames.last().map(|frame| frame.node).unwrap_or_else(|| {
            cct.root(match ending {
                Ending::ProgramStart => Site::ProgramStart,
                Ending::ThreadStart => Site::ThreadStart,
                Ending::Partial(_) => Site::Special(Special::Partial),
            })
        });
        for frame in self.new.iter().rev() {
            node = cct.child(node, frame.site);
            self.frames.push(Frame { node, ..*frame });
        }
        (node, ending)
    }

    /// Adds the current frame, and moves to its caller or says why there is none.
    #[inline]
    fn step(
        &mut self,
        registers: &mut Registers,
        left_stack: &mut bool,
        code: &mut impl Code,
        cct: &mut Cct,
    ) -> Option<Ending> {
        let (pc, sp) = (registers.pc, registers.sp);
        let frame = |site| Frame { pc, sp, need: Need::Nothing, site, node: Cct::TOP };
        let Some((site, rule)) = code.locate(pc, cct) else {
            if let Pc::Exact(_) = pc {
                self.new.push(frame(cct.site_id(Site::Unknown)));
            }
            return Some(Ending::Partial(Cause::UnknownCode));
        };
        self.new.push(frame(site));
        let step = match rule {
            Rule::ProgramStart => return Some(Ending::ProgramStart),
            Rule::ThreadStart => return Some(Ending::ThreadStart),
            _ if *left_stack => return Some(Ending::Partial(Cause::OtherStack)),
            Rule::Stop(cause) => return Some(Ending::Partial(*cause)),
            Rule::Step(step) => step,
        };
        let stepped = registers.step(step);
        self.note_uses(registers);
        *left_stack = registers.sp < sp;
        stepped.err().map(Ending::Partial)
    }

    #[inline]
    fn note_uses(&mut self, registers: &mut Registers) {
        for Use { register, value, since } in registers.uses.drain(..) {
            let need = value.map_or(Need::More, |value| Need::Register(register, value));
            for frame in self.new[since..].iter_mut().rev() {
                frame.need =
                    if frame.need == Need::Nothing || frame.need == need { need } else { Need::More };
            }
        }
    }

    /// Drops the previous walk's frames below this one, and says whether the next is this one.
    #[inline]
    fn joins_previous(&mut self, registers: &mut Registers) -> bool {
        while self.frames.pop_if(|old| old.sp < registers.sp).is_some() {}
        let Some(old) = self.frames.last().filter(|old| (old.pc, old.sp) == (registers.pc, registers.sp))
        else {
            return false;
        };
        let same = match old.need {
            Need::Nothing => true,
            Need::Register(register, value) => registers.read(register) == Ok(value),
            Need::More => false,
        };
        if same {
            self.note_uses(registers);
        }
        registers.uses.clear();
        same
    }
}
