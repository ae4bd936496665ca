//! Reads the entries of ELF symbol tables.

use std::io::Read;

use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::FxHashSet;

use super::{Entry, Source};
use crate::limits::largest_section;
use crate::module::Elf;

/// Returns where the table's strings are.
pub(super) fn collect<H: FileHeader>(
    file: &ElfFile<H>,
    source: Source,
    entries: &mut Vec<Entry>,
) -> Option<usize> {
    let (table, symbols) = match source {
        Source::Exported => (file.elf_dynamic_symbol_table(), file.dynamic_symbols()),
        _ => (file.elf_symbol_table(), file.symbols()),
    };
    let strings = file.section_by_index(table.string_section()).ok()?.file_range()?.0;
    let (mut is_code, mut is_stubs) = (FxHashSet::default(), FxHashSet::default());
    for section in file.sections() {
        let name = section.name().unwrap_or_default();
        // In a debug file the sections have lost their bytes, but not their flags.
        is_code.extend(
            (section.kind() == SectionKind::Text || name.starts_with(".text")).then(|| section.index()),
        );
        // mold's names for stubs are not other linkers'.
        is_stubs.extend(name.starts_with(".plt").then(|| section.index()));
    }
    let mut source_file = 0;
    entries.reserve(table.len());
    for symbol in symbols {
        let name = symbol.elf_symbol().st_name(file.endian());
        let is_function =
            match (symbol.kind(), symbol.section_index().filter(|section| !is_stubs.contains(section))) {
                (SymbolKind::Text, Some(_)) => true,
                // Arm marks code and data with symbols such as `$x`.
                (SymbolKind::Unknown | SymbolKind::Label, Some(section)) => {
                    is_code.contains(&section)
                        && symbol.name_bytes().is_ok_and(|name| !name.starts_with(b"$"))
                }
                (SymbolKind::File, _) => {
                    source_file = name;
                    false
                }
                _ => false,
            };
        if is_function && name != 0 {
            let (size, global) = (symbol.size().try_into().unwrap_or(u32::MAX), symbol.is_global());
            let file = if global { 0 } else { source_file };
            entries.push(Entry { address: symbol.address(), size, name, file, source, global });
        }
    }
    strings.try_into().ok()
}

/// The compressed symbol table that Fedora and its relatives leave in stripped binaries.
pub(super) fn mini_debug_info(binary: &Elf) -> Option<Elf> {
    let (packed, mut image) = (binary.section(".gnu_debugdata")?, Vec::new());
    let reader = lzma_rust2::XzReader::new(&packed[..], false);
    reader.take(largest_section(packed.len()) as u64).read_to_end(&mut image).ok()?;
    Elf::from_bytes(image)
}
