//! One way through machine code, and what it has done to the registers and the stack.

use callgrove_format::arch::{Arch, REGISTERS};
use smallvec::SmallVec;

use crate::isa::{self, Effect, Flow};

/// How many instructions are looked at, over all paths.
pub const BUDGET: usize = 20_000;
/// How many instructions fill the gap between two functions.
const MOST_PADDING: usize = 16;

/// A register's value where the path began, plus an offset.
pub type Sum = (u8, i32);

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Sum(Sum),
    Load(Sum),
    Constant(i32),
    Unknown,
}

#[derive(Clone)]
pub struct Path {
    pub address: u64,
    pub registers: [Value; REGISTERS],
    pub stored: SmallVec<[(Sum, Value); 8]>,
    /// The stack pointer at the last call. A path that returns with the same has run on from a call
    /// that never returns into the next function.
    pub sp_at_call: Option<Value>,
}

/// Whether only padding lies between `address` and a known function, so that a call before it never returns.
pub fn ends_function<'a>(
    arch: Arch,
    address: u64,
    code_at: &impl Fn(u64) -> &'a [u8],
    starts_function: &impl Fn(u64) -> bool,
) -> bool {
    let padding = isa::sweep(arch, code_at(address), address)
        .take(MOST_PADDING)
        .take_while(|instruction| instruction.flow == Flow::Next && instruction.effects.is_empty());
    starts_function(address) || padding.map(|instruction| instruction.next_address()).any(starts_function)
}

impl Path {
    pub fn at(address: u64) -> Self {
        let registers = std::array::from_fn(|register| Value::Sum((register as u8, 0)));
        Self { address, registers, stored: SmallVec::new(), sp_at_call: None }
    }

    pub fn sum(&self, register: u8, offset: i32) -> Option<Sum> {
        let Value::Sum((base, sum)) = self.registers[usize::from(register)] else { return None };
        Some((base, sum.checked_add(offset)?))
    }

    pub fn load(&self, base: u8, offset: i32) -> Value {
        let Some(place) = self.sum(base, offset) else { return Value::Unknown };
        self.stored
            .iter()
            .rfind(|(stored, _)| *stored == place)
            .map_or(Value::Load(place), |&(_, value)| value)
    }

    pub fn apply(&mut self, effect: Effect) {
        let (to, value) = match effect {
            Effect::Set { to, from, add: 0 } => (to, self.registers[usize::from(from)]),
            Effect::Set { to, from, add } => (to, self.sum(from, add).map_or(Value::Unknown, Value::Sum)),
            Effect::Add { to, from, amount, negated } => match self.registers[usize::from(amount)] {
                Value::Constant(add) => {
                    return self.apply(Effect::Set { to, from, add: if negated { -add } else { add } });
                }
                _ => (to, Value::Unknown),
            },
            Effect::Constant { to, value } => (to, Value::Constant(value)),
            Effect::Load { to, base, offset } => (to, self.load(base, offset)),
            Effect::Address { to, .. } | Effect::Clobber(to) => (to, Value::Unknown),
            Effect::Store { from, base, offset } => {
                let value = from.map_or(Value::Unknown, |from| self.registers[usize::from(from)]);
                return self.stored.extend(self.sum(base, offset).map(|place| (place, value)));
            }
        };
        self.registers[usize::from(to)] = value;
    }

    /// Whether a call here shows that the path has run on from a call that never returns. A function keeps
    /// the stack aligned at all its calls, and the next one was not entered with its return address.
    pub fn has_overrun(&self, arch: Arch) -> bool {
        matches!((self.sp_at_call, self.registers[arch.sp()]), (Some(Value::Sum((base, then))), Value::Sum((same, now)))
            if base == same && now.wrapping_sub(then) % 16 != 0)
    }

    pub fn call(&mut self, arch: Arch) {
        for register in (0..REGISTERS).filter(|&register| register != arch.sp()) {
            if !isa::callee_saved(arch).contains(&(register as u8)) {
                self.registers[register] = Value::Unknown;
            }
        }
        self.sp_at_call = Some(self.registers[arch.sp()]);
    }
}
