//! Where a process has code. Scrubbing asks this of every changed word, so "no" must be quick.

use std::ops::Range;
use std::rc::Rc;

use super::binaries::Binary;
use callgrove_format::regions::Regions;

/// The sieve has a bit for each granule of this many address bits, modulo its size.
const GRANULE: u32 = 20;
const SIEVE_BITS: usize = 1 << 15;

#[derive(Clone)]
pub struct CodeMap {
    /// `None` is code with no binary behind it.
    regions: Regions<Option<Rc<Binary>>>,
    sieve: [u64; SIEVE_BITS / 64],
    pub version: u64,
}

impl Default for CodeMap {
    fn default() -> Self {
        Self { regions: Regions::default(), sieve: [0; SIEVE_BITS / 64], version: 0 }
    }
}

impl CodeMap {
    pub fn insert(&mut self, range: Range<u64>, binary: Option<Rc<Binary>>, version: u64) {
        for granule in (range.start >> GRANULE..=range.end >> GRANULE).take(SIEVE_BITS) {
            let bit = granule as usize % SIEVE_BITS;
            self.sieve[bit / 64] |= 1 << (bit % 64);
        }
        self.regions.insert(range, binary);
        self.version = version;
    }

    pub fn remove(&mut self, range: Range<u64>, version: u64) {
        self.regions.remove(range);
        self.version = version;
    }

    /// Anonymous code does not count: a JIT makes it writable while its frames are on the stack.
    pub fn has_binary_in(&self, range: &Range<u64>) -> bool {
        self.regions.overlapping(range).any(|(_, binary)| binary.is_some())
    }

    pub fn is_all_anonymous(&self, range: &Range<u64>) -> bool {
        let mut covered_from = range.end;
        for (found, binary) in self.regions.overlapping(range) {
            if binary.is_some() || found.end < covered_from {
                return false;
            }
            covered_from = found.start;
        }
        covered_from <= range.start
    }

    /// False for nearly every word that is not a code address, and for none that is.
    #[inline]
    pub fn may_contain(&self, address: u64) -> bool {
        let bit = (address >> GRANULE) as usize % SIEVE_BITS;
        self.sieve[bit / 64] >> (bit % 64) & 1 != 0
    }

    pub fn find(&self, address: u64) -> Option<(Range<u64>, Option<&Rc<Binary>>)> {
        self.regions.find(address).map(|(range, binary)| (range, binary.as_ref()))
    }
}
