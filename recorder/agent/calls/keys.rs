//! Gives a stack a key that differs whenever its return addresses do.
//!
//! This is a small unwinder, for the rules that compilers emit. It only saves sending a stack twice: the
//! analyzer's unwinder makes the path, and a stack that this one cannot follow to its root is sent every time.
//! A thread remembers its last walk, and walks only up to the part of that which still stands.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

use super::cfi::{self, Rule};
use crate::arch::{ADDRESS_MASK, FP, PC, REGISTERS, SP};
use crate::shared::ONE_USE;
use crate::sys;
use crate::thread::Thread;

const MOST_FRAMES: usize = 1 << 15;
const RULES: usize = 1 << 15;
const KNOWN_KEYS: usize = 1 << 18;

/// Changes whenever an address may have come to mean other code, or keys to mean nothing to the recorder.
static EPOCH: AtomicU64 = AtomicU64::new(0);
/// Each is a rule, and that mixed with its address and the epoch, so a torn entry matches nothing.
static RULE_CACHE: [[AtomicU64; 2]; RULES] = [const { [const { AtomicU64::new(0) }; 2] }; RULES];
/// Some of the keys whose stacks have been sent.
static KNOWN: [AtomicU64; KNOWN_KEYS] = [const { AtomicU64::new(0) }; KNOWN_KEYS];

pub fn renew(random: u64) {
    EPOCH.store(random, Relaxed);
}

#[inline]
fn places(key: u64) -> [&'static AtomicU64; 2] {
    [0, 1].map(|second| &KNOWN[(key as usize % KNOWN_KEYS) ^ second])
}

#[inline]
pub fn is_known(key: u64) -> bool {
    places(key).iter().any(|place| place.load(Acquire) == key)
}

pub fn note_known(key: u64) {
    if key & ONE_USE == 0 {
        let [first, second] = places(key);
        second.store(first.swap(key, Release), Release);
    }
}

#[inline]
fn rule_for(return_address: usize, epoch: u64) -> Rule {
    let ([rule, check], tag) =
        (&RULE_CACHE[(return_address ^ return_address >> 15) % RULES], return_address as u64 ^ epoch);
    let cached = rule.load(Relaxed);
    if cached ^ check.load(Relaxed) == tag {
        return Rule(cached);
    }
    let found = cfi::rule_at(return_address.wrapping_sub(1));
    rule.store(found.0, Relaxed);
    check.store(found.0 ^ tag, Relaxed);
    found
}

#[derive(Clone, Copy)]
struct Frame {
    pc: usize,
    sp: usize,
    fp: usize,
    /// Where its caller's pc is kept, and its caller's frame pointer or zero if that is its own.
    pc_slot: usize,
    fp_slot: usize,
    /// Whether the walk from here depends on `fp`.
    needs_fp: bool,
    /// Of the path down to here.
    key: u64,
}

/// A thread's last walk.
pub struct Path {
    /// Room for its frames, outermost first, and after that for those of the walk under way.
    memory: Cell<*mut Frame>,
    length: Cell<usize>,
    epoch: Cell<u64>,
    is_walking: Cell<bool>,
}

const MEMORY: usize = 2 * MOST_FRAMES * size_of::<Frame>();

impl Path {
    /// The key of the stack that has these registers, which must be the calling thread's.
    #[inline]
    pub fn key(&self, thread: &Thread, registers: &[u64; REGISTERS]) -> Option<u64> {
        let [pc, sp, fp] = [PC, SP, FP].map(|register| registers[register] as usize);
        if !thread.stack.holds(sp) || self.is_walking.replace(true) {
            return None;
        }
        compiler_fence(SeqCst);
        let key = self.walk(pc + 1, sp, fp, thread.stack.bounds().end);
        compiler_fence(SeqCst);
        self.is_walking.set(false);
        key.map(|key| key & !ONE_USE)
    }

    #[inline]
    fn walk(&self, mut pc: usize, mut sp: usize, mut fp: usize, top: usize) -> Option<u64> {
        if self.memory.get().is_null() {
            self.memory.set(sys::map_private(MEMORY)? as *mut Frame);
        }
        // SAFETY: the memory is this thread's, and zeroes are valid frames.
        let (path, new) = unsafe { core::slice::from_raw_parts_mut(self.memory.get(), 2 * MOST_FRAMES) }
            .split_at_mut(MOST_FRAMES);
        let (epoch, bottom) = (EPOCH.load(Relaxed), sp);
        let word = |slot: usize| {
            // SAFETY: the stack is readable from the stack pointer to its top.
            (bottom..top - 7).contains(&slot).then(|| unsafe { (slot as *const usize).read_unaligned() })
        };
        let length = if self.epoch.replace(epoch) == epoch { self.length.get() } else { 0 };
        let still_calls = |pair: &[Frame]| {
            word(pair[1].pc_slot).is_some_and(|pc| pc & ADDRESS_MASK == pair[0].pc)
                && (pair[1].fp_slot == 0 || !pair[0].needs_fp || word(pair[1].fp_slot) == Some(pair[0].fp))
        };
        let mut standing =
            length.min(1 + path[..length].windows(2).take_while(|pair| still_calls(pair)).count());
        self.length.set(standing);

        let mut count = 0;
        loop {
            while standing > 0 && path[standing - 1].sp < sp {
                standing -= 1;
            }
            if path[..standing]
                .last()
                .is_some_and(|old| (old.pc, old.sp) == (pc, sp) && (!old.needs_fp || old.fp == fp))
            {
                break;
            }
            let (rule, frame) = (rule_for(pc, epoch), new.get_mut(count)?);
            *frame = Frame { pc, sp, fp, pc_slot: 0, fp_slot: 0, needs_fp: false, key: 0 };
            count += 1;
            if rule == Rule::OUTERMOST {
                standing = 0;
                break;
            }
            let cfa = rule.frame_address(sp, fp).filter(|&cfa| cfa > sp)?;
            (frame.pc_slot, frame.fp_slot, frame.needs_fp) =
                (rule.pc_slot(cfa), rule.fp_slot(cfa).unwrap_or(0), rule.uses_fp());
            (pc, sp) = (word(frame.pc_slot)? & ADDRESS_MASK, cfa);
            if frame.fp_slot != 0 {
                fp = word(frame.fp_slot)?;
            }
        }
        let (mut key, mut needs_fp) =
            path[..standing].last().map_or((epoch, false), |caller| (caller.key, caller.needs_fp));
        for (place, frame) in
            path.get_mut(standing..standing + count)?.iter_mut().zip(new[..count].iter().rev())
        {
            let product = u128::from(key ^ frame.pc as u64) * 0x9e37_79b9_7f4a_7c15;
            (key, needs_fp) =
                (product as u64 ^ (product >> 64) as u64, frame.needs_fp || (needs_fp && frame.fp_slot == 0));
            *place = Frame { key, needs_fp, ..*frame };
        }
        self.length.set(standing + count);
        Some(key)
    }

    /// The walk under way will never go on.
    pub fn abandon(&self) {
        self.length.set(0);
        self.is_walking.set(false);
    }

    /// The thread is ending. Its last calls have no keys.
    pub fn release(&self) {
        if !self.is_walking.replace(true) && !self.memory.get().is_null() {
            // SAFETY: the memory is ours, and is not used again.
            let _ = unsafe { kernel!(MUNMAP, self.memory.replace(core::ptr::null_mut()), MEMORY) };
        }
    }
}
