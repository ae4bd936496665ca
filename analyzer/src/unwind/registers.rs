//! The registers of the frame being unwound, and the one step that turns them into its caller's.
//!
//! Saved registers are read only when a rule asks for them, which is rare. Each remembers which
//! frame it has been unchanged since, so the walker can tell which frames depend on it.

use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::stack::Snapshot;
use smallvec::SmallVec;

use super::expression::Input;
use super::rule::{Base, Pc, Recipe, Step, Trust};
use crate::isa;
use crate::quality::Cause;

#[derive(Clone, Copy, Debug)]
enum Place {
    Unknown,
    Value(u64),
    Saved(u64),
}

/// A rule used a register that has had this value since the frame at depth `since`.
#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub register: u8,
    pub value: Result<u64, Cause>,
    pub since: usize,
}

pub struct Registers<'a> {
    arch: Arch,
    stack: &'a [u64],
    stack_start: u64,
    pub pc: Pc,
    pub sp: u64,
    /// Whether the stack pointer may really be higher, after a step by [`Trust::FramePointer`].
    pub sp_is_bound: bool,
    /// Where on the stack the pc was found, if it was.
    pub pc_slot: Option<u64>,
    /// How many frames lie below this one.
    depth: usize,
    general: [(Place, u32); REGISTERS],
    /// The end of the highest word that was asked for, whether or not the copy has it.
    pub reach: u64,
    /// The uses since the walker last took them.
    pub uses: SmallVec<[Use; 4]>,
}

impl<'a> Registers<'a> {
    pub fn new(arch: Arch, snapshot: &Snapshot<'a>, pc: Pc) -> Self {
        let &Snapshot { sp, registers, words, .. } = snapshot;
        let general = registers.map(|value| (Place::Value(value), 0));
        Self {
            arch,
            stack: words,
            stack_start: sp,
            pc,
            sp_is_bound: false,
            pc_slot: None,
            sp,
            depth: 0,
            general,
            reach: 0,
            uses: SmallVec::new(),
        }
    }

    /// Words below the frame's stack pointer are dead, so no frame depends on a word below it.
    #[inline]
    fn word(&mut self, address: u64, floor: u64) -> Result<u64, Cause> {
        if address < floor || !address.is_multiple_of(8) {
            return Err(Cause::BadFrame);
        }
        self.reach = self.reach.max(address.saturating_add(8));
        self.stack.get((address.wrapping_sub(self.stack_start) / 8) as usize).copied().ok_or(Cause::TooDeep)
    }

    /// A register's value in this frame.
    #[inline]
    pub fn read(&mut self, register: u8) -> Result<u64, Cause> {
        if usize::from(register) == self.arch.sp() {
            return Ok(self.sp);
        }
        self.read_general(register)
    }

    /// The frame pointer's value in this frame, or zero.
    pub fn frame_pointer(&mut self) -> u64 {
        self.read(self.arch.fp() as u8).unwrap_or(0)
    }

    /// Whether `step` goes by the frame pointer, and that is not known.
    pub fn lacks_frame_pointer(&mut self, step: &Step) -> bool {
        let fp = self.arch.fp() as u8;
        matches!(step.cfa, Recipe::Sum(base, _) if base == Base::Register(fp)) && self.read(fp) == Ok(0)
    }

    /// Takes the frame pointer to be `offset` above the stack pointer. That depends on no frame below.
    pub fn assume_frame_pointer(&mut self, offset: u64) {
        self.general[self.arch.fp()] = (Place::Value(self.sp.wrapping_add(offset)), self.depth as u32 + 1);
    }

    fn read_general(&mut self, register: u8) -> Result<u64, Cause> {
        let &(place, since) = self.general.get(usize::from(register)).ok_or(Cause::BadFrame)?;
        let value = match place {
            Place::Unknown => Err(Cause::BadFrame),
            Place::Value(value) => Ok(value),
            Place::Saved(address) => self.word(address, self.stack_start),
        };
        self.uses.push(Use { register, value, since: since as usize });
        value
    }

    #[inline]
    fn place(&mut self, recipe: &Recipe, cfa: Option<u64>) -> Result<Place, Cause> {
        let (Recipe::Sum(base, offset) | Recipe::Load(base, offset)) = *recipe else {
            return self.computed(recipe, cfa);
        };
        let base = match base {
            Base::Cfa => cfa.ok_or(Cause::BadFrame)?,
            Base::Register(register) => self.read(register)?,
        };
        let sum = base.wrapping_add_signed(offset.into());
        Ok(if matches!(recipe, Recipe::Sum(..)) { Place::Value(sum) } else { Place::Saved(sum) })
    }

    #[cold]
    fn computed(&mut self, recipe: &Recipe, cfa: Option<u64>) -> Result<Place, Cause> {
        let (Recipe::Computed(expression) | Recipe::LoadComputed(expression)) = recipe else {
            return Ok(Place::Unknown);
        };
        let result = expression.evaluate(cfa, |input| match input {
            Input::Register(16) if self.arch == Arch::X86_64 => Ok(self.pc.value()),
            Input::Register(register) => self.read(register.try_into().map_err(|_| Cause::BadFrame)?),
            Input::Word(address) => self.word(address, self.sp),
        })?;
        Ok(if matches!(recipe, Recipe::Computed(_)) { Place::Value(result) } else { Place::Saved(result) })
    }

    #[inline]
    fn value(&mut self, place: Place) -> Result<u64, Cause> {
        match place {
            Place::Unknown => Err(Cause::BadFrame),
            Place::Value(value) => Ok(value),
            Place::Saved(address) => self.word(address, self.sp),
        }
    }

    /// Finds the true stack pointer from where `step` says that this frame's own record is.
    #[cold]
    fn settle_sp(&mut self, step: &Step) -> Result<(), Cause> {
        let (sp, fp) = (Base::Register(self.arch.sp() as u8), self.arch.fp() as u8);
        let record = match (&step.cfa, step.restored.iter().find(|(register, _)| *register == fp)) {
            (Recipe::Sum(base, _), _) if *base != sp => return Ok(()),
            (Recipe::Sum(_, size), Some((_, Recipe::Load(Base::Cfa, offset)))) => {
                i64::from(*size) + i64::from(*offset)
            }
            (_, Some((_, Recipe::Load(base, offset)))) if *base == sp => i64::from(*offset),
            _ => return Err(Cause::NoUnwindInfo),
        };
        self.sp = self
            .read(fp)?
            .checked_add_signed(-record)
            .filter(|&settled| settled >= self.sp)
            .ok_or(Cause::BadFrame)?;
        Ok(())
    }

    /// Becomes the caller's registers.
    #[inline]
    pub fn step(&mut self, step: &Step) -> Result<(), Cause> {
        if self.sp_is_bound {
            self.settle_sp(step)?;
        }
        let cfa = self.place(&step.cfa, None).and_then(|place| self.value(place))?;
        let pc_place = self.place(&step.return_address, Some(cfa))?;
        let pc = self.value(pc_place)?;
        let mut sp = cfa;
        // Nearly all are in slots of the frame. The others may depend on registers, and are found before any changes.
        let sp_number = self.arch.sp() as u8;
        let slot = |&(register, ref recipe): &(u8, Recipe)| match *recipe {
            Recipe::Load(Base::Cfa, offset) if register != sp_number => {
                Some((register, cfa.wrapping_add_signed(offset.into())))
            }
            _ => None,
        };
        let mut restored = Vec::new();
        for (register, recipe) in step.restored.iter().filter(|restored| slot(restored).is_none()) {
            match self.place(recipe, Some(cfa)) {
                place if usize::from(*register) == self.arch.sp() => sp = self.value(place?)?,
                // Compilers do not say when an epilogue has popped a register; it then has its old value.
                Ok(Place::Saved(address)) if address < self.sp => {}
                place => restored.push((*register, place.unwrap_or(Place::Unknown))),
            }
        }
        // Only a frame that has made no call can take no room, and only a signal can change stacks.
        let advances = sp > self.sp || (sp == self.sp && !step.signal && matches!(self.pc, Pc::Exact(_)));
        if pc == 0 || !(advances || step.signal && sp < self.sp) {
            return Err(Cause::BadFrame);
        }
        self.depth += 1;
        if let Some(link) = isa::link_register(self.arch) {
            // The call overwrote the caller's.
            self.general[usize::from(link)] = (Place::Unknown, self.depth as u32);
            self.sp_is_bound = step.trust == Trust::FramePointer;
        }
        self.pc_slot = if let Place::Saved(slot) = pc_place { Some(slot) } else { None };
        for (register, address) in
            step.restored.iter().filter_map(slot).filter(|&(_, address)| address >= self.sp)
        {
            self.general[usize::from(register)] = (Place::Saved(address), self.depth as u32);
        }
        for &(register, place) in &restored {
            self.general[usize::from(register)] = (place, self.depth as u32);
        }
        let pc = self.arch.strip_signature(pc);
        (self.pc, self.sp) = (if step.signal { Pc::Exact(pc) } else { Pc::Return(pc) }, sp);
        Ok(())
    }
}
