//! Sorts addresses by the unit of debug information that describes them.
//!
//! addr2line begins by reading every unit that it is given, and works on one thread. A profile hits few units, so
//! each that refers to no other is cut out and given to it alone.

use std::collections::BTreeMap;
use std::ops::Range;

use callgrove_format::address::LinkAddress;
use gimli::{DebugAranges, DebugInfo, Dwarf, Reader, Section, UnitHeader};
use rayon::prelude::*;

use super::sections::Bytes;

/// Some debug information, and the positions of the addresses that it describes.
pub struct Part<'a> {
    pub dwarf: Dwarf<Bytes<'a>>,
    pub positions: Vec<usize>,
}

/// Addresses whose units cannot stand alone, or are not found at once, share the first part, which has everything.
pub fn divide<'a>(mut whole: Dwarf<Bytes<'a>>, addresses: &[Option<LinkAddress>]) -> Vec<Part<'a>> {
    let headers: Vec<_> = whole.units().map_while(Result::ok).collect();
    let mut ranges = Ranges::default();
    let unlisted = ranges.add_listed(&whole, &headers);
    if addresses.iter().flatten().any(|&address| ranges.unit_at(address).is_none()) {
        let of_unit = |unit: usize| {
            let list = whole.unit(headers[unit]).and_then(|parsed| whole.unit_ranges(&parsed));
            list.into_iter().flatten().map_while(Result::ok).map(move |range| (range.begin..range.end, unit))
        };
        ranges.add(unlisted.into_par_iter().flat_map_iter(of_unit).collect());
    }
    let mut by_unit = BTreeMap::<_, Vec<_>>::new();
    for (position, address) in addresses.iter().enumerate() {
        if let Some(address) = *address {
            by_unit.entry(ranges.unit_at(address)).or_default().push(position);
        }
    }
    let (mut parts, mut entangled) = (Vec::new(), Vec::new());
    for (unit, positions) in by_unit {
        match unit.and_then(|unit| alone(&whole, &headers[unit])) {
            Some(dwarf) => parts.push(Part { dwarf, positions }),
            None => entangled.extend(positions),
        }
    }
    if !entangled.is_empty() {
        whole.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        parts.insert(0, Part { dwarf: whole, positions: entangled });
    }
    parts
}

/// Ranges of code in order, each with its unit's position.
#[derive(Default)]
struct Ranges(Vec<(Range<u64>, usize)>);

impl Ranges {
    fn add(&mut self, more: Vec<(Range<u64>, usize)>) {
        // The linker leaves discarded functions at address zero.
        self.0.extend(more.into_iter().filter(|(range, _)| range.start > 0 && !range.is_empty()));
        self.0.sort_unstable_by_key(|(range, unit)| (range.start, range.end, *unit));
    }

    /// Adds the compiler's own index, and returns the units that it leaves out.
    fn add_listed(&mut self, dwarf: &Dwarf<Bytes>, headers: &[UnitHeader<Bytes>]) -> Vec<usize> {
        let (mut listed, mut is_listed) = (Vec::new(), vec![false; headers.len()]);
        for set in dwarf.debug_aranges.headers().map_while(Result::ok) {
            if let Ok(unit) =
                headers.binary_search_by_key(&set.debug_info_offset().0, |header| header.offset().0)
            {
                is_listed[unit] = true;
                let ranges = set.entries().map_while(Result::ok).map(|entry| entry.range());
                listed.extend(ranges.map(|range| (range.begin..range.end, unit)));
            }
        }
        self.add(listed);
        (0..headers.len()).filter(|&unit| !is_listed[unit]).collect()
    }

    fn unit_at(&self, LinkAddress(address): LinkAddress) -> Option<usize> {
        let (range, unit) = self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(*unit)
    }
}

/// Debug information with only this unit, unless its entries may refer to those of another.
fn alone<'a>(whole: &Dwarf<Bytes<'a>>, header: &UnitHeader<Bytes<'a>>) -> Option<Dwarf<Bytes<'a>>> {
    let abbreviations = whole.debug_abbrev.reader().slice().get(header.debug_abbrev_offset().0..)?;
    if whole.sup().is_some() || refers_across(Bytes::new(abbreviations, gimli::LittleEndian)) != Ok(false) {
        return None;
    }
    let bytes =
        whole.debug_info.reader().slice().get(header.offset().0..)?.get(..header.length_including_self())?;
    Some(Dwarf {
        debug_info: DebugInfo::new(bytes, gimli::LittleEndian),
        debug_aranges: DebugAranges::default(),
        debug_abbrev: whole.debug_abbrev,
        debug_addr: whole.debug_addr,
        debug_line: whole.debug_line,
        debug_line_str: whole.debug_line_str,
        debug_str: whole.debug_str,
        debug_str_offsets: whole.debug_str_offsets,
        ranges: whole.ranges,
        ..Dwarf::default()
    })
}

/// Whether a table of abbreviations has a form that may be an offset from the section's start. gimli cannot list one.
fn refers_across(mut table: Bytes) -> gimli::Result<bool> {
    while table.read_uleb128()? != 0 {
        let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
        while let (name, form) = (table.read_uleb128()?, gimli::DwForm(table.read_uleb128_u16()?))
            && (name, form.0) != (0, 0)
        {
            match form {
                gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect => return Ok(true),
                gimli::DW_FORM_implicit_const => table.skip_leb128()?,
                _ => {}
            }
        }
    }
    Ok(false)
}
