//! Works out a rule for code that has no tables, by following it from the pc to a return.
//!
//! Registers are tracked as sums and loads of their values at the pc. Whatever the return would
//! jump to is then the return address, whether the function keeps a frame pointer or not. Going by
//! the frame pointer alone would silently skip the caller of every function that does not.

use std::collections::VecDeque;

use callgrove_format::arch::Arch;
use rustc_hash::FxHashSet;

use super::path::{BUDGET, Path, Value, ends_function};
use super::rule::{Base, Pc, Recipe, Step, Trust};
use crate::isa::{self, Flow};

/// What following the code came to.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Step(Box<Step>),
    /// No return could be followed, but the code pops a record from where the frame pointer leads.
    FramePointer,
    /// It goes on by a computed jump, as a `switch` and an interpreter's handlers do.
    Jumps,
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
    let ends_function = |address| ends_function(arch, address, &code_at, &starts_function);
    let mut first = Path::at(pc.value());
    if let Pc::Return(address) = pc {
        if ends_function(address) {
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
                Flow::Call(_) if path.has_overrun(arch) => break,
                Flow::Call(_) => {
                    path.call(arch);
                    paths.extend((!ends_function(path.address)).then_some(path));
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
                Flow::Indirect if outcome == Outcome::NoReturn => {
                    outcome = Outcome::Jumps;
                    break;
                }
                Flow::Indirect | Flow::Stop => break,
            }
        }
    }
    outcome
}

impl Path {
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
        // call 0; nop; then one that calls too: push rbx; call 0; pop rbx; ret
        let code = b"\xe8\xfb\xff\xff\xff\x90\x53\xe8\xf4\xff\xff\xff\x5b\xc3";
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
