//! Gives each site its frames, from what the recording and the binaries say.

use std::sync::Arc;

use callgrove_format::address::{Address, FileOffset};
use callgrove_format::record::KernelSymbol;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Frame, Function, Link, Location, Origin, Symbols, Variables, binary, demangle, readable};
use crate::cct::{Cct, JitId, Site, SiteId};
use crate::ids::{Id, Interner};
use crate::module::Module;
use crate::text::printable;

impl Symbols {
    /// Names the sites whose names only their own recording knows: all but those in binaries. `kernel` must be sorted.
    pub(crate) fn of_recording(
        cct: &Cct,
        modules: &[Arc<Module>],
        kernel: &[KernelSymbol],
        jit: &Interner<JitId, Vec<u8>>,
        gpu: &FxHashMap<u32, Vec<u8>>,
        variables: &Variables,
    ) -> Self {
        let mut symbols = Self::default();
        for (id, &site) in cct.sites() {
            let special = |name: &str| Some((name.to_owned(), Origin::Special));
            let named = match site {
                Site::Top | Site::ProgramStart | Site::ThreadStart | Site::Joint | Site::Named(_) => None,
                Site::Jit(name) => {
                    Some((demangle::jit(&jit[name]), Origin::User(symbols.add_text("[jit]".to_owned()))))
                }
                Site::Gpu(name) => {
                    let name = gpu.get(&name).map_or("<kernel>".to_owned(), |name| readable(name));
                    Some((name, Origin::User(symbols.add_text("[gpu]".to_owned()))))
                }
                // The program has no such frames, but what the agent's work costs should not pass for its own.
                Site::Code(module, offset) if modules[module.index()].is_agent() => {
                    let is_work = modules[module.index()]
                        .binary()
                        .is_some_and(|elf| elf.is_in_section("callgrove_work", offset));
                    special("<recording>").filter(|_| is_work)
                }
                Site::Variable(variable) => {
                    let (name, module) = variables[variable].clone();
                    Some((
                        name,
                        module.map_or(Origin::Special, |module| {
                            Origin::User(symbols.add_text(modules[module.index()].name()))
                        }),
                    ))
                }
                Site::Code(..) => continue,
                Site::Special(node) => special(node.name()),
                Site::Anonymous => special("[generated code]"),
                Site::Unknown => special("[unknown]"),
                Site::Kernel(address) => {
                    let (name, module) = kernel_name(kernel, address);
                    Some((name, Origin::Kernel(symbols.add_text(module))))
                }
            };
            let function =
                named.map(|(name, origin)| symbols.add_function(Function { name, origin, scope: None }));
            symbols.set_frames(
                id,
                function.map(|function| Frame { function, location: None, link: Link::Called }),
            );
        }

        symbols
    }

    /// Names the sites in binaries that have no names yet, and says which files that needed and lacked.
    pub(crate) fn name_code(&mut self, cct: &Cct, modules: &[Arc<Module>]) -> Vec<String> {
        let by_module = code_sites(cct, modules, |site| self.known_frames(site).is_none());
        let jobs = modules.par_iter().zip(&by_module).with_max_len(1).filter(|(_, sites)| !sites.is_empty());
        let named: Vec<_> =
            jobs.map(|(module, sites)| (module, sites, binary::name_sites(module, sites))).collect();
        let mut missing = Vec::new();
        for (module, sites, named) in named {
            for (&(_, site), frames) in sites.iter().zip(self.adopt(module, named)) {
                self.set_frames(site, frames);
            }
            missing.extend(module.missing());
        }
        missing
    }

    /// Adds a module's functions and files, and returns the frames of its sites with their ids here.
    pub(super) fn adopt(&mut self, module: &Module, named: binary::Named) -> Vec<SmallVec<[Frame; 2]>> {
        let origin = Origin::User(self.add_text(module.name()));
        let files: Vec<_> = named.files.into_iter().map(|file| self.add_text(file)).collect();
        let add = |(name, scope): (String, Option<String>)| {
            let scope = scope.map(|scope| self.add_text(scope));
            self.add_function(Function { name, origin, scope })
        };
        let (functions, mut sites): (Vec<_>, _) =
            (named.functions.into_iter().map(add).collect(), named.sites);
        for frames in &mut sites {
            for frame in frames.iter_mut() {
                frame.function = functions[frame.function.index()];
                frame.location = frame.location.map(|at| Location { file: files[at.file.index()], ..at });
            }
            // GCC describes the part that it splits off as the function inlined into itself.
            if let [outer, inner, ..] = &mut frames[..]
                && outer.link == Link::Part
                && outer.function == inner.function
            {
                outer.location = inner.location;
                frames.remove(1);
            }
        }
        sites
    }
}

/// By module, the sites in it that are `wanted`, in order.
pub fn code_sites(
    cct: &Cct,
    modules: &[Arc<Module>],
    wanted: impl Fn(SiteId) -> bool,
) -> Vec<Vec<(FileOffset, SiteId)>> {
    let mut by_module = vec![Vec::new(); modules.len()];
    for (id, &site) in cct.sites().filter(|&(id, _)| wanted(id)) {
        if let Site::Code(module, offset) = site {
            by_module[module.index()].push((offset, id));
        }
    }
    by_module.iter_mut().for_each(|sites| sites.sort_unstable());
    by_module
}

fn kernel_name(symbols: &[KernelSymbol], address: Address) -> (String, String) {
    let before = symbols[..symbols.partition_point(|symbol| symbol.start <= address)].last();
    let Some(symbol) = before.filter(|symbol| address.0 - symbol.start.0 < symbol.length) else {
        return ("[kernel]".to_owned(), "[kernel]".to_owned());
    };
    let module = if symbol.module.is_empty() { b"kernel" } else { &symbol.module[..] };
    (demangle::readable(demangle::without_clone_suffix(&symbol.name).0), format!("[{}]", printable(module)))
}
