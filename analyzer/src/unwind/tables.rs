//! A module's unwind rules, compiled on demand and shared by every process that maps it.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use callgrove_format::address::{FileOffset, LinkAddress};
use object::Object;
use rustc_hash::FxHashMap;

use super::cfi::Cfi;
use super::machine_code;
use super::rule::{Pc, Rule};
use crate::module::Module;
use crate::quality::Cause;

/// Entry points that have no unwind tables, such as the dynamic loader's, are no longer than this.
const ENTRY_STUB: u64 = 128;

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

    fn compile(&self, module: &Module, position: Pc) -> Rule {
        let Some(elf) = module.binary() else { return Rule::Stop(Cause::MissingBinary) };
        let Some(address) = elf.address_of(FileOffset(position.within())) else {
            return Rule::Stop(Cause::NoUnwindInfo);
        };
        let next_instruction = elf.bytes().get(position.value() as usize..).unwrap_or_default();
        if let Some(step) = machine_code::signal_return(module.arch, next_instruction) {
            return Rule::Step(step);
        }
        let entry_point = || LinkAddress(elf.parse().map_or(0, |file| file.entry()));
        match self.cfi.entry(module, address) {
            Some(entry) => match entry.rule(module.arch, address) {
                Some(Rule::ThreadStart) if entry.extent().contains(&entry_point()) => Rule::ProgramStart,
                rule => rule.unwrap_or(Rule::Stop(Cause::BadFrame)),
            },
            None if entry_point().0 != 0 && address.0.wrapping_sub(entry_point().0) < ENTRY_STUB => {
                Rule::ProgramStart
            }
            None => Rule::Stop(Cause::NoUnwindInfo),
        }
    }
}
