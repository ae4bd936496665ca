//! Decides which words of a sample are stored: only those that an unwinder can need.
//!
//! Those are code addresses, and aligned pointers into the thread's stacks. A saved frame base is
//! always above the slot that holds it, so pointers down the same stack go too.

use std::ops::Range;

use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::stack::{MAX_WORDS, Scrubber};

use super::binaries::Wanted;
use super::code::CodeMap;

/// A frame base lies at most this far above the stack pointer.
const REACH: u64 = MAX_WORDS as u64 * 8;
/// The largest frame size, in words, that is kept in [`Arch::frame_size_register`].
const LARGEST_FRAME_SIZE: u64 = 512;

/// The mappings that a thread's stack pointer was last seen in. Signal stacks and coroutines make several.
#[derive(Default)]
pub struct Stacks {
    /// Unknown if the record of its mapping was lost.
    current: Option<Range<u64>>,
    others: [Range<u64>; 2],
    version: u64,
}

impl Stacks {
    pub fn is_empty(&self) -> bool {
        self.version == 0
    }

    pub fn enter(&mut self, stack: Option<Range<u64>>, versions: &mut u64) {
        let top = |stack: &Option<Range<u64>>| stack.as_ref().map(|stack| stack.end);
        if top(&stack) != top(&self.current) || self.is_empty() {
            if let Some(left) = self.current.take() {
                if Some(self.others[0].end) != top(&stack) {
                    self.others.swap(0, 1);
                }
                self.others[0] = left;
            }
            let entered = |other: &&mut Range<u64>| {
                stack.as_ref().is_some_and(|stack| stack.contains(&other.start) || stack.end == other.end)
            };
            self.others.iter_mut().filter(entered).for_each(|other| *other = 0..0);
            *versions += 1;
            self.version = *versions;
        }
        self.current = stack;
    }
}

/// The scrubber for one sample.
pub struct Filter<'a> {
    code: &'a CodeMap,
    stacks: &'a Stacks,
    top: u64,
    /// The start and the length of a range that holds every stack pointer worth keeping.
    hull: (u64, u64),
    /// The code that the last pointer was in, where the next one probably is too.
    recent: Range<u64>,
    wanted: &'a mut Vec<Wanted>,
}

impl<'a> Filter<'a> {
    /// Binaries that a kept word points into are added to `wanted`.
    pub(super) fn new(code: &'a CodeMap, stacks: &'a Stacks, sp: u64, wanted: &'a mut Vec<Wanted>) -> Self {
        let top = stacks.current.as_ref().map_or(u64::MAX, |stack| stack.end);
        let others = stacks.others.iter().filter(|other| !other.is_empty());
        let own =
            stacks.current.as_ref().map_or(sp, |stack| stack.start)..top.min(sp.saturating_add(2 * REACH));
        let hull = others.fold(own, |hull, other| hull.start.min(other.start)..hull.end.max(other.end));
        Self { code, stacks, top, hull: (hull.start, hull.end - hull.start), recent: 0..0, wanted }
    }

    /// The end of the stack that the thread is on, if it is known.
    pub fn top(&self) -> Option<u64> {
        self.stacks.current.as_ref().map(|stack| stack.end)
    }

    /// Whether `address` is in code, whose binary is then wanted.
    pub fn is_code(&mut self, address: u64) -> bool {
        if !self.recent.contains(&address) {
            let Some((range, binary)) = self.code.find(address) else { return false };
            self.wanted.extend(binary.and_then(|binary| binary.want()));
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
        let elsewhere = self.stacks.others.iter().any(|other| other.contains(&word));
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
        // Both come from one rising counter, but an `exec` can take the larger away.
        self.code.version << 32 ^ self.stacks.version
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: Range<u64> = 0x5500_0000_1000..0x5500_0000_9000;
    const HOME: Range<u64> = 0x7ffd_0000_0000..0x7ffd_0002_0000;
    const SIGNAL_STACK: Range<u64> = 0x5600_0000_0000..0x5600_0000_4000;

    fn kept(visited: &[Range<u64>], slot: u64, word: u64) -> bool {
        let (mut code, mut stacks) = (CodeMap::default(), Stacks::default());
        code.insert(CODE, None, 1);
        visited.iter().for_each(|stack| stacks.enter(Some(stack.clone()), &mut 1));
        let mut wanted = Vec::new();
        let mut filter = Filter::new(&code, &stacks, slot, &mut wanted);
        filter.may_keep(word) && filter.scrub(slot, word) == word
    }

    #[test]
    fn only_code_addresses_and_frame_bases_are_kept() {
        let slot = HOME.start + 0x1000;
        for word in [CODE.start + 5, CODE.end, slot + 0x40] {
            assert!(kept(&[HOME], slot, word), "{word:#x} was dropped");
        }
        for word in [7, u64::from_le_bytes(*b"password"), CODE.end + 8, slot - 8, slot + 3, HOME.end + 8] {
            assert!(!kept(&[HOME], slot, word), "{word:#x} was kept");
        }
    }

    #[test]
    fn a_signal_stack_keeps_pointers_into_the_interrupted_stack() {
        assert!(kept(&[HOME, SIGNAL_STACK], SIGNAL_STACK.start, HOME.start + 8));
        assert!(!kept(&[SIGNAL_STACK], SIGNAL_STACK.start, HOME.start + 8));
        assert!(!kept(&[HOME, SIGNAL_STACK, HOME], HOME.start + 16, HOME.start + 8));
    }
}
