//! Answers the walker's questions about a process's code, remembering the answers for one piece.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use callgrove_format::address::FileOffset;
use rustc_hash::FxHashMap;

use super::spaces::{Content, Version};
use super::state::State;
use crate::cct::{Cct, Site, SiteId};
use crate::ids::Id;
use crate::isa;
use crate::module::{Module, ModuleId};
use crate::unwind::{Code, Pc, Rule, Step, planted};

/// For instructions and for return addresses.
type Answers = [FxHashMap<u64, (SiteId, Arc<Rule>)>; 2];

fn kind(pc: Pc) -> usize {
    matches!(pc, Pc::Return(_)).into()
}

/// The sites in it belong to one [`Cct`].
pub struct CodeCache<'a> {
    state: &'a State,
    modules: &'a [Arc<Module>],
    /// Whose code is being asked about.
    pub version: Option<Version>,
    /// The answers for one version, and for the others that have been asked about.
    known: (Option<Version>, Answers),
    shelved: FxHashMap<Option<Version>, Answers>,
    /// Whether the call before each position may lead to generated code.
    calls: FxHashMap<(ModuleId, FileOffset), bool>,
    frame_pointers: FxHashMap<(ModuleId, Pc), Option<u64>>,
}

impl<'a> CodeCache<'a> {
    pub fn new(state: &'a State, modules: &'a [Arc<Module>]) -> Self {
        let (known, shelved, calls, frame_pointers) = Default::default();
        Self { state, modules, version: None, known, shelved, calls, frame_pointers }
    }

    fn content(&self, address: u64) -> Option<Content> {
        self.state.spaces.find(self.version?, address)
    }

    /// The site of an instruction, without the cost of its rule.
    pub fn site(&self, address: u64) -> Site {
        self.content(address).map_or(Site::Unknown, site_of)
    }

    /// The rule of a frame that has been located.
    pub fn rule(&self, pc: Pc) -> Option<Arc<Rule>> {
        let answers =
            if self.known.0 == self.version { &self.known.1 } else { self.shelved.get(&self.version)? };
        answers[kind(pc)].get(&pc.value()).map(|(_, rule)| rule.clone())
    }
}

impl Code for CodeCache<'_> {
    #[inline]
    fn locate(&mut self, pc: Pc, cct: &mut Cct) -> Option<(SiteId, &Rule)> {
        let version = self.version?;
        if self.known.0 != self.version {
            let answers = self.shelved.remove(&self.version).unwrap_or_default();
            let (old, answers) = std::mem::replace(&mut self.known, (self.version, answers));
            self.shelved.insert(old, answers);
        }
        let (site, rule) = match self.known.1[kind(pc)].entry(pc.value()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (site, rule) =
                    resolve(self.state, self.modules, self.state.spaces.find(version, pc.within())?, pc);
                new.insert((cct.site_id(site), rule))
            }
        };
        Some((*site, rule))
    }

    fn follows_call(&self, return_address: u64) -> bool {
        let pc = Pc::Return(return_address);
        let Some(content) = self.content(pc.within()) else { return false };
        // Generated code is not in the trace, and cannot be checked.
        let Content::Module(module, offset) = content else { return true };
        let (module, position) = (&self.modules[module.index()], pc.moved_to(offset.0));
        let before = module.binary().and_then(|elf| elf.bytes().get(..position.value() as usize));
        before.is_none_or(|code| isa::ends_with_call(module.arch, code))
            || planted(module, position).is_some()
    }

    fn frame_pointer_offset(&mut self, pc: Pc) -> Option<u64> {
        let Content::Module(id, offset) = self.content(pc.within())? else { return None };
        let (module, position) = (&self.modules[id.index()], pc.moved_to(offset.0));
        *self
            .frame_pointers
            .entry((id, position))
            .or_insert_with(|| module.tables.frame_pointer_offset(module, position))
    }

    fn skips_caller(&mut self, callee: Pc, return_address: u64) -> bool {
        let Some(Content::Module(id, offset)) = self.content(return_address) else { return false };
        let module = &self.modules[id.index()];
        let may_call = || module.tables.may_call_generated_code(module, offset.0);
        !matches!(self.content(callee.within()), Some(Content::Module(..)))
            && !*self.calls.entry((id, offset)).or_insert_with(may_call)
    }
}

fn site_of(content: Content) -> Site {
    match content {
        Content::Module(module, offset) => Site::Code(module, offset),
        Content::Jit(name, _) => Site::Jit(name),
        Content::Anonymous => Site::Anonymous,
    }
}

fn resolve(state: &State, modules: &[Arc<Module>], content: Content, pc: Pc) -> (Site, Arc<Rule>) {
    let arch = state.run.arch;
    let Content::Module(id, offset) = content else {
        let trampoline = match content {
            Content::Jit(name, length) if state.jit_names[name].starts_with(b"py::") => {
                isa::python_trampoline(arch, length)
            }
            _ => None,
        };
        return (
            site_of(content),
            Arc::new(Rule::Step(trampoline.unwrap_or_else(|| isa::frame_record(arch)))),
        );
    };
    let (module, position) = (&modules[id.index()], pc.moved_to(offset.0));
    let rule = module.tables.rule(module, position);
    let is_planted = matches!(*rule, Rule::ThreadStart | Rule::Step(Step { signal: true, .. }))
        && planted(module, position).is_some();
    (Site::Code(id, if is_planted { FileOffset(position.value()) } else { offset }), rule)
}
