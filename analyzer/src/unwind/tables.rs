//! A module's unwind rules, compiled on demand and shared by every process that maps it.
//!
//! A rule comes from the first of these that has one: the fixed frames of the kernel and of glibc,
//! Go's table, call frame information, the machine code, and the frame pointer.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use callgrove_format::address::{FileOffset, LinkAddress};
use callgrove_format::arch::Arch;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cfi::Cfi;
use super::epilogue::{self, Outcome};
use super::prologue;
use super::rule::{Base, Pc, Recipe, Rule, Step, Trust};
use crate::isa::{self, Effect, Flow};
use crate::module::{Elf, GoFunction, Module};
use crate::quality::Cause;

/// How many instructions an entry point with no tables has at most, and a prologue before it sets the frame pointer.
const ENTRY_STUB: usize = 32;
const PROLOGUE: usize = 12;
/// How many bytes before a call in stripped code decoding begins.
const RUN_UP: u64 = 1280;

#[derive(Default)]
pub struct Tables {
    cfi: Cfi,
    /// By position in the file.
    rules: RwLock<FxHashMap<Pc, Arc<Rule>>>,
}

impl Tables {
    /// The rule for a frame at `position`, which counts from the start of the file.
    pub fn rule(&self, module: &Module, position: Pc) -> Arc<Rule> {
        if let Some(rule) = self.rules.read().unwrap_or_else(PoisonError::into_inner).get(&position) {
            return rule.clone();
        }
        let rule = Arc::new(self.compile(module, position));
        self.rules.write().unwrap_or_else(PoisonError::into_inner).insert(position, rule.clone());
        rule
    }

    /// The bounds of the function at `address`, which even a stripped binary has.
    pub fn function(&self, module: &Module, address: LinkAddress) -> Option<Range<LinkAddress>> {
        self.cfi.entry(module, address).map(|entry| entry.extent())
    }

    /// How far above the stack pointer the frame pointer is at `position`, if the function's prologue tells.
    pub fn frame_pointer_offset(&self, module: &Module, position: Pc) -> Option<u64> {
        let elf = module.binary()?;
        let address = elf.address_of(FileOffset(position.within()))?;
        let entry = self.function(module, address).map(|extent| extent.start);
        let entry = entry.or_else(|| Some(module.symbols().find(module, address)?.start))?;
        prologue::frame_pointer_offset(module.arch, entry.0, position.moved_to(address.0), &|at| {
            elf.bytes_at(LinkAddress(at))
        })
    }

    fn compile(&self, module: &Module, position: Pc) -> Rule {
        let Some(elf) = module.binary() else { return Rule::Stop(Cause::MissingBinary) };
        let Some(address) =
            module.native_binary().and_then(|elf| elf.address_of(FileOffset(position.within())))
        else {
            return Rule::Stop(Cause::NoUnwindInfo);
        };
        if let Some(rule) = planted(module, position) {
            return rule;
        }
        if let Some(rule) = module.go_function(address).and_then(|function| go_rule(module.arch, &function)) {
            return rule;
        }
        let entry_point = elf.entry_point;
        match self.cfi.entry(module, address) {
            Some(entry) if isa::has_false_table(module.arch, elf.bytes_at(entry.extent().start)) => {
                self.infer(module, elf, position.moved_to(address.0))
            }
            // The table of an entry point that begins with a landing pad ends the stack only after it.
            Some(entry)
                if address == entry_point
                    && entry.rule(module.arch, LinkAddress(address.0.wrapping_add(4)))
                        == Some(Rule::ThreadStart) =>
            {
                Rule::ProgramStart
            }
            Some(entry) => match entry.rule(module.arch, address) {
                Some(Rule::ThreadStart) if entry.extent().contains(&entry_point) => Rule::ProgramStart,
                rule => rule.unwrap_or(Rule::Stop(Cause::BadFrame)),
            },
            None if self.function(module, entry_point).is_none()
                && in_entry_stub(module.arch, elf, entry_point, address) =>
            {
                Rule::ProgramStart
            }
            None => self.infer(module, elf, position.moved_to(address.0)),
        }
    }

    fn infer(&self, module: &Module, elf: &Elf, pc: Pc) -> Rule {
        let code_at = |address| elf.bytes_at(LinkAddress(address));
        if let Pc::Exact(address) = pc
            && let Some(step) = isa::within_stub(module.arch, address, code_at)
        {
            return Rule::Step(step);
        }
        let symbol = |address| module.symbols().find(module, LinkAddress(address));
        let starts_function = |address| {
            self.function(module, LinkAddress(address)).is_some_and(|extent| extent.start.0 == address)
                || symbol(address).is_some_and(|symbol| symbol.start.0 == address)
        };
        let (arch, own) = (module.arch, symbol(pc.within()));
        let outcome = epilogue::follow(arch, pc, code_at, starts_function);
        let from_entry = || match (&own, pc) {
            (Some(own), _) if own.is_entry => {
                prologue::follow(arch, own.start.0, pc, &code_at, &starts_function)
            }
            (None, Pc::Return(address)) => {
                let boundary = instruction_before(arch, elf, address)?;
                prologue::follow_from_unknown_entry(arch, boundary, address, &code_at, &starts_function)
            }
            _ => None,
        };
        // Where its entry is known, a function that does not set the frame pointer has its caller's.
        let may_have_record = || match &own {
            _ if outcome == Outcome::Frameless => false,
            Some(own) if has_set_frame_pointer(arch, elf, own.start, pc) => true,
            own => outcome == Outcome::Jumps && !own.as_ref().is_some_and(|own| own.is_entry),
        };
        match outcome {
            Outcome::Step(step) => Rule::Step(*step),
            _ if own.as_ref().is_some_and(|own| own.name == b"__clone")
                || starts_musl_thread(arch, elf, pc) =>
            {
                Rule::ThreadStart
            }
            Outcome::FramePointer => Rule::Step(isa::frame_record(arch)),
            Outcome::Jumps | Outcome::Frameless | Outcome::NoReturn => from_entry()
                .or_else(|| may_have_record().then(|| isa::frame_record(arch)))
                .map_or(Rule::Stop(Cause::NoUnwindInfo), Rule::Step),
        }
    }

    /// Whether generated code can be what the call before `position`, an offset in the file, led to.
    /// It cannot if that calls a function here which stays on the stack.
    pub fn may_call_generated_code(&self, module: &Module, position: u64) -> bool {
        let length = if module.arch == Arch::X86_64 { 5 } else { 4 };
        let verdict = module.binary().and_then(|elf| {
            let code_at = |address| elf.bytes_at(LinkAddress(address));
            let call = elf.address_of(FileOffset(position.checked_sub(length)?))?.0;
            let Flow::Call(Some(callee)) = isa::decode(module.arch, code_at(call), call)?.flow else {
                return None;
            };
            Some(code_at(callee).is_empty() || prologue::may_hand_over(module.arch, callee, &code_at))
        });
        verdict.unwrap_or(true)
    }
}

/// Whether `pc` is where musl's `__clone`, stripped of its name, has called a thread's function.
fn starts_musl_thread(arch: Arch, elf: &Elf, pc: Pc) -> bool {
    // xor ebp, ebp; pop rdi; call r9
    const CALL: &[u8] = b"\x31\xed\x5f\x41\xff\xd1";
    let start = LinkAddress(pc.value().wrapping_sub(CALL.len() as u64));
    arch == Arch::X86_64 && elf.bytes_at(start).starts_with(CALL)
}

/// An address well before `end` from which the instructions lead there. Decoding that begins within an
/// instruction falls into step after a few.
fn instruction_before(arch: Arch, elf: &Elf, end: u64) -> Option<u64> {
    (1..=RUN_UP / 64).rev().filter_map(|steps| end.checked_sub(steps * 64)).find(|&start| {
        let mut ends =
            isa::sweep(arch, elf.bytes_at(LinkAddress(start)), start).map(|passed| passed.next_address());
        ends.find(|&next| next >= end) == Some(end)
    })
}

/// The rule for a return address that no call made, and which is the first byte of its code.
pub fn planted(module: &Module, position: Pc) -> Option<Rule> {
    let code = module.binary()?.bytes().get(position.value() as usize..)?;
    let coroutine = || isa::is_coroutine_start(module.arch, code).then_some(Rule::ThreadStart);
    isa::signal_return(module.arch, code).map(Rule::Step).or_else(coroutine)
}

/// Whether `address` is reached from the entry point without a jump, as the dynamic loader's calls are.
fn in_entry_stub(arch: Arch, elf: &Elf, entry_point: LinkAddress, address: LinkAddress) -> bool {
    for instruction in isa::sweep(arch, elf.bytes_at(entry_point), entry_point.0).take(ENTRY_STUB) {
        if (instruction.address..instruction.next_address()).contains(&address.0) {
            return entry_point.0 != 0;
        }
        if !matches!(instruction.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_)) {
            break;
        }
    }
    false
}

fn has_set_frame_pointer(arch: Arch, elf: &Elf, function: LinkAddress, pc: Pc) -> bool {
    let sets = |effect: &Effect| matches!(*effect, Effect::Set { to, from, .. } if [to, from] == [arch.fp() as u8, arch.sp() as u8]);
    let mut prologue = isa::sweep(arch, elf.bytes_at(function), function.0)
        .take(PROLOGUE)
        .take_while(|passed| passed.address < pc.value());
    prologue.any(|instruction| instruction.effects.iter().any(sets))
}

fn go_rule(arch: Arch, function: &GoFunction) -> Option<Rule> {
    match function.name {
        b"runtime.rt0_go" => return Some(Rule::ProgramStart),
        // Both abandon the goroutine's stack, and begin the scheduler's afresh.
        b"runtime.mcall" | b"runtime.morestack" | b"runtime.clone" => return Some(Rule::ThreadStart),
        // It is outermost for Go, but a signal frame lies above it.
        b"runtime.sigtramp" => {}
        _ if function.is_outermost => return Some(Rule::ThreadStart),
        _ if function.switches_stacks => return Some(Rule::Stop(Cause::OtherStack)),
        _ => {}
    }
    let (sp, size) = (Base::Register(arch.sp() as u8), function.frame_size?);
    let (cfa, return_address) = match isa::link_register(arch) {
        None => (Recipe::Sum(sp, size.checked_add(8)?), Recipe::Load(sp, size)),
        Some(link) if size == 0 => (Recipe::Sum(sp, 0), Recipe::Sum(Base::Register(link), 0)),
        Some(_) => (Recipe::Sum(sp, size), Recipe::Load(sp, 0)),
    };
    Some(Rule::Step(Step {
        cfa,
        return_address,
        restored: SmallVec::new(),
        signal: false,
        trust: Trust::Table,
    }))
}
