//! The registers of the frame being unwound, and the one step that turns them into its caller's.
//!
//! Saved registers are read only when a rule asks for them, which is rare. Each remembers which
//! frame it has been unchanged since, so the walker can tell which frames depend on it.

use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::stack::Snapshot;
use smallvec::SmallVec;

use super::expression::Input;
use super::rule::{Base, Pc, Recipe, Step};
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
    /// How many frames lie below this one.
    depth: usize,
    general: [(Place, u32); REGISTERS],
    /// The end of the highest word that was asked for, whether or not the copy has it.
    pub reach: u64,
    /// The uses since the walker last took them.
    pub uses: SmallVec<[Use; 4]>,
}

impl<'a> Registers<'a> {
    pub fn new(arch: Arch, snapshot: &Snapshot<'a>) -> Self {
        let &Snapshot { pc, sp, registers, words, .. } = snapshot;
        let general = registers.map(|value| (Place::Value(value), 0));
        Self {
            arch,
            stack: words,
            stack_start: sp,
            pc: Pc::Exact(pc),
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

    /// Becomes the caller's registers.
    #[inline]
    pub fn step(&mut self, step: &Step) -> Result<(), Cause> {
        let cfa = self.place(&step.cfa, None).and_then(|place| self.value(place))?;
        let pc = self.place(&step.return_address, Some(cfa)).and_then(|place| self.value(place))?;
        let mut sp = cfa;
        let mut restored = SmallVec::<[(u8, Place); 12]>::new();
        for (register, recipe) in &step.restored {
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
        if self.arch == Arch::Aarch64 {
            // The call overwrote the caller's link register.
            self.general[30] = (Place::Unknown, self.depth as u32);
        }
        for (register, place) in restored {
            self.general[usize::from(register)] = (place, self.depth as u32);
        }
        let pc = self.arch.strip_signature(pc);
        (self.pc, self.sp) = (if step.signal { Pc::Exact(pc) } else { Pc::Return(pc) }, sp);
        Ok(())
    }
}
