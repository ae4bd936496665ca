//! Works out a rule for code that has no tables, by following it from the pc to a return.
//!
//! Registers are tracked as sums and loads of their values at the pc. Whatever the return would
//! jump to is then the return address, whether the function keeps a frame pointer or not. Going by
//! the frame pointer alone would silently skip the caller of every function that does not.

use std::collections::VecDeque;

use callgrove_format::arch::{Arch, REGISTERS};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::rule::{Base, Pc, Recipe, Step, Trust};
use crate::isa::{self, Effect, Flow};

/// How many instructions are looked at, over all paths.
const BUDGET: usize = 20_000;

/// A register's value at the pc, plus an offset.
type Sum = (u8, i32);

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Sum(Sum),
    Load(Sum),
    Constant(i32),
    Unknown,
}

#[derive(Clone)]
struct Path {
    address: u64,
    registers: [Value; REGISTERS],
    stored: SmallVec<[(Sum, Value); 8]>,
    /// The stack pointer at the last call. A path that returns with the same has run on from a call
    /// that never returns into the next function.
    sp_at_call: Option<Value>,
}

/// What following the code came to.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Step(Box<Step>),
    /// No return could be followed, but the code acts as if the frame pointer led to its frame. It
    /// pops a record from there, or ends in a computed jump, as an interpreter's handlers do.
    FramePointer,
    /// No return could be followed, but one leaves the frame pointer as it is, so that is a caller's.
    Frameless,
    NoReturn,
}

/// `code_at` gives the bytes from an address on, and `starts_function` says whether one is known to begin there.
pub fn follow<'a>(
    arch: Arch,
    pc: Pc,
    code_at: impl Fn(u64) -> &'a [u8],
    starts_function: impl Fn(u64) -> bool,
) -> Outcome {
    let registers = std::array::from_fn(|register| Value::Sum((register as u8, 0)));
    let mut first = Path { address: pc.value(), registers, stored: SmallVec::new(), sp_at_call: None };
    if let Pc::Return(address) = pc {
        if starts_function(address) {
            return Outcome::NoReturn;
        }
        first.call(arch);
    }
    // Paths that have passed fewer calls come first, as they are surer to be real.
    let (mut paths, mut seen, mut outcome) =
        (VecDeque::from([first]), FxHashSet::default(), Outcome::NoReturn);
    while let Some(mut path) = paths.pop_front() {
        while seen.len() < BUDGET
            && seen.insert(path.address)
            && let Some(instruction) = isa::decode(arch, code_at(path.address), path.address)
        {
            instruction.effects.iter().for_each(|&effect| path.apply(effect));
            path.address = instruction.next_address();
            match instruction.flow {
                Flow::Next => {}
                Flow::Jump(target) => path.address = target,
                Flow::Branch(target) => paths.push_front(Path { address: target, ..path.clone() }),
                Flow::Call(_) => {
                    path.call(arch);
                    paths.extend((!starts_function(path.address)).then_some(path));
                    break;
                }
                Flow::Return | Flow::TailCall(_) => match path.leave(arch) {
                    Some(step) => return Outcome::Step(Box::new(step)),
                    None => {
                        if path.registers[arch.fp()] == Value::Load((arch.fp() as u8, 0)) {
                            outcome = Outcome::FramePointer;
                        } else if path.registers[arch.fp()] == Value::Sum((arch.fp() as u8, 0))
                            && path.sp_at_call.is_none()
                            && instruction.flow == Flow::Return
                        {
                            outcome = Outcome::Frameless;
                        }
                        break;
                    }
                },
                Flow::Indirect if isa::cases_follow(arch, instruction.address, &code_at) => {}
                Flow::Indirect => {
                    outcome = Outcome::FramePointer;
                    break;
                }
                Flow::Stop => break,
            }
        }
    }
    outcome
}

impl Path {
    fn sum(&self, register: u8, offset: i32) -> Option<Sum> {
        let Value::Sum((base, sum)) = self.registers[usize::from(register)] else { return None };
        Some((base, sum.checked_add(offset)?))
    }

    fn load(&self, base: u8, offset: i32) -> Value {
        let Some(place) = self.sum(base, offset) else { return Value::Unknown };
        self.stored
            .iter()
            .rfind(|(stored, _)| *stored == place)
            .map_or(Value::Load(place), |&(_, value)| value)
    }

    fn apply(&mut self, effect: Effect) {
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

    fn call(&mut self, arch: Arch) {
        for register in (0..REGISTERS).filter(|&register| register != arch.sp()) {
            if !isa::callee_saved(arch).contains(&(register as u8)) {
                self.registers[register] = Value::Unknown;
            }
        }
        self.sp_at_call = Some(self.registers[arch.sp()]);
    }

    fn leave(&self, arch: Arch) -> Option<Step> {
        let sp = arch.sp() as u8;
        let recipe = |value| match value {
            Value::Sum((base, offset)) => Recipe::Sum(Base::Register(base), offset),
            Value::Load((base, offset)) => Recipe::Load(Base::Register(base), offset),
            Value::Constant(_) | Value::Unknown => Recipe::Undefined,
        };
        let (return_address, cfa) = match isa::link_register(arch) {
            Some(link) => (self.registers[usize::from(link)], self.sum(sp, 0)?),
            None => (self.load(sp, 0), self.sum(sp, 8)?),
        };
        let sound = matches!(return_address, Value::Sum(_) | Value::Load(_))
            && self.sp_at_call != Some(self.registers[arch.sp()])
            && !(cfa.0 == sp && cfa.1 < 0);
        let saved =
            isa::callee_saved(arch).iter().map(|&register| (register, self.registers[usize::from(register)]));
        let restored = saved.filter(|&(register, value)| value != Value::Sum((register, 0)));
        sound.then(|| Step {
            cfa: recipe(Value::Sum(cfa)),
            return_address: recipe(return_address),
            restored: restored.map(|(register, value)| (register, recipe(value))).collect(),
            signal: false,
            trust: Trust::Code,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CFA, the return address, and the restored registers.
    type Recipes = (Recipe, Recipe, Vec<(u8, Recipe)>);

    fn rule(arch: Arch, code: &[u8], pc: Pc) -> Option<Recipes> {
        let Outcome::Step(step) =
            follow(arch, pc, |at| code.get(at as usize..).unwrap_or_default(), |_| false)
        else {
            return None;
        };
        Some((step.cfa, step.return_address, step.restored.into_vec()))
    }

    fn sum(register: u8, offset: i32) -> Recipe {
        Recipe::Sum(Base::Register(register), offset)
    }

    fn load(register: u8, offset: i32) -> Recipe {
        Recipe::Load(Base::Register(register), offset)
    }

    #[test]
    fn the_rule_follows_a_prologue_step_by_step() {
        // push rbx; sub rsp, 16; xor ebx, ebx; call 0; add rsp, 16; pop rbx; ret
        let code = b"\x53\x48\x83\xec\x10\x31\xdb\xe8\xf4\xff\xff\xff\x48\x83\xc4\x10\x5b\xc3";
        assert_eq!(rule(Arch::X86_64, code, Pc::Exact(0)), Some((sum(7, 8), load(7, 0), vec![])));
        assert_eq!(
            rule(Arch::X86_64, code, Pc::Exact(1)),
            Some((sum(7, 16), load(7, 8), vec![(3, load(7, 0))]))
        );
        assert_eq!(
            rule(Arch::X86_64, code, Pc::Return(12)),
            Some((sum(7, 32), load(7, 24), vec![(3, load(7, 16))]))
        );
    }

    #[test]
    fn a_realigned_frame_is_found_from_its_frame_pointer() {
        // and rsp, -32; leave; ret
        let expected = (sum(6, 16), load(6, 8), vec![(6, load(6, 0))]);
        assert_eq!(rule(Arch::X86_64, b"\x48\x83\xe4\xe0\xc9\xc3", Pc::Exact(0)), Some(expected));
    }

    #[test]
    fn the_function_after_a_call_that_never_returns_is_not_mistaken_for_its_rest() {
        // call 0; then another function: push rbx; pop rbx; ret
        let code = b"\xe8\xfb\xff\xff\xff\x53\x5b\xc3";
        assert_eq!([Pc::Exact(0), Pc::Return(5)].map(|pc| rule(Arch::X86_64, code, pc)), [None, None]);
    }

    #[test]
    fn on_aarch64_the_link_register_counts_until_it_is_saved() {
        // stp x29, x30, [sp, #-32]!; mov x29, sp; bl 0; ldp x29, x30, [sp], #32; ret
        let code = [0xa9be_7bfd_u32, 0x9100_03fd, 0x97ff_fffe, 0xa8c2_7bfd, 0xd65f_03c0]
            .map(u32::to_le_bytes)
            .concat();
        assert_eq!(rule(Arch::Aarch64, &code, Pc::Exact(0)), Some((sum(31, 0), sum(30, 0), vec![])));
        assert_eq!(
            rule(Arch::Aarch64, &code, Pc::Return(12)),
            Some((sum(31, 32), load(31, 8), vec![(29, load(31, 0))]))
        );
    }
}
