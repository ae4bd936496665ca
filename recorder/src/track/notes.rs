//! What an ELF file's notes say about it. Nothing else is read: the rings are waiting.

use std::fs::File;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};

#[derive(Default)]
pub struct Notes {
    pub build_id: Option<Vec<u8>>,
    pub is_go: bool,
}

impl Notes {
    /// `None` if the file is not ELF.
    pub fn read(file: &File) -> Option<Self> {
        let file = ReadCache::new(file);
        Self::read_as::<elf::FileHeader64<Endianness>>(&file)
            .or_else(|| Self::read_as::<elf::FileHeader32<Endianness>>(&file))
    }

    fn read_as<Header: FileHeader>(file: &ReadCache<&File>) -> Option<Self> {
        let header = Header::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).ok()?;
        let mut found = Self::default();
        for note in segments
            .iter()
            .filter_map(|segment| segment.notes(endian, file).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok))
        {
            found.is_go |= note.name() == elf::ELF_NOTE_GO;
            if note.name() == elf::ELF_NOTE_GNU
                && note.n_type(endian) == elf::NT_GNU_BUILD_ID
                && !note.desc().is_empty()
            {
                found.build_id.get_or_insert_with(|| note.desc().to_vec());
            }
        }
        Some(found)
    }
}
