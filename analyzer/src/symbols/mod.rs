//! Names the sites that were hit: each once, and modules in parallel.

mod binary;
mod declaration;
mod demangle;
mod dwarf;
mod loops;
mod plt;
mod table;
mod units;
mod variables;

use std::ops::Range;
use std::sync::Arc;

use callgrove_format::address::{Address, FileOffset};
use callgrove_format::record::KernelSymbol;
pub(crate) use demangle::readable;
pub(crate) use loops::{Loop, LoopId};
pub(crate) use plt::Stubs;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub(crate) use table::SymbolTable;
pub(crate) use variables::{DataSymbols, Variables};

use crate::cct::{Cct, JitId, Site, SiteId};
use crate::ids::{Id, Interner, id};
use crate::module::Module;
use crate::text::printable;

id! {
    /// A [`Function`] of a profile.
    FunctionId
}
id! {
    /// A string of a profile: a module's name or a source file's path.
    TextId
}

/// Where a function's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// In the binary with this name.
    User(TextId),
    /// In the kernel, or its module with this name.
    Kernel(TextId),
    /// Nowhere: it is a special node, or stands for code that nothing is known about.
    Special,
}

/// A function of the source, with all its inlined copies and clones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The demangled name, fit to print.
    pub name: String,
    /// Where its code is.
    pub origin: Origin,
    /// For a static function, the place that tells it from others of its name.
    pub scope: Option<TextId>,
}

/// A position in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The file's path at build time.
    pub file: TextId,
    /// The line, from 1.
    pub line: u32,
}

/// How a frame is related to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    /// It was called.
    Called,
    /// It was inlined.
    Inlined,
    /// The compiler split it off its function, so a call from that function is no call in the source.
    Part,
    /// It is no function, but a loop of the one above it.
    Loop,
}

/// A function at one of a site's levels of inlining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function.
    pub function: FunctionId,
    /// Where in it the site is.
    pub location: Option<Location>,
    /// How it was entered.
    pub link: Link,
}

/// The frames of every site of a tree.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    functions: Interner<FunctionId, Function>,
    texts: Interner<TextId, String>,
    frames: Vec<Frame>,
    /// By site, its part of `frames`, once it has been named.
    sites: Vec<Option<Range<u32>>>,
    loops: Interner<LoopId, Loop>,
    /// By site, once that is known, the innermost loop that it is in.
    nests: Vec<Option<Option<LoopId>>>,
}

impl Symbols {
    /// A site's frames, outermost first. A root that does not show has none.
    pub fn frames(&self, site: SiteId) -> &[Frame] {
        self.known_frames(site).unwrap_or_default()
    }

    /// The same, unless the site is still to be named.
    #[inline]
    pub fn known_frames(&self, site: SiteId) -> Option<&[Frame]> {
        let range = self.sites.get(site.index())?.as_ref()?;
        Some(&self.frames[range.start as usize..range.end as usize])
    }

    /// What a function is.
    pub fn function(&self, function: FunctionId) -> &Function {
        &self.functions[function]
    }

    /// Every function.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = (FunctionId, &Function)> {
        self.functions.iter()
    }

    /// A module's name or a file's path.
    pub fn text(&self, text: TextId) -> &str {
        &self.texts[text]
    }

    /// The name of the module that holds a function; empty for a special node.
    pub fn module(&self, function: FunctionId) -> &str {
        match self.functions[function].origin {
            Origin::User(name) | Origin::Kernel(name) => self.text(name),
            Origin::Special => "",
        }
    }

    /// The id of a string, which is added if it is new.
    pub fn add_text(&mut self, text: String) -> TextId {
        self.texts.intern(text)
    }

    /// The id of a function, which is added if it is new.
    pub fn add_function(&mut self, function: Function) -> FunctionId {
        self.functions.intern(function)
    }

    /// Gives a site its frames, outermost first.
    pub fn set_frames(&mut self, site: SiteId, frames: impl IntoIterator<Item = Frame>) {
        let start = self.frames.len() as u32;
        self.frames.extend(frames);
        self.sites.resize(self.sites.len().max(site.index() + 1), None);
        self.sites[site.index()] = Some(start..self.frames.len() as u32);
    }

    /// Adds another profile's functions and files, and returns what one of its frames is here.
    pub(crate) fn absorb(&mut self, other: &Self) -> impl Fn(&Frame) -> Frame + use<> {
        let texts: Vec<_> = other.texts.iter().map(|(_, text)| self.add_text(text.clone())).collect();
        let text = |text: TextId| texts[text.index()];
        let add = |(_, Function { name, origin, scope }): (_, &Function)| {
            let origin = match *origin {
                Origin::User(module) => Origin::User(text(module)),
                Origin::Kernel(module) => Origin::Kernel(text(module)),
                Origin::Special => Origin::Special,
            };
            self.add_function(Function { name: name.clone(), origin, scope: scope.map(text) })
        };
        let functions: Vec<_> = other.functions.iter().map(add).collect();
        move |frame| Frame {
            function: functions[frame.function.index()],
            location: frame.location.map(|at| Location { file: texts[at.file.index()], ..at }),
            link: frame.link,
        }
    }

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
    fn adopt(&mut self, module: &Module, named: binary::Named) -> Vec<SmallVec<[Frame; 2]>> {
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

    /// Whether any site has a source line.
    pub fn has_lines(&self) -> bool {
        self.frames.iter().any(|frame| frame.location.is_some())
    }

    /// By function, the file that most of its sites are in.
    pub fn home_files(&self) -> Vec<Option<TextId>> {
        let mut leaders = vec![(None, 0u32); self.functions.len()];
        for frame in self.frames.iter().filter(|frame| frame.location.is_some()) {
            let ((leader, lead), file) =
                (&mut leaders[frame.function.index()], frame.location.map(|at| at.file));
            (*leader, *lead) =
                if *lead == 0 || *leader == file { (file, *lead + 1) } else { (*leader, *lead - 1) };
        }
        leaders.into_iter().map(|(file, _)| file).collect()
    }
}

/// By module, the sites in it that are `wanted`, in order.
fn code_sites(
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
