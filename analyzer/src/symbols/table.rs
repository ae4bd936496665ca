//! A module's function symbols. An address gets a symbol's name only if that symbol really covers it.

mod read;

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::OnceLock;

use callgrove_format::address::LinkAddress;
use read::{collect, mini_debug_info};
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

/// Most names are never needed, so each is only a position in its table of strings, where zero is the empty one.
struct Entry {
    address: u64,
    size: u32,
    name: u32,
    /// Empty unless the symbol is local.
    file: u32,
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
    /// Where the strings of the exported symbols and of the others are in their files.
    strings: [usize; 2],
    mini_debug_info: Option<Elf>,
    /// Go's names contain dots that are no suffixes.
    is_go: bool,
    /// A hash of the name and the file of each entry that may be static.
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
        let strings = [Source::Exported, full].map(|source| {
            let file = table.file(module, source).and_then(Elf::parse);
            let strings = file.and_then(|file| match file {
                object::File::Elf32(file) => collect(&file, source, &mut entries),
                object::File::Elf64(file) => collect(&file, source, &mut entries),
                _ => None,
            });
            strings.unwrap_or_default()
        });
        entries.sort_unstable_by_key(|entry| entry.address);
        Self { entries, strings, ..table }
    }

    fn file<'a>(&'a self, module: &'a Module, source: Source) -> Option<&'a Elf> {
        match source {
            Source::Exported | Source::Binary => module.binary(),
            Source::DebugFile => module.debug_file(),
            Source::MiniDebugInfo => self.mini_debug_info.as_ref(),
        }
    }

    pub fn find<'a>(&'a self, module: &'a Module, address: LinkAddress) -> Option<Symbol<'a>> {
        let from = |entry: &Entry, position: u32| {
            let start =
                self.strings[usize::from(entry.source != Source::Exported)].saturating_add(position as usize);
            self.file(module, entry.source).and_then(|elf| elf.bytes().get(start..)).unwrap_or_default()
        };
        let text = |entry: &Entry, position| {
            CStr::from_bytes_until_nul(from(entry, position)).unwrap_or_default().to_bytes()
        };
        let is_defined = |name: &[u8], file: &[u8]| {
            let hash =
                |entry: &Entry| FxBuildHasher.hash_one((text(entry, entry.name), text(entry, entry.file)));
            let candidates =
                self.entries.iter().filter(|entry| demangle::may_be_static(from(entry, entry.name)));
            let defined = self.defined.get_or_init(|| candidates.map(hash).collect());
            defined.contains(&FxBuildHasher.hash_one((name, file)))
        };
        let aliases = self.entries[self.covering(module, address)?].iter().map(|entry| {
            let whole = text(entry, entry.name);
            let is_entry = entry.size > 0 && !whole.windows(5).any(|piece| piece == b".cold");
            let (name, is_part) = if self.is_go {
                (whole.strip_suffix(b".abi0").unwrap_or(whole), false)
            } else {
                demangle::without_clone_suffix(whole)
            };
            // A clone is local even if its function is not.
            let is_clone = name.len() < whole.len();
            let file = Some(text(entry, entry.file))
                .filter(|file| !file.is_empty() && demangle::may_be_static(name))
                .filter(|file| !is_clone || is_defined(name, file) || !is_defined(name, b""));
            (
                entry,
                Symbol {
                    start: LinkAddress(entry.address),
                    size: entry.size.into(),
                    name,
                    file,
                    is_part,
                    is_entry,
                },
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
        let sized =
            before.iter().rev().take(NESTING).find(|entry| address.0 - entry.address < entry.size.into());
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
