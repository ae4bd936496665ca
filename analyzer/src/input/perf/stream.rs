//! A recording's records in the order of the file, with the compressed ones unpacked.
//!
//! Nothing is copied or sorted: most of such a file is the unused part of stack dumps, which is never touched.

use anyhow::{Result, ensure};
use callgrove_format::kernel::Header;
use zstd::stream::raw::{Decoder, Operation};

use super::file::{Cursor, PerfFile};
use super::{cut_off, damaged};

/// Records that more bytes follow than their size says.
const TRACING_DATA: u32 = 66;
pub const HARDWARE_TRACE: u32 = 71;
/// A piece of one zstd stream of records. The second form gives its length, and is padded.
const COMPRESSED: u32 = 81;
const COMPRESSED_2: u32 = 83;

/// Room for a few of the longest records, which stays in the processor's cache.
const BUFFER_WORDS: usize = 1 << 15;
/// Each record has a time of its own, so it cannot be compressed to nothing.
const RECORDS_PER_BYTE: u64 = 2;
const FREE_RECORDS: u64 = 1 << 20;
/// A stack dump of 64 KiB that is mostly unused still takes some tens of bytes.
const BYTES_PER_BYTE: u64 = 4096;
const FREE_BYTES: u64 = 1 << 30;

pub struct Record<'a> {
    pub header: Header,
    /// With the header.
    pub bytes: &'a [u8],
    /// Its position, from 1.
    pub number: u64,
}

impl<'a> Record<'a> {
    /// `None` if it has a size that none of the kernel's has.
    pub fn words(&self) -> Option<&'a [u64]> {
        bytemuck::try_cast_slice(self.bytes).ok()
    }
}

pub struct Stream<'a> {
    file: &'a PerfFile,
    /// What is left of this part of the file, and the later parts, last first.
    rest: &'a [u8],
    later: Vec<&'a [u8]>,
    decoder: Decoder<'static>,
    /// What the decoder has yet to be given; `None` once it has nothing more to give.
    compressed: Option<&'a [u8]>,
    buffer: Vec<u64>,
    unread: std::ops::Range<usize>,
    /// A copy of a record that is not aligned.
    aligned: Vec<u64>,
    count: u64,
    unpacked: u64,
}

/// The header of the first record, if all of it is there.
fn first(bytes: &[u8]) -> Result<Option<Header>> {
    let Some(header) = Cursor(bytes).word().map(Header::parse) else { return Ok(None) };
    ensure!(header.size >= 8, damaged("a record has an impossible size"));
    Ok(Some(header).filter(|header| usize::from(header.size) <= bytes.len()))
}

impl<'a> Stream<'a> {
    pub fn new(file: &'a PerfFile) -> Result<Self> {
        let (later, decoder, buffer) = (file.parts().rev().collect(), Decoder::new()?, vec![0; BUFFER_WORDS]);
        Ok(Self {
            file,
            rest: &[],
            later,
            decoder,
            compressed: None,
            buffer,
            unread: 0..0,
            aligned: Vec::new(),
            count: 0,
            unpacked: 0,
        })
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (header, bytes) = loop {
            if let Some(header) = first(&bytemuck::cast_slice(&self.buffer)[self.unread.clone()])? {
                let start = self.unread.start;
                self.unread.start += usize::from(header.size);
                break (header, &bytemuck::cast_slice::<_, u8>(&self.buffer)[start..self.unread.start]);
            }
            if let Some(compressed) = self.compressed {
                self.decompress(compressed)?;
                continue;
            }
            let Some((header, bytes)) = self.next_stored()? else {
                ensure!(
                    self.file.is_unfinished || (self.rest.is_empty() && self.unread.is_empty()),
                    cut_off("a record")
                );
                let Some(part) = self.later.pop() else { return Ok(None) };
                (self.rest, self.unread) = (part, 0..0);
                self.decoder.reinit()?;
                continue;
            };
            let mut fields = Cursor::at(bytes, 8);
            self.compressed = match header.kind {
                COMPRESSED => Some(fields.0),
                COMPRESSED_2 => {
                    let compressed = fields.word().and_then(|size| fields.bytes(size as usize));
                    Some(compressed.ok_or_else(|| damaged("a compressed record has an impossible size"))?)
                }
                _ => break (header, bytes),
            };
        };
        self.count += 1;
        ensure!(
            self.count <= FREE_RECORDS || self.count <= RECORDS_PER_BYTE * self.file.size(),
            "it unpacks to over {RECORDS_PER_BYTE} records for each of its bytes, which is the limit"
        );
        let bytes = if bytes.as_ptr().cast::<u64>().is_aligned() {
            bytes
        } else {
            self.aligned.resize(bytes.len().div_ceil(8), 0);
            let copy = &mut bytemuck::cast_slice_mut(&mut self.aligned)[..bytes.len()];
            copy.copy_from_slice(bytes);
            &*copy
        };
        Ok(Some(Record { header, bytes, number: self.count }))
    }

    fn next_stored(&mut self) -> Result<Option<(Header, &'a [u8])>> {
        let Some(header) = first(self.rest)? else { return Ok(None) };
        let (bytes, rest) = self.rest.split_at(header.size.into());
        let more = match header.kind {
            TRACING_DATA => Cursor::at(bytes, 8).half().map(u64::from),
            HARDWARE_TRACE => Cursor::at(bytes, 8).word(),
            _ => None,
        };
        Ok(rest.get(more.unwrap_or(0) as usize..).map(|rest| {
            self.rest = rest;
            (header, bytes)
        }))
    }

    fn decompress(&mut self, compressed: &'a [u8]) -> Result<()> {
        let buffer = bytemuck::cast_slice_mut::<_, u8>(&mut self.buffer);
        buffer.copy_within(self.unread.clone(), 0);
        let room = &mut buffer[self.unread.len()..];
        let status = self
            .decoder
            .run_on_buffers(compressed, room)
            .map_err(|error| damaged(format_args!("it cannot be decompressed ({error})")))?;
        self.compressed = Some(&compressed[status.bytes_read..])
            .filter(|rest| !rest.is_empty() || status.bytes_written == room.len());
        self.unread = 0..self.unread.len() + status.bytes_written;
        self.unpacked += status.bytes_written as u64;
        ensure!(
            self.unpacked <= FREE_BYTES + BYTES_PER_BYTE * self.file.size(),
            "it unpacks to over {BYTES_PER_BYTE} times its size, which is the limit"
        );
        Ok(())
    }
}
