//! An ELF file in memory, and the translation between its offsets and its addresses.

use std::borrow::Cow;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use callgrove_format::address::{FileOffset, LinkAddress};
use callgrove_format::arch::Arch;
use memmap2::Mmap;
use object::{CompressedData, CompressionFormat, Object, ObjectSection, ObjectSegment};

use crate::limits::largest_section;

pub struct Elf {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// Each loaded part of the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    arch: Option<Arch>,
    pub entry_point: LinkAddress,
    /// The addresses of its sections of PLT stubs.
    pub stubs: Vec<Range<u64>>,
    /// Where it was opened from, and what the file system said of it then.
    pub origin: Option<(PathBuf, Metadata)>,
}

impl Elf {
    /// `None` unless the path leads to a regular file that is ELF. A FIFO does not block.
    pub fn open(path: &Path) -> Option<Self> {
        let file = path
            .is_file()
            .then(|| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path))?
            .ok()?;
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        // SAFETY: the bytes are only read, through checked parsers. Copies in the object store are
        // never rewritten; truncating another binary during analysis ends it with SIGBUS.
        let map = unsafe { Mmap::map(&file) }.ok()?;
        Some(Self { origin: Some((path.to_owned(), metadata)), ..Self::from_bytes(map)? })
    }

    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Option<Self> {
        let segment = |segment: object::Segment| {
            let (offset, size) = segment.file_range();
            Some((offset..offset.checked_add(size)?, segment.address()))
        };
        let file = object::File::parse(bytes.as_ref()).ok()?;
        let arch = match file.architecture() {
            object::Architecture::X86_64 => Some(Arch::X86_64),
            object::Architecture::Aarch64 => Some(Arch::Aarch64),
            _ => None,
        };
        let segments = file.segments().filter_map(segment).collect();
        let is_plt = |section: &object::Section| {
            section.name().is_ok_and(|name| name.starts_with(".plt") || name == ".iplt")
        };
        let extent =
            |section: object::Section| section.address()..section.address().saturating_add(section.size());
        let (entry_point, stubs) =
            (LinkAddress(file.entry()), file.sections().filter(is_plt).map(extent).collect());
        Some(Self { bytes: Box::new(bytes), segments, arch, entry_point, stubs, origin: None })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Parsing reads only the headers. It fails only if the file has changed since it was opened.
    pub fn parse(&self) -> Option<object::File<'_>> {
        object::File::parse(self.bytes()).ok()
    }

    pub fn is_stub(&self, address: LinkAddress) -> bool {
        self.stubs.iter().any(|section| section.contains(&address.0))
    }

    pub fn arch(&self) -> Option<Arch> {
        self.arch
    }

    /// Whether a mapping of this part of the file would be that of one of its segments of code, or lie within one.
    pub fn has_code_at(&self, mapped: Range<u64>) -> bool {
        const LARGEST_PAGE: u64 = 64 << 10;
        let fits = |segment: object::Segment| {
            let (start, size) = segment.file_range();
            segment.permissions().executable()
                && mapped.start >= start & !(LARGEST_PAGE - 1)
                && mapped.end <= start.saturating_add(size).saturating_add(LARGEST_PAGE)
        };
        self.parse().is_some_and(|file| file.segments().any(fits))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.parse()?.build_id().ok().flatten().filter(|id| !id.is_empty())
    }

    pub fn has_section(&self, name: &str) -> bool {
        let has_bytes = |section: object::Section| section.file_range().is_some_and(|(_, size)| size > 0);
        self.parse().is_some_and(|file| file.section_by_name(name).is_some_and(has_bytes))
    }

    /// False for a separate debug file, whose sections of code are empty.
    pub fn has_code(&self) -> bool {
        self.has_section(".text") || self.parse().is_some_and(|file| file.section_by_name(".text").is_none())
    }

    /// A section's bytes, decompressed if need be.
    pub fn section(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        let CompressedData { format, data, uncompressed_size, .. } =
            self.parse()?.section_by_name(name)?.compressed_data().ok()?;
        if format == CompressionFormat::None {
            return Some(data.into());
        }
        let size =
            usize::try_from(uncompressed_size).ok().filter(|&size| size <= largest_section(data.len()))?;
        let mut bytes = vec![0; size];
        // The object crate's own decoders take twice as long, which is most of a short analysis.
        let written = match format {
            CompressionFormat::Zlib => {
                libdeflater::Decompressor::new().zlib_decompress(data, &mut bytes).ok()
            }
            _ => zstd::bulk::decompress_to_buffer(data, &mut bytes).ok(),
        };
        (written == Some(size)).then_some(bytes.into())
    }

    /// The addresses of the section that is loaded at `address`.
    pub fn section_at(&self, address: LinkAddress) -> Option<Range<u64>> {
        let file = self.parse()?;
        let loaded = file.sections().filter(|section| section.address() != 0);
        loaded
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .find(|range| range.contains(&address.0))
    }

    /// Linkers differ in how far the two lie apart, so only the program headers can say.
    pub fn address_of(&self, offset: FileOffset) -> Option<LinkAddress> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset.0))?;
        Some(LinkAddress(address.wrapping_add(offset.0 - range.start)))
    }

    /// Given that `offset` is mapped at `start`: the addresses that the whole binary takes, and how far they are from its own.
    pub fn placed(&self, offset: FileOffset, start: u64) -> Option<(Range<u64>, u64)> {
        let file = self.parse()?;
        // A mapping begins at a page, which may be before its segment and within the one before.
        let is_code = |segment: &object::Segment| {
            segment.permissions().executable()
                && segment.file_range().0.saturating_add(segment.file_range().1) > offset.0
        };
        let code = file.segments().find(is_code)?;
        let bias =
            start.wrapping_sub(code.address().wrapping_sub(code.file_range().0).wrapping_add(offset.0));
        let low = file.segments().map(|segment| segment.address()).min()?;
        let high = file.segments().map(|segment| segment.address().saturating_add(segment.size())).max()?;
        Some((low.wrapping_add(bias)..high.wrapping_add(bias), bias))
    }

    /// Whether a place in the file is in the section of this name.
    pub fn is_in_section(&self, name: &str, offset: FileOffset) -> bool {
        let range = self.parse().and_then(|file| file.section_by_name(name)?.file_range());
        range.is_some_and(|(start, size)| offset.0.wrapping_sub(start) < size)
    }

    /// The bytes that are loaded at `address`, to the end of their segment.
    pub fn bytes_at(&self, address: LinkAddress) -> &[u8] {
        let within = |(range, start): &(Range<u64>, u64)| {
            let from = range
                .start
                .checked_add(address.0.checked_sub(*start)?)
                .filter(|from| range.contains(from))?;
            self.bytes().get(from as usize..range.end as usize)
        };
        self.segments.iter().find_map(within).unwrap_or_default()
    }
}
