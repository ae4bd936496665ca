//! Names the sites of one module, from its symbols and its debug information.

use callgrove_format::address::{FileOffset, LinkAddress};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::dwarf::{self, Described};
use super::sections::Storage;
use super::{Frame, FunctionId, Link, Location, TextId, demangle, plt};
use crate::cct::SiteId;
use crate::ids::Interner;
use crate::module::Module;
use crate::text::printable;

/// A module's frames. Their ids are positions in the lists here.
pub struct Named {
    /// Each function's name and scope.
    pub functions: Vec<(String, Option<String>)>,
    pub files: Vec<String>,
    /// In the order in which the sites were given.
    pub sites: Vec<SmallVec<[Frame; 2]>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Name<'a> {
    Symbol(&'a [u8]),
    /// The PLT stub that leads to this symbol.
    Stub(&'a [u8]),
    /// Code with no symbol, by the start of its function.
    Unnamed(u64),
}

impl Name<'_> {
    fn readable(&self, module: &str) -> String {
        match *self {
            Self::Symbol(name) => demangle::readable(name),
            Self::Stub(name) => demangle::readable(demangle::without_clone_suffix(name).0) + "@plt",
            Self::Unnamed(start) => format!("{module}+{start:#x}"),
        }
    }
}

impl Module {
    /// The name of the function at `address`, from symbols alone.
    pub fn name_at(&self, address: LinkAddress) -> String {
        let symbol = self.symbols().find(self, address).map(|symbol| Name::Symbol(symbol.name));
        symbol.unwrap_or_else(|| without_symbol(self, address)).readable(&self.name())
    }
}

pub fn name_sites(module: &Module, sites: &[(FileOffset, SiteId)]) -> Named {
    let (storage, mut stores) = (Storage::default(), Vec::new());
    let address_of = |&(offset, _): &(FileOffset, SiteId)| module.binary()?.address_of(offset);
    let (addresses, table): (Vec<_>, _) = (sites.iter().map(address_of).collect(), module.symbols());
    // Looking for what nothing describes takes longest.
    let is_described = |address: &LinkAddress| module.binary().is_some_and(|elf| !elf.is_stub(*address));
    let wanted: Vec<_> = addresses.iter().map(|address| address.filter(is_described)).collect();
    let described = dwarf::describe(module, &wanted, &storage, &mut stores);
    let mut functions = Interner::<FunctionId, (Name, Option<&str>)>::default();
    let mut files = Interner::<TextId, &str>::default();

    let mut frames_of = |offset: FileOffset, address: Option<LinkAddress>, mut described: Vec<_>| {
        let symbol = address.and_then(|address| table.find(module, address));
        let outer: Described = described.pop().unwrap_or_default();
        let (name, link) = match (&symbol, outer.name) {
            (Some(symbol), _) => {
                (Name::Symbol(symbol.name), if symbol.is_part { Link::Part } else { Link::Called })
            }
            (None, Some(name)) => (Name::Symbol(name), Link::Called),
            (None, None) => (
                address.map_or(Name::Unnamed(offset.0), |address| without_symbol(module, address)),
                Link::Called,
            ),
        };
        let scope = match (outer.name, &symbol) {
            (None, Some(symbol)) => symbol.file.map(|file| storage.keep_text(printable(file))),
            _ => outer.scope,
        };
        let inlined = described.iter().rev().filter_map(|frame| {
            Some((Name::Symbol(frame.name?), frame.scope, frame.location, Link::Inlined))
        });
        let frame = |(name, scope, location, link): (_, _, Option<(_, u32)>, _)| Frame {
            function: functions.intern((name, scope)),
            location: location.map(|(file, line)| Location { file: files.intern(file), line }),
            link,
        };
        [(name, scope, outer.location, link)].into_iter().chain(inlined).map(frame).collect()
    };
    let sites = sites.iter().zip(addresses).zip(described);
    let sites = sites.map(|((site, address), described)| frames_of(site.0, address, described)).collect();

    let module_name = module.name();
    let readable =
        |(name, scope): (Name, Option<&str>)| (name.readable(&module_name), scope.map(str::to_owned));
    Named {
        functions: functions.into_values().into_par_iter().map(readable).collect(),
        files: files.into_values().into_iter().map(|file| printable(file.as_bytes())).collect(),
        sites,
    }
}

fn without_symbol<'a>(module: &'a Module, address: LinkAddress) -> Name<'a> {
    let go = || module.go_function(address).map(|function| Name::Symbol(function.name));
    let unnamed =
        || Name::Unnamed(module.tables.function(module, address).map_or(address, |extent| extent.start).0);
    plt::target(module, address).map(Name::Stub).or_else(go).unwrap_or_else(unnamed)
}
