//! The binaries that processes mapped. Each is found and read at most once, when first needed,
//! and shared by every process and worker.

mod elf;
mod locate;

use std::sync::OnceLock;

use callgrove_format::arch::Arch;
use callgrove_format::identity::{Digest, Identity};
pub(crate) use elf::Elf;
pub use locate::Search;

use crate::ids::id;
use crate::symbols::SymbolTable;
use crate::text::{base_name, printable};
use crate::unwind::Tables;

id! {
    /// A binary of a profile.
    ModuleId
}

/// A binary, as the trace describes it.
pub(crate) struct Module<'a> {
    /// The path that the process saw.
    pub path: Vec<u8>,
    pub identity: Identity,
    /// Known for most binaries that have no build id.
    pub digest: Option<Digest>,
    pub arch: Arch,
    pub search: &'a Search,
    pub tables: Tables,
    binary: OnceLock<Option<Elf>>,
    debug: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
}

impl<'a> Module<'a> {
    pub fn new(
        path: Vec<u8>,
        identity: Identity,
        digest: Option<Digest>,
        arch: Arch,
        search: &'a Search,
    ) -> Self {
        let (tables, binary, debug, symbols) = Default::default();
        Self { path, identity, digest, arch, search, tables, binary, debug, symbols }
    }

    /// A module whose bytes came with the trace.
    pub fn embedded(name: &str, image: Option<Vec<u8>>, arch: Arch, search: &'a Search) -> Self {
        let binary = OnceLock::from(image.and_then(Elf::from_bytes));
        Self { binary, ..Self::new(name.into(), Identity::Unknown, None, arch, search) }
    }

    pub fn name(&self) -> String {
        base_name(&printable(&self.path)).to_owned()
    }

    /// The very file that was mapped, or a copy of it.
    pub fn binary(&self) -> Option<&Elf> {
        self.binary.get_or_init(|| locate::binary(self)).as_ref()
    }

    /// The separate file that holds the binary's debug information.
    pub fn debug_file(&self) -> Option<&Elf> {
        self.debug.get_or_init(|| locate::debug_file(self)).as_ref()
    }

    /// Whichever of the two has this section.
    pub fn file_with(&self, section: &str) -> Option<&Elf> {
        self.binary()
            .filter(|elf| elf.has_section(section))
            .or_else(|| self.debug_file().filter(|elf| elf.has_section(section)))
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| SymbolTable::read(self))
    }

    /// Says that the binary cannot be found, and what to do about it.
    pub fn describe_missing(&self) -> String {
        let path = printable(&self.path);
        match &self.identity {
            Identity::Unknown => {
                format!("{path} was gone before it could be saved, so its code has no names")
            }
            Identity::BuildId(id) => format!(
                "{path} with build id {} is missing or was rebuilt, so its code has no names; restore it or record again",
                hex::encode(id)
            ),
            Identity::Stamp(_) => {
                format!(
                    "{path} is missing or was rebuilt, so its code has no names; restore it or record again"
                )
            }
        }
    }
}

pub(crate) use locate::{split_files, supplement};
