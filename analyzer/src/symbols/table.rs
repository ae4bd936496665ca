//! A module's function symbols. An address gets a symbol's name only if that symbol really covers it.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::demangle;
use crate::module::{Elf, Module};

/// How many symbols back to look for one that encloses the nearer ones.
const NESTING: usize = 16;

/// The symbol that covers an address.
pub struct Symbol<'a> {
    pub start: LinkAddress,
    /// Zero if unknown.
    pub size: u64,
    /// Mangled, but without a version or a clone's suffix.
    pub name: &'a [u8],
    /// The source file, if the name means something only there.
    pub file: Option<&'a [u8]>,
    /// The compiler split this code off the function.
    pub is_part: bool,
    /// Calls arrive at its start, as they may not at a label or at a function's cold blocks.
    pub is_entry: bool,
}

/// Bytes of one of the table's files.
#[derive(Clone, Copy, Default)]
struct Span {
    start: usize,
    length: u32,
}

struct Entry {
    address: u64,
    size: u64,
    name: Span,
    /// Empty unless the symbol is local.
    file: Span,
    source: Source,
    global: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Exported,
    Binary,
    DebugFile,
    MiniDebugInfo,
}

#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    mini_debug_info: Option<Elf>,
    /// Go's names contain dots that are no suffixes.
    is_go: bool,
    /// A hash of each entry's name and file.
    defined: OnceLock<FxHashSet<u64>>,
}

impl SymbolTable {
    pub fn read(module: &Module) -> Self {
        let mut table = Self::default();
        let Some(binary) = module.binary() else { return table };
        table.is_go = binary.has_section(".go.buildinfo");
        let full = if binary.has_section(".symtab") {
            Source::Binary
        } else if module.file_with(".symtab").is_some() {
            Source::DebugFile
        } else {
            table.mini_debug_info = mini_debug_info(binary);
            Source::MiniDebugInfo
        };
        let mut entries = Vec::new();
        for source in [Source::Exported, full] {
            table.file(module, source).and_then(|elf| collect(elf, source, &mut entries));
        }
        entries.sort_unstable_by_key(|entry| entry.address);
        Self { entries, ..table }
    }

    fn file<'a>(&'a self, module: &'a Module, source: Source) -> Option<&'a Elf> {
        match source {
            Source::Exported | Source::Binary => module.binary(),
            Source::DebugFile => module.debug_file(),
            Source::MiniDebugInfo => self.mini_debug_info.as_ref(),
        }
    }

    pub fn find<'a>(&'a self, module: &'a Module, address: LinkAddress) -> Option<Symbol<'a>> {
        let text = |entry: &Entry, span: Span| {
            let bytes = self
                .file(module, entry.source)
                .and_then(|elf| elf.bytes().get(span.start..)?.get(..span.length as usize));
            bytes.unwrap_or_default()
        };
        let is_defined = |name: &[u8], file: &[u8]| {
            let hash =
                |entry: &Entry| FxBuildHasher.hash_one((text(entry, entry.name), text(entry, entry.file)));
            let defined = self.defined.get_or_init(|| self.entries.iter().map(hash).collect());
            defined.contains(&FxBuildHasher.hash_one((name, file)))
        };
        let aliases = self.entries[self.covering(module, address)?].iter().map(|entry| {
            let name = text(entry, entry.name);
            let is_entry = entry.size > 0 && !name.windows(5).any(|piece| piece == b".cold");
            let (name, is_part) = if self.is_go {
                (name.strip_suffix(b".abi0").unwrap_or(name), false)
            } else {
                demangle::without_clone_suffix(name)
            };
            // A clone is local even if its function is not.
            let is_clone = name.len() < entry.name.length as usize;
            let file = Some(text(entry, entry.file))
                .filter(|file| !file.is_empty() && demangle::may_be_static(name))
                .filter(|file| !is_clone || is_defined(name, file) || !is_defined(name, b""));
            (
                entry,
                Symbol { start: LinkAddress(entry.address), size: entry.size, name, file, is_part, is_entry },
            )
        });
        let best = aliases.min_by_key(|(entry, symbol)| {
            (entry.size == 0, demangle::obscurity(symbol.name), !entry.global, symbol.name.len(), symbol.name)
        });
        best.map(|(_, symbol)| symbol)
    }

    /// The entries that start where the function at `address` does.
    fn covering(&self, module: &Module, address: LinkAddress) -> Option<Range<usize>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.address <= address.0)];
        let sized = before.iter().rev().take(NESTING).find(|entry| address.0 - entry.address < entry.size);
        // Assembly often has no sizes. Such a symbol covers what its unwind entry does or, with no
        // entry, reaches the next symbol of its section, provided that none was stripped from between them.
        let unsized_symbol = || {
            let nearest = before.last()?.address;
            let aliases = || before.iter().rev().take_while(|entry| entry.address == nearest);
            let reaches = match module.tables.function(module, address) {
                Some(extent) => extent.start.0 <= nearest,
                None => {
                    aliases().any(|entry| entry.source != Source::Exported)
                        && module.binary()?.section_at(LinkAddress(nearest))?.contains(&address.0)
                }
            };
            before.last().filter(|_| reaches && aliases().all(|entry| entry.size == 0))
        };
        let start = sized.or_else(unsized_symbol)?.address;
        Some(
            before.partition_point(|entry| entry.address < start)
                ..before.partition_point(|entry| entry.address <= start),
        )
    }
}

fn collect(elf: &Elf, source: Source, entries: &mut Vec<Entry>) -> Option<()> {
    let file = elf.parse()?;
    let span = |text: &[u8]| Span {
        start: text.as_ptr().addr().wrapping_sub(elf.bytes().as_ptr().addr()),
        length: text.len() as u32,
    };
    // In a debug file the sections have lost their bytes, but not their flags.
    let is_code = |section: object::Section| {
        section.kind() == SectionKind::Text || section.name().is_ok_and(|name| name.starts_with(".text"))
    };
    let mut source_file = Span::default();
    for symbol in if source == Source::Exported { file.dynamic_symbols() } else { file.symbols() } {
        let is_function = match symbol.kind() {
            SymbolKind::Text => symbol.section_index().is_some(),
            SymbolKind::Unknown | SymbolKind::Label => symbol
                .section_index()
                .and_then(|index| file.section_by_index(index).ok())
                .is_some_and(is_code),
            SymbolKind::File => {
                source_file = span(symbol.name_bytes().unwrap_or_default());
                false
            }
            _ => false,
        };
        // Arm marks code and data with symbols such as `$x`. mold's names for stubs are not other linkers'.
        if is_function
            && let Ok(name @ [first, ..]) = symbol.name_bytes()
            && *first != b'$'
            && !(name.ends_with(b"$plt")
                || name.ends_with(b"$pltgot")
                || name == b"_PROCEDURE_LINKAGE_TABLE_")
        {
            let (address, size, global) = (symbol.address(), symbol.size(), symbol.is_global());
            entries.push(Entry {
                address,
                size,
                name: span(name),
                file: if global { Span::default() } else { source_file },
                source,
                global,
            });
        }
    }
    Some(())
}

/// The compressed symbol table that Fedora and its relatives leave in stripped binaries.
fn mini_debug_info(binary: &Elf) -> Option<Elf> {
    let mut image = Vec::new();
    lzma_rs::xz_decompress(&mut &binary.section(".gnu_debugdata")?[..], &mut image).ok()?;
    Elf::from_bytes(image)
}
