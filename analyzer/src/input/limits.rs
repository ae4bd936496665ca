//! What another tool's file may grow to. Each limit is a floor and a multiple of the file's size, so that a small
//! file cannot cost much, and a large one is not refused for being large.

use std::io::{self, Read};

use anyhow::{Result, ensure};

use crate::cct::Cct;

/// For a file of this many bytes.
#[derive(Clone, Copy)]
pub struct Limits(pub u64);

impl Limits {
    fn most(self, floor: u64, per_byte: u64) -> u64 {
        self.0.saturating_mul(per_byte).saturating_add(floor)
    }

    /// A reader that fails, with [`io::ErrorKind::FileTooLarge`], once `source` has given too much.
    pub fn unpacking(self, source: impl Read) -> impl Read {
        Bounded(source.take(self.most(64 << 20, 150)))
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
