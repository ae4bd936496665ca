//! Adds a frame for each loop that a site is in, among the frames of the functions inlined there.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use callgrove_format::address::{FileOffset, LinkAddress};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Frame, Function, Link, Symbols, binary};
use crate::cct::{Cct, Site, SiteId};
use crate::ids::Id;
use crate::isa::Loops;
use crate::module::Module;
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

impl Symbols {
    /// A copy with the loops of the functions that were sampled. Functions keep their ids.
    pub(crate) fn with_loops(&self, cct: &Cct, modules: &[Module]) -> Self {
        let mut by_module = vec![Vec::new(); modules.len()];
        for (id, site) in cct.sites() {
            if let Site::Code(module, offset) = *site {
                by_module[module.index()].push((offset, id));
            }
        }
        let work = |(module, sites): (_, &Vec<_>)| {
            let loops = find(module, sites);
            let branches: Vec<_> = loops.iter().map(|found| (found.branch, SiteId::at(0))).collect();
            (!loops.is_empty()).then(|| (module, binary::name_sites(module, &branches), loops))
        };
        let results: Vec<_> = modules.par_iter().zip(&by_module).with_max_len(1).filter_map(work).collect();

        let mut symbols = self.clone();
        // For each site, its loops from the outermost in: how many of its frames are outside each, and its function.
        let mut nests = BTreeMap::<SiteId, Vec<_>>::new();
        for (module, named, loops) in results {
            for (found, branch) in loops.into_iter().zip(symbols.adopt(module, named)) {
                // The branch may be an inlined iterator's, so the loop belongs to what it shares with the loop's sites.
                let depth =
                    found.sites.iter().map(|&site| shared(&branch, self.frames(site))).min().unwrap_or(1);
                let owner = branch[depth - 1];
                let place = match owner.location {
                    Some(at) => format!("{}:{}", base_name(symbols.text(at.file)), at.line),
                    None => format!("{}+{:#x}", module.name(), found.address),
                };
                let Function { name, origin, .. } = symbols.function(owner.function).clone();
                let scope = Some(symbols.add_text(name));
                let function =
                    symbols.add_function(Function { name: format!("loop at {place}"), origin, scope });
                found
                    .sites
                    .into_iter()
                    .for_each(|site| nests.entry(site).or_default().push((depth, function)));
            }
        }
        for (site, nest) in nests {
            let (mut frames, mut taken) = (Vec::new(), 0);
            let plain = self.frames(site);
            for (depth, function) in nest {
                frames.extend(&plain[taken..depth.max(taken)]);
                taken = taken.max(depth);
                frames.push(Frame { function, location: plain[taken - 1].location, link: Link::Loop });
            }
            symbols.set_frames(site, frames.into_iter().chain(plain[taken..].iter().copied()));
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
            let returns = by_name(target);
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
