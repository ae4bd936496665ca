//! The writing side of the stack codec.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::image::Image;
use super::{CONTROL, END, KEEP_ALL, KNOWN, NEW, RELATIVE, SAME_END, SAME_LENGTH, Scrubber, Snapshot, Usage};
use crate::wire::{put_varint, step};

/// A shorter run of unchanged words is stored again, which keeps call paths whole for the compressor.
const SHORTEST_KEEP: usize = 24;
/// How many words are compared at once.
const BLOCK: usize = 16;
/// A pointer this far above its slot, or further, goes through the dictionary.
const FARTHEST_RELATIVE: u64 = 1 << 24;
/// How many words of images are kept from one chunk to the next, to avoid allocating.
const SPARE_WORDS: usize = 1 << 18;

/// Encodes the stacks of one chunk after another.
#[derive(Default)]
pub struct Encoder {
    threads: FxHashMap<u64, Thread>,
    spare: Vec<Image>,
    values: Values,
    usage: Usage,
}

struct Thread {
    image: Image,
    /// `None` unless the image has the previous words.
    scrubber_version: Option<u64>,
}

impl Encoder {
    /// Whether this chunk has room for a stack of this many words.
    pub fn has_room(&self, thread: u64, words: usize) -> bool {
        self.usage.with(words, self.threads.get(&thread).map(|thread| thread.image.longest)).is_some()
    }

    /// The words held for this chunk's threads.
    pub fn held(&self) -> usize {
        self.usage.held
    }

    /// Frees the words of a thread that has probably ended.
    pub fn release(&mut self, thread: u64) {
        if let Some(Thread { image, scrubber_version }) = self.threads.get_mut(&thread) {
            image.release();
            *scrubber_version = None;
        }
    }

    /// Forgets everything, so that the next chunk decodes alone.
    pub fn reset(&mut self) {
        self.spare.extend(self.threads.drain().map(|(_, thread)| thread.image));
        let mut kept = 0;
        self.spare.retain_mut(|image| {
            image.reset();
            kept += image.capacity();
            kept <= SPARE_WORDS
        });
        self.values.dictionary.clear();
        self.values.last_new = 0;
        self.usage = Usage::default();
    }

    /// Appends a snapshot, for which there must be room.
    pub fn encode(
        &mut self,
        thread: u64,
        snapshot: &Snapshot,
        scrubber: &mut impl Scrubber,
        out: &mut Vec<u8>,
    ) {
        let &Snapshot { pc, sp, registers, words, kernel } = snapshot;
        let entry = self.threads.entry(thread);
        let longest = match &entry {
            Entry::Occupied(known) => Some(known.get().image.longest),
            Entry::Vacant(_) => None,
        };
        self.usage = self.usage.with(words.len(), longest).expect("the caller checked for room");
        let Thread { image, scrubber_version } = entry.or_insert_with(|| Thread {
            image: self.spare.pop().unwrap_or_default(),
            scrubber_version: None,
        });

        put_varint(out, step(image.sp, sp));
        let previous = image.slots();
        put_varint(
            out,
            match words.len() as u64 {
                length if sp / 8 + length == previous.end => SAME_END,
                length if length == previous.end - previous.start => SAME_LENGTH,
                length => length + 2,
            },
        );
        put_varint(out, kernel.len() as u64);
        for &address in kernel.iter().chain([&pc]) {
            self.values.put(out, 0, sp, address);
        }
        let mut next = 0;
        for (number, (&value, old)) in registers.iter().zip(&mut image.registers).enumerate() {
            if value != *old {
                self.values.put(out, number - next, sp, value);
                (*old, next) = (value, number + 1);
            }
        }
        put_varint(out, CONTROL);

        let mut shared = image.slide(sp, words.len());
        if scrubber_version.replace(scrubber.version()) != Some(scrubber.version()) {
            shared = 0..0;
        }
        StackWriter { out, values: &mut self.values, scrubber, sp, words, next: 0 }
            .write(image.words(), shared);
    }
}

#[derive(Default)]
struct Values {
    dictionary: FxHashMap<u64, u32>,
    last_new: u64,
}

impl Values {
    /// Appends a token: `gap` places are passed over, then comes `value`, found at address `origin`.
    #[inline]
    fn put(&mut self, out: &mut Vec<u8>, gap: usize, origin: u64, value: u64) {
        let distance = value.wrapping_sub(origin);
        let (kind, operand) = if distance < FARTHEST_RELATIVE && distance.is_multiple_of(8) {
            (RELATIVE, distance / 8)
        } else {
            let index = self.dictionary.len() as u32;
            match self.dictionary.entry(value) {
                Entry::Occupied(known) => (KNOWN, u64::from(*known.get())),
                Entry::Vacant(new) => {
                    new.insert(index);
                    (NEW, step(std::mem::replace(&mut self.last_new, value), value))
                }
            }
        };
        put_varint(out, (gap as u64) << 2 | kind);
        put_varint(out, operand);
    }
}

/// Writes the tokens of one stack.
struct StackWriter<'a, S> {
    out: &'a mut Vec<u8>,
    values: &'a mut Values,
    scrubber: &'a mut S,
    sp: u64,
    words: &'a [u64],
    /// The position that the next token's gap counts from.
    next: usize,
}

impl<S: Scrubber> StackWriter<'_, S> {
    /// Also brings `old`, whose `shared` part holds the previous raw words, up to date.
    fn write(mut self, old: &mut [u64], shared: Range<usize>) {
        let words = self.words;
        old[..shared.start].copy_from_slice(&words[..shared.start]);
        old[shared.end..].copy_from_slice(&words[shared.end..]);

        self.store(0..shared.start);
        let mut unchanged_from = shared.start;
        let mut at = shared.start;
        while at < shared.end {
            at += equal_prefix(&words[at..shared.end], &old[at..shared.end]);
            let block = at..shared.end.min(at + BLOCK);
            let pairs = words[block.clone()].iter().zip(&old[block.clone()]);
            let matters = |(&now, &before)| {
                (now != before) & (self.scrubber.may_keep(now) | self.scrubber.may_keep(before))
            };
            for at in chosen(at, pairs.map(matters)) {
                let slot = self.slot(at);
                let value = self.scrubber.scrub(slot, words[at]);
                if value != self.scrubber.scrub(slot, old[at]) {
                    self.unchanged(unchanged_from..at, shared.end);
                    self.put(at, value);
                    unchanged_from = at + 1;
                }
            }
            old[block.clone()].copy_from_slice(&words[block.clone()]);
            at = block.end;
        }
        self.unchanged(unchanged_from..shared.end, shared.end);
        self.store(shared.end..words.len());
        self.out.extend([CONTROL as u8, END as u8]);
    }

    fn slot(&self, at: usize) -> u64 {
        self.sp.wrapping_add(at as u64 * 8)
    }

    #[inline]
    fn put(&mut self, at: usize, value: u64) {
        if value != 0 {
            let slot = self.slot(at);
            self.values.put(self.out, at - self.next, slot, value);
            self.next = at + 1;
        }
    }

    fn store(&mut self, positions: Range<usize>) {
        for (first, words) in positions.clone().step_by(64).zip(self.words[positions].chunks(64)) {
            for at in chosen(first, words.iter().map(|&word| self.scrubber.may_keep(word))) {
                let value = self.scrubber.scrub(self.slot(at), self.words[at]);
                self.put(at, value);
            }
        }
    }

    fn unchanged(&mut self, run: Range<usize>, shared_end: usize) {
        if run.len() < SHORTEST_KEEP {
            return self.store(run);
        }
        put_varint(self.out, ((run.start - self.next) as u64) << 2 | CONTROL);
        put_varint(self.out, if run.end == shared_end { KEEP_ALL } else { run.len() as u64 + 1 });
        self.next = run.end;
    }
}

/// The length of the leading whole blocks in which the two agree.
#[inline]
fn equal_prefix(new: &[u64], old: &[u64]) -> usize {
    let pairs = new.as_chunks::<BLOCK>().0.iter().zip(old.as_chunks::<BLOCK>().0);
    BLOCK
        * pairs
            .take_while(|(new, old)| (0..BLOCK).fold(0, |bits, at| bits | (new[at] ^ old[at])) == 0)
            .count()
}

/// The positions, counting from `first`, of those of up to 64 tests that hold. Which words of a stack
/// are pointers cannot be predicted, so all are tested before any is acted on.
#[inline]
fn chosen(first: usize, tests: impl DoubleEndedIterator<Item = bool>) -> Positions {
    Positions { first, bits: tests.rfold(0, |bits, holds| bits << 1 | u64::from(holds)) }
}

struct Positions {
    first: usize,
    bits: u64,
}

impl Iterator for Positions {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let lowest = std::num::NonZero::new(self.bits)?.trailing_zeros();
        self.bits &= self.bits - 1;
        Some(self.first + lowest as usize)
    }
}
