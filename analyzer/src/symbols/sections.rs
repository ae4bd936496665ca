//! Loads the sections of debug information, and owns their bytes.

use std::borrow::Cow;

use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use rayon::prelude::*;
use typed_arena::Arena;

use crate::module::{Elf, Module, supplement};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The sections that naming reads. The others, such as variables' locations, are not worth decompressing.
const SECTIONS: [SectionId; 11] = {
    use SectionId::*;
    [
        DebugInfo,
        DebugAbbrev,
        DebugAddr,
        DebugAranges,
        DebugLine,
        DebugLineStr,
        DebugRanges,
        DebugRngLists,
        DebugStr,
        DebugStrOffsets,
        DebugCuIndex,
    ]
};

/// A package's index has ranges in these too, and a unit is refused if one is out of bounds.
const INDEXED: [SectionId; 4] =
    [SectionId::DebugLoc, SectionId::DebugLocLists, SectionId::DebugMacinfo, SectionId::DebugMacro];

/// Owns what debug information borrows from.
#[derive(Default)]
pub struct Storage {
    files: Arena<Elf>,
    bytes: Arena<Vec<u8>>,
    texts: Arena<String>,
}

impl Storage {
    pub fn keep_text(&self, text: String) -> &str {
        self.texts.alloc(text)
    }

    /// A loader of a `.dwo` or `.dwp` file's sections.
    pub fn sections_of_split<'a>(&'a self, elf: Elf) -> impl Fn(SectionId) -> gimli::Result<Bytes<'a>> {
        self.sections(self.files.alloc(elf), true)
    }

    fn sections<'a>(&'a self, elf: &'a Elf, split: bool) -> impl Fn(SectionId) -> gimli::Result<Bytes<'a>> {
        let read = |id: &SectionId| elf.section(if split { id.dwo_name()? } else { id.name() });
        let keep = |bytes| match bytes {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => self.bytes.alloc(bytes).as_slice(),
            None => &[],
        };
        let ids = [&SECTIONS[..], if elf.has_section(".debug_cu_index") { &INDEXED } else { &[] }].concat();
        let sections: Vec<&[u8]> =
            ids.par_iter().with_max_len(1).map(read).collect::<Vec<_>>().into_iter().map(keep).collect();
        move |id| {
            Ok(Bytes::new(
                ids.iter().position(|&known| known == id).map_or(&[], |at| sections[at]),
                LittleEndian,
            ))
        }
    }
}

pub fn load<'a>(module: &'a Module, storage: &'a Storage) -> Option<Dwarf<Bytes<'a>>> {
    let file = module.file_with(".debug_info")?;
    let mut dwarf = Dwarf::load(storage.sections(file, false)).ok()?;
    if let Some(supplement) = supplement(module, file) {
        dwarf.load_sup(storage.sections(storage.files.alloc(supplement), false)).ok()?;
    }
    Some(dwarf)
}
