//! Answers the walker's questions about a process's code, remembering the answers for one chunk.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use callgrove_format::address::FileOffset;
use rustc_hash::FxHashMap;

use super::spaces::{Content, Spaces, Version};
use crate::cct::{Cct, Site, SiteId};
use crate::ids::Id;
use crate::module::Module;
use crate::quality::Cause;
use crate::unwind::{Code, Pc, Rule};

/// The sites in it belong to one [`Cct`].
pub struct CodeCache<'a> {
    spaces: &'a Spaces,
    modules: &'a [Module<'a>],
    /// Whose code is being asked about.
    pub version: Option<Version>,
    known: FxHashMap<(Version, Pc), (SiteId, Arc<Rule>)>,
}

impl<'a> CodeCache<'a> {
    pub fn new(spaces: &'a Spaces, modules: &'a [Module<'a>]) -> Self {
        Self { spaces, modules, version: None, known: FxHashMap::default() }
    }

    /// The site of an instruction, without the cost of its rule.
    pub fn site(&self, address: u64) -> Site {
        match self.version.and_then(|version| self.spaces.find(version, address)) {
            Some(Content::Module(module, offset)) => Site::Code(module, offset),
            Some(Content::Anonymous) => Site::Anonymous,
            None => Site::Unknown,
        }
    }
}

impl Code for CodeCache<'_> {
    #[inline]
    fn locate(&mut self, pc: Pc, cct: &mut Cct) -> Option<(SiteId, &Rule)> {
        let version = self.version?;
        let (site, rule) = match self.known.entry((version, pc)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (site, rule) = resolve(self.spaces.find(version, pc.within())?, pc, self.modules);
                new.insert((cct.site_id(site), rule))
            }
        };
        Some((*site, rule))
    }
}

fn resolve(content: Content, pc: Pc, modules: &[Module]) -> (Site, Arc<Rule>) {
    let Content::Module(id, offset) = content else {
        return (Site::Anonymous, Arc::new(Rule::Stop(Cause::NoUnwindInfo)));
    };
    let (module, position) = (&modules[id.index()], pc.moved_to(offset.0));
    let rule = module.tables.rule(module, position);
    // The kernel returns to a signal trampoline's first byte, with no call before it.
    let offset =
        if matches!(&*rule, Rule::Step(step) if step.signal) { FileOffset(position.value()) } else { offset };
    (Site::Code(id, offset), rule)
}
