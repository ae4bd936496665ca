//! Stands in for the allocator, and chooses the blocks to report.
//!
//! Points fall on the allocated bytes at random, a period apart on average, and a block is reported if
//! one falls on it or if it is a period long. Its release is reported before it happens, and its
//! allocation after, so two owners of an address are always in order.

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::{report, report_plainly, stand_ins};
use crate::shared::kind;
use crate::thread::Thread;
use crate::{next, sys};

next! {
    fn malloc(size: usize) -> usize;
    fn calloc(count: usize, size: usize) -> usize;
    fn realloc(block: usize, size: usize) -> usize;
    fn free(block: usize) -> ();
    fn posix_memalign(block: *mut usize, alignment: usize, size: usize) -> c_int;
    fn aligned_alloc(alignment: usize, size: usize) -> usize;
    fn memalign(alignment: usize, size: usize) -> usize;
    fn valloc(size: usize) -> usize;
    fn pvalloc(size: usize) -> usize;
    fn munmap(start: usize, length: usize) -> c_int;
    fn mremap(start: usize, length: usize, new_length: usize, flags: c_int, place: usize) -> usize;
}

/// The mean bytes between samples; the most while the heap is not recorded.
static PERIOD: AtomicUsize = AtomicUsize::new(usize::MAX);

const BUCKET_BITS: u32 = 14;
const BUCKETS: usize = 1 << BUCKET_BITS;
/// The count of a bucket whose every release is reported, as it has had more blocks than it can hold.
const CROWDED: u8 = u8::MAX;
/// The reported blocks that are live, and for a quick "no" how many each bucket has.
static COUNTS: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
static BLOCKS: [[AtomicUsize; 8]; BUCKETS] = [const { [const { AtomicUsize::new(0) }; 8] }; BUCKETS];

#[inline]
fn bucket(block: usize) -> usize {
    block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS)
}

fn count(bucket: usize, change: i8) {
    let _ = COUNTS[bucket].fetch_update(Relaxed, Relaxed, |count| {
        (count != CROWDED).then(|| count.wrapping_add_signed(change))
    });
}

/// Puts `new` in the place of `old` in a bucket, if it has that.
fn exchange(bucket: usize, old: usize, new: usize) -> bool {
    BLOCKS[bucket]
        .iter()
        .any(|place| place.load(Relaxed) == old && place.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

/// Begins to record the heap, and says whether the program's calls will come here.
pub fn start(period: usize) -> bool {
    // An allocator maps memory for itself when it is first used.
    // SAFETY: the block is released at once.
    allocate(0, || unsafe { (real::free(real::malloc(1)), 0).1 });
    let sampler = &Thread::current().calls.heap;
    sampler.ahead.set(usize::MAX);
    // SAFETY: these are the functions that the program calls, and the block is released at once.
    unsafe {
        let malloc =
            core::mem::transmute::<*mut c_void, extern "C" fn(usize) -> usize>(next::first(c"malloc"));
        core::mem::transmute::<*mut c_void, extern "C" fn(usize)>(next::first(c"free"))(malloc(1));
    }
    let has_come_here = sampler.ahead.replace(0) != usize::MAX;
    if period == 1 {
        COUNTS.iter().for_each(|count| count.store(CROWDED, Relaxed));
    }
    PERIOD.store(period, Relaxed);
    has_come_here
}

pub struct Sampler {
    /// The bytes to the next point; zero if that has yet to be chosen.
    ahead: Cell<usize>,
    /// Whether the thread is in the allocator, whose own calls are not the program's.
    is_inside: Cell<bool>,
}

impl Sampler {
    pub fn restart(&self) {
        self.ahead.set(0);
    }
}

/// An exponential distance with a mean of `period`.
fn distance(random: u64, period: usize) -> usize {
    // There is no logarithm in `core`. This is the series in (m - 1) / (m + 1) for the mantissa m.
    let uniform = (random | 1) as f64;
    let (exponent, mantissa) = (
        (uniform.to_bits() >> 52) as f64 - 1023.0,
        f64::from_bits(uniform.to_bits() << 12 >> 12 | 1f64.to_bits()),
    );
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = [9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| sum * ratio * ratio + 1.0 / odd);
    ((((64.0 - exponent) * core::f64::consts::LN_2 - 2.0 * ratio * series) * period as f64) as usize)
        .saturating_add(1)
}

/// Has the allocator make a block of `size` bytes.
#[inline(always)]
pub fn allocate(size: usize, make: impl FnOnce() -> usize) -> usize {
    let sampler = &Thread::current().calls.heap;
    let was_inside = sampler.is_inside.replace(true);
    let block = make();
    if !was_inside {
        sampler.is_inside.set(false);
        // An empty block counts as a byte.
        match (sampler.ahead.get(), size.max(1)) {
            (ahead, size) if size < ahead && size < PERIOD.load(Relaxed) => sampler.ahead.set(ahead - size),
            _ => consider(block, size),
        }
    }
    block
}

#[cold]
#[inline(never)]
fn consider(block: usize, size: usize) {
    let (calls, period) = (&Thread::current().calls, PERIOD.load(Relaxed));
    if period == 1 {
        return if block != 0 {
            report(kind::ALLOCATE, block, size)
        };
    }
    let ahead = Some(calls.heap.ahead.get())
        .filter(|&ahead| ahead > 0)
        .unwrap_or_else(|| distance(calls.random(), period));
    // The points have no memory, so the next may be chosen afresh.
    calls.heap.ahead.set(distance(calls.random(), period));
    if block != 0 && period != usize::MAX && size.max(1) >= ahead.min(period) {
        remember(block);
        report(kind::ALLOCATE, block, size);
    }
}

fn remember(block: usize) {
    if exchange(bucket(block), 0, block) {
        count(bucket(block), 1)
    } else {
        COUNTS[bucket(block)].store(CROWDED, Relaxed)
    }
}

/// Returns whether it was reported.
#[inline(always)]
fn note_release(block: usize) -> bool {
    COUNTS[bucket(block)].load(Relaxed) != 0 && check_release(block)
}

#[inline(never)]
fn check_release(block: usize) -> bool {
    let bucket = bucket(block);
    let is_reported = block != 0
        && !Thread::current().calls.heap.is_inside.get()
        && (COUNTS[bucket].load(Relaxed) == CROWDED || exchange(bucket, block, 0));
    if is_reported {
        count(bucket, -1);
        report_plainly(kind::FREE, block, 0);
    }
    is_reported
}

#[inline(always)]
pub unsafe fn release(block: usize) {
    note_release(block);
    // SAFETY: the caller vouches for the block.
    unsafe { real::free(block) }
}

/// To find a real function, `dlsym` may call `calloc` or `free`. It can do without both.
#[inline(always)]
fn is_asked_by_lookup(real: &next::Next) -> bool {
    !real.is_known() && next::is_looking_up()
}

fn is_the_programs() -> bool {
    PERIOD.load(Relaxed) != usize::MAX && !Thread::current().calls.heap.is_inside.get()
}

/// Notes that a range was mapped: as anonymous memory that can be used, or else as something that is not counted.
pub fn mapped(start: usize, length: usize, counts: bool, replaces: bool) {
    match is_the_programs() {
        true if counts => report(kind::MAP, start, length),
        true if replaces => report_plainly(kind::UNMAP, start, length),
        _ => {}
    }
}

stand_ins! { "callgrove_heap":
    fn malloc(size: usize) -> usize { allocate(size, || real::malloc(size)) }
    fn free(block: usize) {
        if !is_asked_by_lookup(&real::free::NEXT) { release(block) }
    }
    fn calloc(count: usize, size: usize) -> usize {
        if is_asked_by_lookup(&real::calloc::NEXT) { 0 } else { allocate(count.wrapping_mul(size), || real::calloc(count, size)) }
    }
    fn realloc(block: usize, size: usize) -> usize {
        let (was_reported, moved) = (note_release(block), allocate(size, || real::realloc(block, size)));
        if was_reported && moved == 0 && size > 0 {
            remember(block);
            report_plainly(kind::KEEP, block, 0);
        }
        moved
    }
    fn reallocarray(block: usize, count: usize, size: usize) -> usize {
        const ENOMEM: c_int = 12;
        count.checked_mul(size).map_or_else(|| (*sys::errno() = ENOMEM, 0).1, |size| realloc(block, size))
    }
    fn posix_memalign(block: *mut usize, alignment: usize, size: usize) -> c_int {
        let mut error = 0;
        allocate(size, || {
            error = real::posix_memalign(block, alignment, size);
            if error == 0 { *block } else { 0 }
        });
        error
    }
    fn aligned_alloc(alignment: usize, size: usize) -> usize { allocate(size, || real::aligned_alloc(alignment, size)) }
    fn memalign(alignment: usize, size: usize) -> usize { allocate(size, || real::memalign(alignment, size)) }
    fn valloc(size: usize) -> usize { allocate(size, || real::valloc(size)) }
    fn pvalloc(size: usize) -> usize { allocate(size, || real::pvalloc(size)) }
    fn munmap(start: usize, length: usize) -> c_int {
        mapped(start, length, false, start.is_multiple_of(sys::SMALL_PAGE));
        if real::munmap::NEXT.is_known() { real::munmap(start, length) } else { sys::as_c_result(kernel!(MUNMAP, start, length)) as c_int }
    }
    fn mremap(start: usize, length: usize, new_length: usize, flags: c_int, place: usize) -> usize {
        if !is_the_programs() {
            return real::mremap(start, length, new_length, flags, place);
        }
        report_plainly(kind::MOVE, start, length);
        let moved = real::mremap(start, length, new_length, flags, place);
        if moved == usize::MAX { report(kind::MOVED, start, length) } else { report(kind::MOVED, moved, new_length) }
        moved
    }
}
