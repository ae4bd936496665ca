//! The stack codec: registers and stack words, scrubbed and stored as changes.
//!
//! Both sides keep an image of each thread's previous stack. The encoder compares raw words, which
//! is as fast as `memcmp`, and asks its [`Scrubber`] only about those that differ. Pointers into the
//! stack are stored relative to their own slot and code addresses through a dictionary, so a frame
//! has the same bytes wherever it lies and the compressor finds repeated call paths.

mod decode;
mod encode;
mod image;
#[cfg(test)]
mod tests;

pub(crate) use decode::Decoder;
pub(crate) use encode::Encoder;

use crate::arch::REGISTERS;

/// The most words that one stack may have: 16 MiB.
pub const MAX_WORDS: usize = 2 << 20;

/// A chunk's limits, which bound a reader's memory and time whatever the bytes say: the sum of its
/// threads' longest stacks, the sum of all its stacks, and its number of threads.
const MAX_HELD_WORDS: usize = 2 * MAX_WORDS;
const MAX_TOTAL_WORDS: usize = 1 << 27;
const MAX_THREADS: usize = 1 << 14;

/// The low two bits of a token.
const RELATIVE: u64 = 0;
const KNOWN: u64 = 1;
const NEW: u64 = 2;
const CONTROL: u64 = 3;

/// What follows a `CONTROL` token in a stack; a larger number is a count of unchanged words, plus one.
const END: u64 = 0;
const KEEP_ALL: u64 = 1;

/// How a stack's length is given; a larger number is the length, plus two.
const SAME_END: u64 = 0;
const SAME_LENGTH: u64 = 1;

/// A thread's state at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Snapshot<'a> {
    /// The instruction pointer in user code.
    pub pc: u64,
    /// The stack pointer. It must be a multiple of 8 if there are any `words`.
    pub sp: u64,
    /// The other registers by DWARF number, already scrubbed: zero means unknown.
    pub registers: &'a [u64; REGISTERS],
    /// The stack from `sp` upwards.
    pub words: &'a [u64],
    /// The kernel's frames, innermost first.
    pub kernel: &'a [u64],
}

/// Decides which stack words may be stored.
pub trait Scrubber {
    /// A quick test that holds for every word which `scrub` keeps, and for few others.
    fn may_keep(&self, word: u64) -> bool;

    /// What to store for `word`, found at address `slot`. Zero drops it.
    fn scrub(&mut self, slot: u64, word: u64) -> u64;

    /// Differs from its last value for a thread whenever `scrub` may answer differently.
    fn version(&self) -> u64;
}

/// How much of a chunk's limits is used.
#[derive(Clone, Copy, Default)]
struct Usage {
    held: usize,
    total: usize,
    threads: usize,
}

impl Usage {
    /// The usage with one more stack, of a thread whose longest so far is `longest`.
    fn with(self, words: usize, longest: Option<usize>) -> Option<Self> {
        let next = Self {
            held: self.held.checked_add(words.saturating_sub(longest.unwrap_or(0)))?,
            total: self.total.checked_add(words)?,
            threads: self.threads + usize::from(longest.is_none()),
        };
        let fits = words <= MAX_WORDS
            && next.held <= MAX_HELD_WORDS
            && next.total <= MAX_TOTAL_WORDS
            && next.threads <= MAX_THREADS;
        fits.then_some(next)
    }
}
