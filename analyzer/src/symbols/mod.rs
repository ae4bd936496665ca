//! The functions, files and frames of the sites that were hit. Each site is named once, and modules in parallel.

mod binary;
mod declaration;
mod demangle;
mod dwarf;
mod loops;
mod naming;
mod plt;
mod sections;
mod table;
mod units;
mod variables;

use std::ops::Range;

pub(crate) use demangle::readable;
pub(crate) use loops::{Loop, LoopId};
pub(crate) use plt::Stubs;
pub(crate) use table::SymbolTable;
pub(crate) use variables::{DataSymbols, Variables};

use crate::cct::SiteId;
use crate::ids::{Id, Interner, id};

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
