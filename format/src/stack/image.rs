//! What one side of the codec remembers about a thread.

use std::ops::Range;

use crate::arch::REGISTERS;

/// A thread's previous snapshot. Words stay in place while the stack grows and shrinks around them.
#[derive(Default)]
pub struct Image {
    pub sp: u64,
    pub registers: [u64; REGISTERS],
    /// The longest stack in this chunk.
    pub longest: usize,
    /// The slots that hold the stack. A slot is an address divided by 8.
    slots: Range<u64>,
    /// The slot of `buffer[0]`.
    base: u64,
    buffer: Vec<u64>,
}

impl Image {
    pub fn slots(&self) -> Range<u64> {
        self.slots.clone()
    }

    pub fn words(&mut self) -> &mut [u64] {
        let positions = self.positions(&self.slots);
        &mut self.buffer[positions]
    }

    pub fn contents(&self) -> (&[u64; REGISTERS], &[u64]) {
        (&self.registers, &self.buffer[self.positions(&self.slots)])
    }

    fn positions(&self, slots: &Range<u64>) -> Range<usize> {
        (slots.start - self.base) as usize..(slots.end - self.base) as usize
    }

    /// Returns to the state of a thread not seen before, keeping the allocation.
    pub fn reset(&mut self) {
        *self = Self { buffer: std::mem::take(&mut self.buffer), ..Self::default() };
    }

    /// Frees the words, which are undefined after the next [`Self::slide`].
    pub fn release(&mut self) {
        self.buffer = Vec::new();
    }

    /// The words allocated.
    pub fn capacity(&self) -> usize {
        self.buffer.len()
    }

    /// Moves to a stack of `length` words at `sp`. Returns the positions within it that the previous
    /// stack also covered; the other words are left undefined.
    pub fn slide(&mut self, sp: u64, length: usize) -> Range<usize> {
        let slots = sp / 8..sp / 8 + length as u64;
        let shared = slots.start.max(self.slots.start)..slots.end.min(self.slots.end);
        if slots.start < self.base || slots.end > self.base + self.buffer.len() as u64 {
            let (margin, has_words) = (length / 4 + 32, !self.buffer.is_empty());
            self.buffer.resize(self.buffer.len().max(length + 2 * margin), 0);
            let base = slots.start.saturating_sub((self.buffer.len() - length) as u64 / 2);
            if has_words && !shared.is_empty() {
                let from = self.positions(&shared);
                self.buffer.copy_within(from, (shared.start - base) as usize);
            }
            self.base = base;
        }
        let first = slots.start;
        (self.sp, self.slots, self.longest) = (sp, slots, self.longest.max(length));
        if shared.is_empty() { 0..0 } else { (shared.start - first) as usize..(shared.end - first) as usize }
    }
}
