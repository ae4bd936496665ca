//! Tells static functions of one name apart by where they are declared.
//!
//! The place is the same for a function's inlined copies and clones, and for a header's function
//! in every unit that includes it, so those stay one function.

use std::path::{Component, PathBuf};
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::sections::{Bytes, Storage};
use crate::text::printable;

/// A concrete function refers to an abstract one, and that to a declaration; more is a loop.
const MOST_LINKS: usize = 4;

pub struct Declarations<'a> {
    storage: &'a Storage,
    /// The keys are addresses in memory, which tell files and units apart at once.
    scopes: FxHashMap<(usize, UnitOffset), Option<&'a str>>,
    headers: FxHashMap<usize, Vec<UnitHeader<Bytes<'a>>>>,
    units: FxHashMap<(usize, usize), Option<Rc<Unit<Bytes<'a>>>>>,
}

impl<'a> Declarations<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        let (scopes, headers, units) = Default::default();
        Self { storage, scopes, headers, units }
    }

    /// `FILE:LINE` for the function that `entry` is a copy of, or `None` if it is visible everywhere.
    pub fn scope(&mut self, unit: UnitRef<Bytes<'a>>, entry: UnitOffset) -> Option<&'a str> {
        self.follow(unit, entry, MOST_LINKS)
    }

    fn follow(&mut self, unit: UnitRef<Bytes<'a>>, offset: UnitOffset, links: usize) -> Option<&'a str> {
        let key = (std::ptr::from_ref(unit.unit).addr(), offset);
        if let Some(&known) = self.scopes.get(&key) {
            return known;
        }
        let entry = unit.entry(offset).ok()?;
        let links = links.checked_sub(1)?;
        let origin =
            entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification));
        let scope = match origin {
            _ if entry.attr_value(gimli::DW_AT_external).is_some() => None,
            Some(AttributeValue::UnitRef(origin)) => self.follow(unit, origin, links),
            Some(AttributeValue::DebugInfoRef(origin)) => self.follow_across(unit.dwarf, origin, links),
            Some(AttributeValue::DebugInfoRefSup(origin)) => {
                self.follow_across(unit.dwarf.sup()?, origin, links)
            }
            _ => {
                let number = |name| entry.attr(name).and_then(|attribute| attribute.udata_value());
                let file = number(gimli::DW_AT_decl_file).and_then(|index| file_path(unit, index));
                let file = file.or(unit.name.map(|name| printable(name.slice()))).unwrap_or_default();
                number(gimli::DW_AT_decl_line).map(|line| self.storage.keep_text(format!("{file}:{line}")))
            }
        };
        self.scopes.insert(key, scope);
        scope
    }

    fn follow_across(
        &mut self,
        dwarf: &Dwarf<Bytes<'a>>,
        target: DebugInfoOffset,
        links: usize,
    ) -> Option<&'a str> {
        let file = std::ptr::from_ref(dwarf).addr();
        let headers =
            self.headers.entry(file).or_insert_with(|| dwarf.units().map_while(Result::ok).collect());
        let index = headers.partition_point(|header| header.offset().0 <= target.0).checked_sub(1)?;
        let header = headers[index];
        let unit = self
            .units
            .entry((file, index))
            .or_insert_with(|| dwarf.unit(header).ok().map(Rc::new))
            .clone()?;
        self.follow(unit.unit_ref(dwarf), target.to_unit_offset(&header)?, links)
    }
}

/// Units reach one header by different relative paths, so `..` is resolved.
fn file_path(unit: UnitRef<Bytes>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let whole: PathBuf = parts.into_iter().flatten().map(|part| printable(part.slice())).collect();
    let mut path = PathBuf::new();
    for component in whole.components() {
        if component != Component::ParentDir || !path.pop() {
            path.push(component);
        }
    }
    path.into_os_string().into_string().ok()
}
