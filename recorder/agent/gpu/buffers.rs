//! Lends CUPTI memory for its records, and sends them on as they are.
//!
//! CUPTI keeps a buffer until all its work is done, which on a busy device is only once it is full. So each
//! is given room for about a quarter of a second of the program's work, which is what a crash can lose.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cupti::cupti;
use super::{is_owner, tell};
use crate::shared::{GPU_RECORD_WORDS, gpu_news, kind};
use crate::thread::Thread;
use crate::{link, sys};

/// Above the size of any record; a kernel's has 216 bytes in CUDA 13.0.
const RECORD_SIZE: usize = 512;
const RECORDS: core::ops::RangeInclusive<usize> = 4..=1 << 14;
const LEAST_SIZE: usize = 64 << 10;

const KERNEL: u32 = 10;
const NAME_AT: usize = 104;
const LONGEST_NAME: usize = 16 << 10;
const NO_MORE_RECORDS: u64 = 12;

/// The records of recent periods, and of this one so far. Threads may have a buffer each, so requests say less.
static PACE: AtomicUsize = AtomicUsize::new(64);
static COMPLETED: AtomicUsize = AtomicUsize::new(0);

pub fn end_period() {
    PACE.store(COMPLETED.swap(0, Relaxed).max(PACE.load(Relaxed) / 2), Relaxed);
}

pub extern "C" fn request(buffer: &mut usize, size: &mut usize, most_records: &mut usize) {
    *most_records = PACE.load(Relaxed).max(COMPLETED.load(Relaxed)).clamp(*RECORDS.start(), *RECORDS.end());
    *size = LEAST_SIZE.max(*most_records * RECORD_SIZE);
    *buffer = sys::map_private(*size).unwrap_or(0);
}

pub extern "C" fn complete(_: usize, _: u32, buffer: usize, size: usize, used: usize) {
    if !is_owner() {
        return;
    }
    let mut record = 0usize;
    // SAFETY: the buffer is ours again, and CUPTI's records are within it.
    let ending = unsafe {
        loop {
            match cupti!(cuptiActivityGetNextRecord, buffer, used, &raw mut record) {
                Ok(()) => send(core::slice::from_raw_parts(record as *const u8, buffer + used - record)),
                Err((_, error)) => break error,
            }
            COMPLETED.fetch_add(1, Relaxed);
        }
    };
    if used > 0 && ending != NO_MORE_RECORDS {
        // The rest of the buffer is out of reach.
        tell(
            gpu_news::DROPPED,
            (buffer + used).saturating_sub(record.max(buffer)).div_ceil(RECORD_SIZE) as u64,
        );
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
