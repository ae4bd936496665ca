//! Appends chunks to a trace.

use std::io::{self, Write};

use super::{FILE_HEADER, Header, Kind, MAGIC, MAX_PAYLOAD, VERSION};

const COMPRESSION_LEVEL: i32 = 1;

/// Writes a trace. Each chunk is one `write`, so whatever stops the writer, earlier chunks stand.
pub struct TraceWriter<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    buffer: Vec<u8>,
    sequence: u32,
    written: u64,
}

impl<W: Write> TraceWriter<W> {
    /// Writes the file's header.
    pub fn new(out: W) -> io::Result<Self> {
        Self::begin(out, MAGIC, COMPRESSION_LEVEL)
    }

    pub(crate) fn begin(mut out: W, magic: [u8; 12], level: i32) -> io::Result<Self> {
        out.write_all(&[&magic[..], &VERSION.to_le_bytes()].concat())?;
        let compressor = zstd::bulk::Compressor::new(level)?;
        Ok(Self { out, compressor, buffer: Vec::new(), sequence: 0, written: FILE_HEADER as u64 })
    }

    /// Compresses and appends one chunk.
    pub fn write(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let bound = zstd::zstd_safe::compress_bound(payload.len());
        if bound > MAX_PAYLOAD {
            return Err(io::Error::other("a chunk is larger than the format allows"));
        }
        self.buffer.resize(Header::SIZE + bound, 0);
        let (header, body) = self.buffer.split_at_mut(Header::SIZE);
        let stored = self.compressor.compress_to_buffer(payload, body)?;
        let fields = Header {
            kind,
            sequence: self.sequence,
            stored: stored as u32,
            raw: payload.len() as u32,
            checksum: crc32fast::hash(&body[..stored]),
        };
        header.copy_from_slice(&fields.to_bytes());
        self.out.write_all(&self.buffer[..Header::SIZE + stored])?;
        self.sequence = self.sequence.wrapping_add(1);
        self.written += (Header::SIZE + stored) as u64;
        Ok(())
    }

    /// The size of the trace so far.
    pub fn written(&self) -> u64 {
        self.written
    }
}
