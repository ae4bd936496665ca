//! Decides which words of a sample are stored: only those that an unwinder can need.
//!
//! Those are code addresses, and aligned pointers into the thread's stacks. A saved frame base is
//! always above the slot that holds it, so pointers down the same stack go too.

use std::hash::BuildHasher;
use std::ops::Range;

use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::stack::{MAX_WORDS, Scrubber};

use rustc_hash::FxBuildHasher;

use super::binaries::Wanted;
use super::code::CodeMap;

/// A frame base lies at most this far above the stack pointer.
const REACH: u64 = MAX_WORDS as u64 * 8;
/// The largest frame size, in words, that is kept in [`Arch::frame_size_register`].
const LARGEST_FRAME_SIZE: u64 = 512;

/// The scrubber for one stack at one instant.
pub struct Filter<'a> {
    code: &'a CodeMap,
    top: u64,
    others: [Range<u64>; 2],
    /// The start and the length of a range that holds every stack pointer worth keeping.
    hull: (u64, u64),
    /// The code that the last pointer was in, where the next one probably is too.
    recent: Range<u64>,
    wanted: &'a mut Vec<Wanted>,
    /// Set when a kept word points into anonymous code.
    met_anonymous: &'a mut bool,
}

impl<'a> Filter<'a> {
    /// `own` runs from the stack pointer to the stack's top, and `others` are the thread's other stacks.
    /// Binaries that a kept word points into are added to `wanted`.
    pub(super) fn new(
        code: &'a CodeMap,
        own: Range<u64>,
        others: [Range<u64>; 2],
        wanted: &'a mut Vec<Wanted>,
        met_anonymous: &'a mut bool,
    ) -> Self {
        let reached = own.start..own.end.min(own.start.saturating_add(2 * REACH));
        let join =
            |hull: Range<u64>, other: &Range<u64>| hull.start.min(other.start)..hull.end.max(other.end);
        let hull = others.iter().filter(|other| !other.is_empty()).fold(reached, join);
        Self {
            code,
            top: own.end,
            others,
            hull: (hull.start, hull.end - hull.start),
            recent: 0..0,
            wanted,
            met_anonymous,
        }
    }

    /// Whether `address` is in code, whose binary is then wanted.
    pub fn is_code(&mut self, address: u64) -> bool {
        if !self.recent.contains(&address) {
            let Some((range, binary)) = self.code.find(address) else { return false };
            self.wanted.extend(binary.and_then(|binary| binary.want()));
            *self.met_anonymous |= binary.is_none();
            self.recent = range;
        }
        true
    }

    /// Scrubs the general registers, and clears the stack pointer, which is stored apart.
    pub fn scrub_registers(&mut self, sp: u64, registers: &mut [u64; REGISTERS]) {
        registers[Arch::HOST.sp()] = 0;
        for (number, value) in registers.iter_mut().enumerate() {
            if Some(number) != Arch::HOST.frame_size_register() || *value > LARGEST_FRAME_SIZE {
                *value = self.scrub(sp, *value);
            }
        }
    }
}

impl Scrubber for Filter<'_> {
    #[inline]
    fn may_keep(&self, word: u64) -> bool {
        (word.wrapping_sub(self.hull.0) <= self.hull.1) | self.code.may_contain(word)
    }

    #[inline]
    fn scrub(&mut self, slot: u64, word: u64) -> u64 {
        let upwards = (word.wrapping_sub(slot) < REACH) & (word <= self.top);
        let elsewhere = self.others.iter().any(|other| other.contains(&word));
        let address = Arch::HOST.strip_signature(word);
        if (upwards | elsewhere) & word.is_multiple_of(8) {
            word
        } else if self.code.may_contain(address) && self.is_code(address.wrapping_sub(1)) {
            // It is the call before a return address that must be in code.
            address
        } else {
            0
        }
    }

    fn version(&self) -> u64 {
        FxBuildHasher.hash_one((self.code.version, self.top, &self.others))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: Range<u64> = 0x5500_0000_1000..0x5500_0000_9000;
    const HOME: Range<u64> = 0x7ffd_0000_0000..0x7ffd_0002_0000;
    const SIGNAL_STACK: Range<u64> = 0x5600_0000_0000..0x5600_0000_4000;

    /// Whether `word` is kept at the start of `own`.
    fn kept(own: Range<u64>, other: Range<u64>, word: u64) -> bool {
        let (mut code, mut wanted, mut met_anonymous) = (CodeMap::default(), Vec::new(), false);
        code.insert(CODE, None, 1);
        let mut filter = Filter::new(&code, own.clone(), [other, 0..0], &mut wanted, &mut met_anonymous);
        filter.may_keep(word) && filter.scrub(own.start, word) == word
    }

    #[test]
    fn only_code_addresses_and_frame_bases_are_kept() {
        for word in [CODE.start + 5, CODE.end, HOME.start + 0x40] {
            assert!(kept(HOME, 0..0, word), "{word:#x} was dropped");
        }
        for word in
            [7, u64::from_le_bytes(*b"password"), CODE.end + 8, HOME.start - 8, HOME.start + 3, HOME.end + 8]
        {
            assert!(!kept(HOME, 0..0, word), "{word:#x} was kept");
        }
    }

    #[test]
    fn a_signal_stack_keeps_pointers_into_the_interrupted_stack() {
        assert!(kept(SIGNAL_STACK, HOME, HOME.start + 8));
        assert!(!kept(SIGNAL_STACK, 0..0, HOME.start + 8));
    }
}
