//! Inlined frames and source lines, through addr2line.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use callgrove_format::address::LinkAddress;
use gimli::{Dwarf, DwarfPackage};
use rayon::prelude::*;

use super::declaration::Declarations;
use super::demangle;
use super::sections::{Bytes, Storage, load};
use super::units::{self, Part};
use crate::module::{Module, split_files};

/// What debug information says of one level of inlining.
#[derive(Default)]
pub struct Described<'a> {
    pub name: Option<&'a [u8]>,
    /// Where it is declared, if it is static.
    pub scope: Option<&'a str>,
    pub location: Option<(&'a str, u32)>,
}

/// The frames at each address, innermost first. `storage` is for the files, and `stores` gets one for each worker.
pub fn describe<'a>(
    module: &'a Module,
    addresses: &[Option<LinkAddress>],
    storage: &'a Storage,
    stores: &'a mut Vec<Storage>,
) -> Vec<Vec<Described<'a>>> {
    let mut described = Vec::from_iter(addresses.iter().map(|_| Vec::new()));
    let Some(dwarf) = load(module, storage) else { return described };
    let package = |elf| DwarfPackage::load(storage.sections_of_split(elf), Bytes::default()).ok();
    let packages: Vec<_> = split_files(module, None).filter_map(package).collect();
    let parts = units::divide(dwarf, addresses);
    stores.resize_with(parts.len(), Storage::default);
    let read = |(Part { dwarf, positions }, storage): (Part<'a>, &'a mut Storage)| {
        let (context, declarations) = (Context::from_dwarf(dwarf).ok()?, Declarations::new(storage));
        let mut info = DebugInfo {
            module,
            storage,
            context,
            packages: &packages,
            declarations,
            paths: Default::default(),
        };
        Some(Vec::from_iter(positions.into_iter().filter_map(|at| Some((at, info.frames(addresses[at]?))))))
    };
    let found: Vec<_> = parts.into_par_iter().zip(stores).with_max_len(1).filter_map(read).collect();
    found.into_iter().flatten().for_each(|(at, frames)| described[at] = frames);
    described
}

struct DebugInfo<'a, 'p> {
    module: &'a Module,
    storage: &'a Storage,
    context: Context<Bytes<'a>>,
    packages: &'p [DwarfPackage<Bytes<'a>>],
    declarations: Declarations<'a>,
    /// addr2line lends its paths for less long than they are needed.
    paths: rustc_hash::FxHashSet<&'a str>,
}

impl<'a> DebugInfo<'a, '_> {
    /// The frames at an address, innermost first; none if the information there is damaged.
    fn frames(&mut self, address: LinkAddress) -> Vec<Described<'a>> {
        let Ok(mut frames) = self.finish(self.context.find_frames(address.0)) else { return Vec::new() };
        let (mut described, mut unit) = (Vec::new(), None);
        loop {
            let frame = match frames.next() {
                Ok(Some(frame)) => frame,
                Ok(None) => return described,
                Err(_) => return Vec::new(),
            };
            let name = frame.function.map(|function| function.name.slice());
            let scope = name.filter(|name| demangle::may_be_static(name)).and_then(|_| {
                let unit =
                    *unit.get_or_insert_with(|| self.context.find_dwarf_and_unit(address.0).skip_all_loads());
                self.declarations.scope(unit?, frame.dw_die_offset?)
            });
            let location = frame.location.and_then(|at| {
                let (file, line) = (at.file?, at.line?);
                let kept =
                    self.paths.get(file).copied().unwrap_or_else(|| self.storage.keep_text(file.to_owned()));
                self.paths.insert(kept);
                Some((kept, line))
            });
            described.push(Described { name, scope, location });
        }
    }

    /// Completes a lookup, loading the split units that it asks for.
    fn finish<L: LookupContinuation<Buf = Bytes<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            }
        }
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Bytes<'a>>) -> Option<Dwarf<Bytes<'a>>> {
        let packaged =
            self.packages.iter().find_map(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        let found = packaged.or_else(|| {
            let place = (load.comp_dir.unwrap_or_default().slice(), load.path?.slice());
            split_files(self.module, Some(place)).find_map(|elf| {
                let mut dwarf = Dwarf::load(self.storage.sections_of_split(elf)).ok()?;
                dwarf.make_dwo(&load.parent);
                let mut units = dwarf.units().map_while(Result::ok);
                units
                    .any(|header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(load.dwo_id)))
                    .then_some(dwarf)
            })
        });
        if found.is_none() {
            let name = crate::text::printable(load.path.unwrap_or_default().slice());
            self.module.note_missing(&format!("{name} is missing or of another build"), "inlined frames");
        }
        found
    }
}
