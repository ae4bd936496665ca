//! The walker, over stacks that are plain arrays.

use callgrove_format::address::Address;
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::stack::Snapshot;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::rule::{Base, Expression, Recipe, Step, Trust};
use super::{Code, Ending, Pc, Rule, Walker};
use crate::cct::{Cct, Site, SiteId};
use crate::quality::Cause;

const SP: Base = Base::Register(7);
const BX: u8 = 3;
const BP: u8 = 6;
const STACK: u64 = 0x7000;

/// Function `n` is at address `0x100 * (n + 1)`.
struct Functions(Vec<Rule>);

fn address(function: u64) -> u64 {
    0x100 * (function + 1) + 8
}

impl Code for Functions {
    fn locate(&mut self, pc: Pc, cct: &mut Cct) -> Option<(SiteId, &Rule)> {
        let function = (pc.within() / 0x100).checked_sub(1)?;
        Some((cct.site_id(Site::Kernel(Address(function))), self.0.get(function as usize)?))
    }

    fn follows_call(&self, return_address: u64) -> bool {
        return_address != address(SIGNAL)
    }
}

fn step(cfa: Recipe, restored: &[(u8, Recipe)]) -> Rule {
    let return_address = Recipe::Load(Base::Cfa, -8);
    Rule::Step(Step { cfa, return_address, restored: restored.into(), signal: false, trust: Trust::Table })
}

const ROOT: u64 = 0;
const PLAIN: u64 = 1;
const SAVES_BP: u64 = 2;
const BASED_ON_BP: u64 = 3;
const REALIGNED: u64 = 5;
const SIGNAL: u64 = 6;
const POPPED_BP: u64 = 7;
const NO_TABLES: u64 = 8;
const FUNCTIONS: u64 = 9;

fn functions() -> Functions {
    let saved = |register| [(register, Recipe::Load(Base::Cfa, -16))];
    // DW_OP_breg7 0; DW_OP_deref
    let indirect = Recipe::Computed(Box::new(Expression(vec![0x77, 0, 0x06])));
    Functions(vec![
        Rule::ProgramStart,
        step(Recipe::Sum(SP, 8), &[]),
        step(Recipe::Sum(SP, 16), &saved(BP)),
        step(Recipe::Sum(Base::Register(BP), 16), &saved(BP)),
        step(Recipe::Sum(Base::Register(BX), 16), &saved(BX)),
        step(indirect, &[]),
        Rule::Step(crate::isa::signal_return(Arch::X86_64, b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05").unwrap()),
        step(Recipe::Sum(SP, 8), &saved(BP)),
        Rule::Step(crate::isa::frame_record(Arch::X86_64)),
    ])
}

/// The functions from the innermost outwards, and how the walk ended.
fn walk(function: u64, bp: u64, words: &[u64]) -> (Vec<u64>, Ending) {
    let mut registers = [0; REGISTERS];
    registers[usize::from(BP)] = bp;
    let snapshot = Snapshot { pc: address(function), sp: STACK, registers: &registers, words, kernel: &[] };
    let mut cct = Cct::default();
    let (node, ending) =
        Walker::default().walk(Arch::X86_64, &snapshot, u64::MAX, &mut functions(), &mut cct);
    let function =
        |site| if let Site::Kernel(Address(function)) = cct.site(site) { Some(function) } else { None };
    (cct.path(node).filter_map(function).collect(), ending)
}

#[test]
fn a_saved_frame_base_is_restored_for_the_caller() {
    let words = [STACK + 24, address(BASED_ON_BP), 0, 0, address(ROOT)];
    assert_eq!(walk(SAVES_BP, 0, &words), (vec![SAVES_BP, BASED_ON_BP, ROOT], Ending::ProgramStart));
}

#[test]
fn a_register_that_an_epilogue_has_popped_keeps_its_value() {
    let words = [address(BASED_ON_BP), 0, address(ROOT)];
    assert_eq!(
        walk(POPPED_BP, STACK + 8, &words),
        (vec![POPPED_BP, BASED_ON_BP, ROOT], Ending::ProgramStart)
    );
}

#[test]
fn an_expression_can_read_the_frame_address_from_the_stack() {
    assert_eq!(
        walk(REALIGNED, 0, &[STACK + 24, 0, address(ROOT)]),
        (vec![REALIGNED, ROOT], Ending::ProgramStart)
    );
}

#[test]
fn a_signal_frame_leads_to_the_interrupted_code() {
    let mut words = [0; 24];
    (words[20], words[21], words[23]) = (STACK + 23 * 8, address(PLAIN), address(ROOT));
    assert_eq!(walk(SIGNAL, 0, &words), (vec![SIGNAL, PLAIN, ROOT], Ending::ProgramStart));
    words[20] = STACK - 0x1000;
    assert_eq!(walk(SIGNAL, 0, &words), (vec![SIGNAL, PLAIN], Ending::Partial(Cause::OtherStack)));
}

#[test]
fn a_frame_pointer_is_followed_only_to_the_end_of_a_call() {
    assert_eq!(walk(NO_TABLES, STACK, &[0, address(ROOT)]), (vec![NO_TABLES, ROOT], Ending::ProgramStart));
    for (bp, word) in [(STACK, address(SIGNAL)), (0, address(ROOT))] {
        assert_eq!(walk(NO_TABLES, bp, &[0, word]), (vec![NO_TABLES], Ending::Partial(Cause::NoUnwindInfo)));
    }
}

#[test]
fn a_stack_is_complete_only_at_a_root() {
    assert_eq!(walk(PLAIN, 0, &[address(PLAIN)]), (vec![PLAIN, PLAIN], Ending::Partial(Cause::TooDeep)));
    assert_eq!(walk(PLAIN, 0, &[0]), (vec![PLAIN], Ending::Partial(Cause::BadFrame)));
    assert_eq!(walk(PLAIN, 0, &[0x9999]), (vec![PLAIN], Ending::Partial(Cause::UnknownCode)));
}

const MEMORY: usize = 40;

/// Mostly return addresses and frame bases, so that random stacks unwind a long way.
fn word() -> impl Strategy<Value = u64> {
    let pointer = (0..MEMORY as u64).prop_map(|slot| STACK + slot * 8);
    prop_oneof![12 => (PLAIN..BASED_ON_BP).prop_map(address), 5 => (0..FUNCTIONS).prop_map(address), 4 => pointer]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn reusing_frames_gives_what_unwinding_from_scratch_does(
        mut memory in vec(word(), MEMORY),
        samples in vec((vec((0..MEMORY, word()), 0..2), 0..10usize, prop_oneof![Just(MEMORY), 10..MEMORY], 1..FUNCTIONS, [0..30u64, 0..30]), 2..12),
    ) {
        let (mut walker, mut cct, mut before) = (Walker::default(), Cct::default(), [None; MEMORY]);
        for (writes, start, end, function, bases) in samples {
            writes.into_iter().for_each(|(at, word)| memory[at] = word);
            let now = std::array::from_fn(|at| (start..end).contains(&at).then_some(memory[at]));
            let first_same = (start..end).rfind(|&at| before[at] != now[at]).map_or(start, |at| at + 1);
            before = now;
            let mut registers = [0; REGISTERS];
            [registers[usize::from(BP)], registers[usize::from(BX)]] = bases.map(|slot| STACK + slot * 8);
            let sp = STACK + start as u64 * 8;
            let snapshot = Snapshot { pc: address(function), sp, registers: &registers, words: &memory[start..end], kernel: &[] };

            let reused = walker.walk(Arch::X86_64, &snapshot, STACK + first_same as u64 * 8, &mut functions(), &mut cct);
            let mut other = Walker::default();
            let fresh = other.walk(Arch::X86_64, &snapshot, u64::MAX, &mut functions(), &mut cct);
            prop_assert_eq!((reused, walker.cut()), (fresh, other.cut()));
        }
    }
}
