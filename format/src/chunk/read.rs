//! Finds the intact chunks of a trace, and says what lies between them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{FILE_HEADER, Header, Kind, MAGIC, MARKER, PACK_MAGIC, VERSION};

/// Why a file cannot be read as a trace at all.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// The file does not begin as a trace does.
    #[error("it is not a Callgrove trace")]
    NotATrace,
    /// The file ends inside its header.
    #[error("the trace is cut off inside its header")]
    CutHeader,
    /// The format version is not one that this release reads.
    #[error("its format version is {0}, and this release reads version {VERSION}")]
    Version(u32),
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a chunk's payload is unusable.
#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    /// The bytes are not those that were written.
    #[error("the checksum does not match")]
    Checksum,
    /// The payload could not be read or decompressed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A part of a trace that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where it lies in the file. The range is empty where whole chunks were cut out.
    pub bytes: Range<u64>,
    /// What is wrong there.
    pub cause: String,
}

/// A chunk whose header is intact.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    at: u64,
    header: Header,
}

impl Chunk {
    /// What the chunk holds.
    pub fn kind(&self) -> Kind {
        self.header.kind
    }

    /// Where the chunk lies in the file, header included.
    pub fn bytes(&self) -> Range<u64> {
        self.at..self.at + Header::SIZE as u64 + u64::from(self.header.stored)
    }

    /// The size of its payload.
    pub fn payload_size(&self) -> u64 {
        self.header.raw.into()
    }

    /// Describes this chunk as unusable.
    pub fn damaged(&self, cause: impl ToString) -> Damage {
        Damage { bytes: self.bytes(), cause: cause.to_string() }
    }
}

/// An open trace. Payloads are read on demand, from any thread.
#[derive(Debug)]
pub struct TraceFile {
    file: File,
    size: u64,
    is_pack: bool,
    chunks: Vec<Chunk>,
    damage: Vec<Damage>,
}

impl TraceFile {
    /// Checks the file's header and lists its chunks.
    pub fn open(file: File) -> Result<Self, OpenError> {
        let size = file.metadata()?.len();
        let mut header = [0; FILE_HEADER];
        let present = &mut header[..size.min(FILE_HEADER as u64) as usize];
        file.read_exact_at(present, 0)?;
        match present.split_first_chunk() {
            None if size == 0 => return Err(OpenError::Empty),
            None if MAGIC.starts_with(present) || PACK_MAGIC.starts_with(present) => {
                return Err(OpenError::CutHeader);
            }
            Some((&(MAGIC | PACK_MAGIC), version)) => match version.try_into().map(u32::from_le_bytes) {
                Ok(VERSION) => {}
                Ok(other) => return Err(OpenError::Version(other)),
                Err(_) => return Err(OpenError::CutHeader),
            },
            _ => return Err(OpenError::NotATrace),
        }
        let mut trace = Self {
            file,
            size,
            is_pack: header.starts_with(&PACK_MAGIC),
            chunks: Vec::new(),
            damage: Vec::new(),
        };
        trace.list_chunks()?;
        Ok(trace)
    }

    /// Whether it is a packed profile, and no trace.
    pub fn is_pack(&self) -> bool {
        self.is_pack
    }

    /// The file's size when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The chunks, in the order in which they were written.
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// The parts of the file that are in no chunk.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Reads, verifies and decompresses a chunk.
    pub fn payload(&self, chunk: &Chunk) -> Result<Vec<u8>, PayloadError> {
        let mut stored = vec![0; chunk.header.stored as usize];
        self.file.read_exact_at(&mut stored, chunk.at + Header::SIZE as u64)?;
        if crc32fast::hash(&stored) != chunk.header.checksum {
            return Err(PayloadError::Checksum);
        }
        Ok(zstd::bulk::decompress(&stored, chunk.header.raw as usize)?)
    }

    fn list_chunks(&mut self) -> io::Result<()> {
        let mut expected_at = FILE_HEADER as u64;
        let mut expected_sequence = 0;
        loop {
            let found = match self.chunk_at(expected_at)? {
                Some(chunk) => Some(chunk),
                // Searching from inside the previous chunk also recovers from bytes that were removed.
                None => self.search(self.chunks.last().map_or(expected_at, |last| last.at + 1))?,
            };
            let Some(chunk) = found else { break };
            let sequence = chunk.header.sequence;
            let skipped = expected_at.min(chunk.at)..chunk.at;
            expected_at = chunk.bytes().end;
            if sequence < expected_sequence {
                // Reading it would count its samples twice, or mix in those of another run.
                self.damage.push(chunk.damaged("the chunk is out of sequence"));
                break;
            }
            if sequence > expected_sequence || !skipped.is_empty() {
                let cause = format!("{} chunks are missing", sequence - expected_sequence);
                self.damage.push(Damage { bytes: skipped, cause });
            }
            expected_sequence = sequence.saturating_add(1);
            self.chunks.push(chunk);
        }
        if expected_at < self.size {
            let cause = "the rest of the file holds no usable chunk".to_owned();
            self.damage.push(Damage { bytes: expected_at..self.size, cause });
        }
        Ok(())
    }

    fn chunk_at(&self, at: u64) -> io::Result<Option<Chunk>> {
        if at + Header::SIZE as u64 > self.size {
            return Ok(None);
        }
        let mut bytes = [0; Header::SIZE];
        self.file.read_exact_at(&mut bytes, at)?;
        let chunk = Header::parse(bytes).map(|header| Chunk { at, header });
        Ok(chunk.filter(|chunk| chunk.bytes().end <= self.size))
    }

    fn search(&self, mut from: u64) -> io::Result<Option<Chunk>> {
        let mut block = vec![0; 64 << 10];
        while from + Header::SIZE as u64 <= self.size {
            block.truncate((self.size - from) as usize);
            self.file.read_exact_at(&mut block, from)?;
            for found in memchr::memmem::find_iter(&block, &MARKER) {
                if let Some(chunk) = self.chunk_at(from + found as u64)? {
                    return Ok(Some(chunk));
                }
            }
            from += (block.len() - (MARKER.len() - 1)) as u64;
        }
        Ok(None)
    }
}
