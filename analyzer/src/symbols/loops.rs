//! Adds a frame for each loop that a site is in, among the frames of the functions inlined there.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use callgrove_format::address::{FileOffset, LinkAddress};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::naming::code_sites;
use super::{Frame, Function, Link, Symbols, binary};
use crate::cct::{Cct, SiteId};
use crate::ids::{Id, id};
use crate::isa::Loops;
use crate::module::{Module, ModuleId};
use crate::text::base_name;

/// Functions that do not return, and how the names of others begin. Following such a call would close false loops.
const NEVER_RETURN: [&str; 11] = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "longjmp",
    "__longjmp_chk",
];
const NEVER_RETURN_FAMILIES: [&str; 4] =
    ["std::__throw_", "core::panicking::", "runtime.panic", "runtime.goPanic"];

/// A loop that holds some sites.
struct Found {
    branch: FileOffset,
    address: u64,
    sites: Vec<SiteId>,
}

id! {
    /// A [`Loop`] of a profile.
    LoopId
}

/// A loop in machine code. Which frame it goes under depends on the sites in it, so that is decided last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    /// The loop that it is in, which has a lower id.
    pub outer: Option<LoopId>,
    pub module: ModuleId,
    /// The address and the frames of its backward branch. It has at least one.
    pub address: u64,
    pub branch: SmallVec<[Frame; 2]>,
}

impl Symbols {
    pub(crate) fn loops(&self) -> impl Iterator<Item = (LoopId, &Loop)> {
        self.loops.iter()
    }

    pub(crate) fn add_loop(&mut self, found: Loop) -> LoopId {
        self.loops.intern(found)
    }

    /// The innermost loop that a site is in, if that has been looked into.
    pub(crate) fn known_loop(&self, site: SiteId) -> Option<Option<LoopId>> {
        *self.nests.get(site.index())?
    }

    pub(crate) fn set_loop(&mut self, site: SiteId, innermost: Option<LoopId>) {
        self.nests.resize(self.nests.len().max(site.index() + 1), None);
        self.nests[site.index()] = Some(innermost);
    }

    /// A site's loops, from the innermost out.
    pub(crate) fn nest(&self, site: SiteId) -> impl Iterator<Item = (LoopId, &Loop)> {
        std::iter::successors(self.known_loop(site).flatten(), |&id| self.loops[id].outer)
            .map(|id| (id, &self.loops[id]))
    }

    /// Finds the loops of the sites that did not come with theirs.
    pub(crate) fn find_loops(&mut self, cct: &Cct, modules: &[Arc<Module>]) {
        let by_module = code_sites(cct, modules, |site| self.known_loop(site).is_none());
        let work = |(index, sites): (usize, &Vec<_>)| {
            let loops = find(&modules[index], sites);
            let branches: Vec<_> = loops.iter().map(|found| (found.branch, SiteId::at(0))).collect();
            (!loops.is_empty()).then(|| (index, binary::name_sites(&modules[index], &branches), loops))
        };
        let results: Vec<_> = by_module.par_iter().enumerate().with_max_len(1).filter_map(work).collect();
        for (index, named, loops) in results {
            for (found, branch) in loops.into_iter().zip(self.adopt(&modules[index], named)) {
                let outer = self.known_loop(found.sites[0]).flatten();
                let id = self.add_loop(Loop {
                    outer,
                    module: ModuleId::at(index),
                    address: found.address,
                    branch,
                });
                found.sites.into_iter().for_each(|site| self.set_loop(site, Some(id)));
            }
        }
    }

    /// A copy with a frame for each loop of the functions that were sampled. Functions keep their ids.
    pub(crate) fn with_loops(&self, cct: &Cct, modules: &[Arc<Module>]) -> Self {
        let mut symbols = self.clone();
        symbols.find_loops(cct, modules);
        let sites = || cct.sites().map(|(site, _)| site).filter(|&site| !self.frames(site).is_empty());
        // The branch may be an inlined iterator's, so the loop belongs to what it shares with the loop's sites.
        let mut depths: Vec<_> = symbols.loops().map(|(_, found)| found.branch.len()).collect();
        for site in sites() {
            for (id, found) in symbols.nest(site) {
                depths[id.index()] = depths[id.index()].min(shared(&found.branch, self.frames(site)));
            }
        }
        let name = |(at, &depth): (usize, &usize)| {
            let found = &symbols.loops[LoopId::at(at)];
            let owner = found.branch[depth - 1];
            let place = match owner.location {
                Some(at) => format!("{}:{}", base_name(symbols.text(at.file)), at.line),
                None => format!("{}+{:#x}", modules[found.module.index()].name(), found.address),
            };
            let Function { name, origin, .. } = symbols.function(owner.function).clone();
            let scope = Some(symbols.add_text(name));
            symbols.add_function(Function { name: format!("loop at {place}"), origin, scope })
        };
        let functions: Vec<_> = depths.iter().enumerate().map(name).collect();
        for site in sites() {
            let nest: SmallVec<[_; 8]> = symbols.nest(site).map(|(id, _)| id.index()).collect();
            let (mut frames, mut taken, plain) = (Vec::new(), 0, self.frames(site));
            for &at in nest.iter().rev() {
                frames.extend(&plain[taken..depths[at].max(taken)]);
                taken = taken.max(depths[at]);
                frames.push(Frame {
                    function: functions[at],
                    location: plain[taken - 1].location,
                    link: Link::Loop,
                });
            }
            if !nest.is_empty() {
                symbols.set_frames(site, frames.into_iter().chain(plain[taken..].iter().copied()));
            }
        }
        symbols
    }
}

/// How many frames two sites of one function have in common: the same functions, inlined at the same lines.
fn shared(first: &[Frame], second: &[Frame]) -> usize {
    let pairs = first.windows(2).zip(second.windows(2));
    1 + pairs
        .take_while(|(first, second)| {
            first[0].location == second[0].location && first[1].function == second[1].function
        })
        .count()
}

/// A loop comes before those inside it.
fn find(module: &Module, sites: &[(FileOffset, SiteId)]) -> Vec<Found> {
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for &(offset, site) in sites {
        if let Some(address) = module.binary().and_then(|elf| elf.address_of(offset))
            && let Some(extent) = module.function_extent(address)
        {
            functions.entry((extent.start, extent.end)).or_default().push((offset, address, site));
        }
    }
    let by_name = |target| {
        let name = module.name_at(LinkAddress(target));
        let name = name.trim_end_matches("@plt");
        !NEVER_RETURN.contains(&name) && !NEVER_RETURN_FAMILIES.iter().any(|family| name.starts_with(family))
    };
    let known = RwLock::new(FxHashMap::default());
    let returns = |target: u64| {
        let remembered = known.read().unwrap_or_else(PoisonError::into_inner).get(&target).copied();
        remembered.unwrap_or_else(|| {
            let returns = by_name(target) && module.may_return(LinkAddress(target));
            known.write().unwrap_or_else(PoisonError::into_inner).insert(target, returns);
            returns
        })
    };
    let in_function = |((start, end), sites): (_, Vec<(FileOffset, LinkAddress, _)>)| {
        let loops = Loops::find(&module.instructions(start..end), returns);
        let mut found = BTreeMap::new();
        for &(offset, address, site) in &sites {
            for id in loops.at(address.0) {
                let at = loops.loops[id].branch;
                let branch = FileOffset(offset.0.wrapping_add(at).wrapping_sub(address.0));
                found.entry(id).or_insert(Found { branch, address: at, sites: Vec::new() }).sites.push(site);
            }
        }
        found.into_values()
    };
    functions.into_par_iter().flat_map_iter(in_function).collect()
}
