//! What an input may grow to. Each limit is a floor and a multiple of the file's size, so that a small
//! file cannot cost much, and a large one is not refused for being large.

use std::io::{self, Read};

use anyhow::{Result, ensure};
use callgrove_format::chunk::{Chunk, Kind, TraceFile};

use crate::cct::Cct;
use crate::symbols::Symbols;

pub const GZIP_RATIO: u64 = 150;
/// The most frames in a stack of another tool's.
pub const DEEPEST: usize = 1 << 20;
/// Each sample has a time of its own, which takes about a byte however well the rest compresses.
pub const SAMPLES_PER_BYTE: usize = 16;

/// The most that this many bytes of a binary may decompress to.
pub fn largest_section(size: usize) -> usize {
    Limits(size as u64).most(64 << 20, 50) as usize
}

/// Records that are kept in memory compress some tens of times. Stacks can do far better, but are only streamed.
pub fn check_trace(trace: &TraceFile) -> Result<()> {
    const FREE: u64 = 64 << 20;
    const PER_BYTE: u64 = 256;
    let kept = trace.chunks().iter().filter(|chunk| [Kind::STATE, Kind::CALLS].contains(&chunk.kind()));
    ensure!(
        kept.map(Chunk::payload_size).sum::<u64>() <= FREE + PER_BYTE * trace.size(),
        "its records unpack to over {PER_BYTE} times its size, so `rec` did not write it; record again"
    );
    Ok(())
}

/// A view writes out every frame of every path, and one site may have thousands.
pub fn check_frames(cct: &Cct, symbols: &Symbols) -> Result<()> {
    const FREE: usize = 1 << 22;
    const PER_NODE: usize = 64;
    let frames: usize = cct.nodes().map(|(_, node)| symbols.frames(node.site).len()).sum();
    ensure!(
        frames <= FREE + PER_NODE * cct.nodes().len(),
        "the calls have over {PER_NODE} inlined frames each on average, which is the limit"
    );
    Ok(())
}

/// For another tool's file of this many bytes.
#[derive(Clone, Copy)]
pub struct Limits(pub u64);

impl Limits {
    fn most(self, floor: u64, per_byte: u64) -> u64 {
        self.0.saturating_mul(per_byte).saturating_add(floor)
    }

    /// A reader that fails, with [`io::ErrorKind::FileTooLarge`], once `source` has given too much.
    pub fn unpacking(self, source: impl Read) -> impl Read {
        Bounded(source.take(self.most(64 << 20, GZIP_RATIO)))
    }

    pub fn check_paths(self, cct: &Cct) -> Result<()> {
        ensure!(
            cct.nodes().len() as u64 <= self.most(1 << 21, 1),
            "it has more calling contexts than a file of its size may; unpack it first, or make its stacks shorter"
        );
        Ok(())
    }

    pub fn most_entries(self) -> usize {
        (1 << 21) + self.0 as usize / 3
    }

    /// The most bytes of names, each counted as often as it is copied.
    pub fn most_text(self) -> u64 {
        self.most(64 << 20, 50)
    }
}

struct Bounded<R>(io::Take<R>);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { self.0.read(buffer) }
    }
}
