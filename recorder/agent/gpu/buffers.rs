//! Lends CUPTI memory for its records, and sends them on as they are.
//!
//! CUPTI keeps a buffer until all its work is done, which on a busy device is only once it is full. So each
//! is given room for about a quarter of a second of the program's work, which is what a crash can lose.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::cupti::cupti;
use super::tell;
use crate::shared::{GPU_RECORD_WORDS, gpu_news, kind};
use crate::thread::Thread;
use crate::{link, sys};

/// Above the size of any record; a kernel's has 216 bytes in CUDA 13.0.
const RECORD_SIZE: usize = 512;
const RECORDS: core::ops::RangeInclusive<usize> = 4..=1 << 14;
const LEAST_SIZE: usize = 64 << 10;
/// The nanoseconds that a buffer should last.
const LIFE: core::ops::Range<u64> = 100_000_000..400_000_000;

const KERNEL: u32 = 10;
const NAME_AT: usize = 104;
const LONGEST_NAME: usize = 16 << 10;
const NO_MORE_RECORDS: u64 = 12;

static NEXT_RECORDS: AtomicUsize = AtomicUsize::new(64);
static LAST_REQUEST: AtomicU64 = AtomicU64::new(0);

pub extern "C" fn request(buffer: &mut usize, size: &mut usize, most_records: &mut usize) {
    let (now, records) = (sys::now(), NEXT_RECORDS.load(Relaxed));
    let records = match now.saturating_sub(LAST_REQUEST.swap(now, Relaxed)) {
        lasted if lasted < LIFE.start => 2 * records,
        lasted if lasted > LIFE.end => records / 2,
        _ => records,
    };
    *most_records = records.clamp(*RECORDS.start(), *RECORDS.end());
    NEXT_RECORDS.store(*most_records, Relaxed);
    *size = LEAST_SIZE.max(*most_records * RECORD_SIZE);
    *buffer = sys::map_private(*size).unwrap_or(0);
}

pub extern "C" fn complete(_: usize, _: u32, buffer: usize, size: usize, used: usize) {
    let mut record = 0usize;
    // SAFETY: the buffer is ours again, and CUPTI's records are within it.
    let ending = unsafe {
        loop {
            match cupti!(cuptiActivityGetNextRecord, buffer, used, &raw mut record) {
                Ok(()) => send(core::slice::from_raw_parts(record as *const u8, buffer + used - record)),
                Err((_, error)) => break error,
            }
        }
    };
    if used > 0 && ending != NO_MORE_RECORDS {
        tell(gpu_news::DROPPED, 1);
    }
    // SAFETY: it is not used again.
    let _ = unsafe { kernel!(MUNMAP, buffer, size) };
}

/// # Safety
/// The bytes must begin with one of CUPTI's records.
unsafe fn send(bytes: &[u8]) {
    let mut words = [0; GPU_RECORD_WORDS];
    sys::bytes_of(&mut words).iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    let name =
        if words[0] as u32 == KERNEL { words[NAME_AT / 8] as *const c_char } else { core::ptr::null() };
    // SAFETY: a kernel's name lasts, and ends with a zero.
    let name = unsafe { name.as_ref().map_or(&[][..], |name| CStr::from_ptr(name).to_bytes()) };
    Thread::current().as_sender(|thread| {
        link::send_text(thread, kind::GPU_RECORD, &words, &name[..name.len().min(LONGEST_NAME)])
    });
}
