//! A module's function symbols. An address gets a symbol's name only if that symbol really covers it.

use std::ops::Range;

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::demangle;
use crate::module::{Elf, Module};

/// How many symbols back to look for one that encloses the nearer ones.
const NESTING: usize = 16;

/// The symbol that covers an address.
pub struct Symbol<'a> {
    pub start: LinkAddress,
    /// Mangled, but without a version or a clone's suffix.
    pub name: &'a [u8],
    /// The source file, if the name means something only there.
    pub file: Option<&'a [u8]>,
    /// The compiler split this code off the function.
    pub is_part: bool,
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
        let aliases = self.entries[self.covering(module, address)?].iter().map(|entry| {
            let name = text(entry, entry.name);
            let (name, is_part) = if self.is_go {
                (name.strip_suffix(b".abi0").unwrap_or(name), false)
            } else {
                demangle::without_clone_suffix(name)
            };
            let file = Some(text(entry, entry.file))
                .filter(|file| !file.is_empty() && demangle::may_be_static(name));
            (entry, Symbol { start: LinkAddress(entry.address), name, file, is_part })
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
        // entry, reaches the next symbol in its section, provided that none was stripped from between them.
        let unsized_symbol = || {
            let nearest = before.last()?.address;
            let aliases = || before.iter().rev().take_while(|entry| entry.address == nearest);
            let reaches = match module.tables.function(module, address) {
                Some(extent) => extent.start.0 <= nearest,
                None => {
                    aliases().any(|entry| entry.source != Source::Exported)
                        && !section_ends(module, nearest, address.0)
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

/// Whether a section of code holds `start` but not `address`, as with `_init` and a PLT that has no tables.
fn section_ends(module: &Module, start: u64, address: u64) -> bool {
    let ends = |section: object::Section| {
        let holds = |address: u64| address.wrapping_sub(section.address()) < section.size();
        section.kind() == SectionKind::Text && holds(start) && !holds(address)
    };
    module.binary().and_then(Elf::parse).is_some_and(|file| file.sections().any(ends))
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
        // Arm marks code and data with symbols such as `$x`.
        if is_function
            && let Ok(name @ [first, ..]) = symbol.name_bytes()
            && *first != b'$'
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
