//! Walks one thread's stacks, reusing the frames that have not changed since its previous sample.
//!
//! A frame of the previous walk is reused, with everything above it, when the walk from there could
//! not come out differently: its pc and sp are the same, so is every register that those frames
//! took from below, and every word that they asked for is unchanged in this copy. The caller
//! vouches for the mappings, by calling [`Walker::forget`] when they change.

use callgrove_format::arch::Arch;
use callgrove_format::stack::Snapshot;

use super::registers::{Registers, Use};
use super::rule::{Pc, Rule, Step, Trust};
use crate::cct::{Cct, NodeId, Site, SiteId, Special};
use crate::quality::Cause;

/// The code that a process had at the time of a sample.
pub trait Code {
    /// The site of a frame at `pc`, and its rule; `None` if nothing was mapped there.
    fn locate(&mut self, pc: Pc, cct: &mut Cct) -> Option<(SiteId, &Rule)>;

    /// False if the address is known not to be one that a call, or the kernel, would return to.
    fn follows_call(&self, return_address: u64) -> bool;

    /// How far above its stack pointer the frame at `pc` has its frame pointer, if its code tells.
    fn frame_pointer_offset(&mut self, _pc: Pc) -> Option<u64> {
        None
    }

    /// Whether a frame is known to lie between the one at `callee` and the one that it seems to return to.
    fn skips_caller(&mut self, _callee: Pc, _return_address: u64) -> bool {
        false
    }
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    ProgramStart,
    ThreadStart,
    Partial(Cause),
}

/// The last frame of a walk that could go on, given more of the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub pc: Pc,
    pub site: SiteId,
    /// Where on the stack the pc was found, if it was.
    pub slot: Option<u64>,
    pub sp: u64,
    /// Zero if unknown.
    pub fp: u64,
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
    sp_is_bound: bool,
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
    cut: Option<Cut>,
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
        (self.previous, self.cut) = (None, None);
    }

    /// Where the last walk ran out of stack, if it did.
    pub fn cut(&self) -> Option<Cut> {
        self.cut
    }

    /// Walks on from a frame at `pc`. The stack must be the same as in the previous call, from the lower sp up.
    pub fn resume(
        &mut self,
        arch: Arch,
        from: &Snapshot,
        pc: Pc,
        code: &mut impl Code,
        cct: &mut Cct,
    ) -> (NodeId, Ending) {
        self.walk_from(Registers::new(arch, from, pc), from, 0, code, cct)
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
        self.walk_from(
            Registers::new(arch, snapshot, Pc::Exact(snapshot.pc)),
            snapshot,
            unchanged_from,
            code,
            cct,
        )
    }

    fn walk_from(
        &mut self,
        mut registers: Registers,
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
        let (mut left_stack, old_cut) = (false, self.cut.take());
        let ending = loop {
            if let Some(previous) = previous
                && !left_stack
                && registers.sp >= unchanged_from
                && self.joins_previous(&mut registers)
            {
                registers.reach = registers.reach.max(previous.reach);
                // If this is the cut frame itself, its pc may have come from elsewhere this time.
                let slot = |cut: Cut| if self.frames.len() == 1 { registers.pc_slot } else { cut.slot };
                self.cut = old_cut.map(|cut| Cut { slot: slot(cut), ..cut });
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
        let (pc, sp, sp_is_bound) = (registers.pc, registers.sp, registers.sp_is_bound);
        let frame = |site| Frame { pc, sp, sp_is_bound, need: Need::Nothing, site, node: Cct::TOP };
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
            Rule::Stop(cause) => return Some(Ending::Partial(*cause)),
            Rule::Step(step) => step,
        };
        let inferred = step.trust != Trust::Table;
        let by_frame_pointer = step.trust == Trust::FramePointer;
        let mut stepped = if *left_stack { Err(Cause::OtherStack) } else { registers.step(step) };
        if stepped == Err(Cause::BadFrame) && !inferred && registers.lacks_frame_pointer(step) {
            let step = step.clone();
            stepped = step_without_frame_pointer(registers, &step, code);
        }
        if matches!(stepped, Err(Cause::TooDeep | Cause::OtherStack)) && !sp_is_bound {
            self.cut = Some(Cut { pc, site, slot: registers.pc_slot, sp, fp: registers.frame_pointer() });
        }
        self.note_uses(registers);
        *left_stack |= registers.sp < sp;
        match stepped {
            Ok(()) if by_frame_pointer && code.skips_caller(pc, registers.pc.value()) => {
                Some(Ending::Partial(Cause::NoUnwindInfo))
            }
            Ok(()) if !inferred || code.follows_call(registers.pc.value()) => None,
            Ok(()) | Err(Cause::BadFrame) if inferred => Some(Ending::Partial(Cause::NoUnwindInfo)),
            stepped => stepped.err().map(Ending::Partial),
        }
    }

    #[inline]
    fn note_uses(&mut self, registers: &mut Registers) {
        for &Use { register, value, since } in &registers.uses {
            let need = value.map_or(Need::More, |value| Need::Register(register, value));
            for frame in self.new[since..].iter_mut().rev() {
                frame.need =
                    if frame.need == Need::Nothing || frame.need == need { need } else { Need::More };
            }
        }
        registers.uses.clear();
    }

    /// Drops the previous walk's frames below this one, and says whether the next is this one.
    #[inline]
    fn joins_previous(&mut self, registers: &mut Registers) -> bool {
        while self.frames.pop_if(|old| old.sp < registers.sp).is_some() {}
        let Some(old) = self.frames.last().filter(|old| {
            (old.pc, old.sp, old.sp_is_bound) == (registers.pc, registers.sp, registers.sp_is_bound)
        }) else {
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

/// The kernel does not tell a blocked thread's frame pointer, so it is derived, and the result is checked.
#[cold]
fn step_without_frame_pointer(
    registers: &mut Registers,
    step: &Step,
    code: &mut impl Code,
) -> Result<(), Cause> {
    registers.assume_frame_pointer(code.frame_pointer_offset(registers.pc).ok_or(Cause::NoFramePointer)?);
    registers.step(step)?;
    if code.follows_call(registers.pc.value()) { Ok(()) } else { Err(Cause::NoFramePointer) }
}
