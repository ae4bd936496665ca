//! The binaries that processes mapped. Each is found and read at most once, when first needed,
//! and shared by every process and worker.

mod code;
mod debuginfod;
mod elf;
mod go;
mod library;
mod locate;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use callgrove_format::address::LinkAddress;
use callgrove_format::identity::Identity;
pub use debuginfod::Debuginfod;
pub(crate) use elf::Elf;
pub(crate) use go::GoFunction;
use go::GoTable;
pub use library::Library;
pub(crate) use library::{Binary, Nearby};
pub use locate::Search;
pub(crate) use locate::{split_files, supplement};

use crate::ids::id;
use crate::symbols::{Stubs, SymbolTable};
use crate::text::{base_name, printable};
use crate::unwind::Tables;

id! {
    /// A binary of a profile.
    ModuleId
}

/// A binary, and what has been read of it.
pub(crate) struct Module {
    description: Binary,
    pub is_packed: bool,
    pub search: Arc<Search>,
    pub tables: Tables,
    pub stubs: OnceLock<Stubs>,
    binary: OnceLock<Option<Elf>>,
    debug: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
    go: OnceLock<Option<GoTable>>,
    missing_debug_info: OnceLock<String>,
}

impl Deref for Module {
    type Target = Binary;

    fn deref(&self) -> &Binary {
        &self.description
    }
}

impl Module {
    pub const AGENT: &str = "[callgrove agent]";

    /// `image` is its bytes, if they came with the input.
    fn new(description: Binary, image: Option<Vec<u8>>, search: Arc<Search>) -> Self {
        let (tables, stubs, debug, symbols, go, missing_debug_info) = Default::default();
        let binary = image.map_or(OnceLock::new(), |image| Elf::from_bytes(image).into());
        Self {
            description,
            is_packed: false,
            search,
            tables,
            stubs,
            binary,
            debug,
            symbols,
            go,
            missing_debug_info,
        }
    }

    /// How a pack describes it.
    pub fn as_packed(&self) -> Binary {
        Binary { is_lost: self.is_lost || (!self.is_packed && self.binary().is_none()), ..self.essence() }
    }

    /// Whether it is the library that the recorder preloaded.
    pub fn is_agent(&self) -> bool {
        self.path == Self::AGENT.as_bytes()
    }

    pub fn name(&self) -> String {
        base_name(&printable(&self.path)).to_owned()
    }

    /// The very file that was mapped, or a copy of it.
    pub fn binary(&self) -> Option<&Elf> {
        self.binary.get_or_init(|| locate::binary(self)).as_ref()
    }

    /// The same, if its instructions are those of the recorded machine, which are all that can be decoded.
    pub fn native_binary(&self) -> Option<&Elf> {
        self.binary().filter(|elf| elf.arch() == Some(self.arch))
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

    pub fn go_function(&self, address: LinkAddress) -> Option<GoFunction<'_>> {
        let elf = self.binary()?;
        self.go.get_or_init(|| GoTable::find(elf)).as_ref()?.function(elf, address)
    }

    /// Notes a `problem` with a debug file, and what the module lacks for it.
    pub fn note_missing(&self, problem: &str, lacks: &str) {
        self.missing_debug_info
            .get_or_init(|| format!("{problem}, so {} lacks {lacks}; {WHERE_ELSE}", self.name()));
    }

    /// Says which of the module's files cannot be found, if any, and what to do about it.
    pub fn missing(&self) -> Option<String> {
        let path = printable(&self.path);
        let id = match &self.identity {
            _ if self.binary().is_some() => return self.missing_debug_info.get().cloned(),
            Identity::Unknown if path.starts_with('[') => {
                return Some(format!("{path} is not in the recording, so its code has no names"));
            }
            Identity::Unknown => {
                return Some(format!("{path} was gone before it could be saved, so its code has no names"));
            }
            Identity::BuildId(id) => format!(" with build id {}", hex::encode(id)),
            Identity::Stamp(_) => String::new(),
        };
        Some(format!("{path}{id} is missing or was rebuilt, so its code has no names; {WHERE_ELSE}"))
    }
}

const WHERE_ELSE: &str = "give its place with --symbols or --sysroot";
