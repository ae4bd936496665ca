//! The thread that has CUPTI hand over its records: four times a second, and at the end.
//!
//! A program may end from a signal handler or with CUPTI's locks held, so it only asks, and waits a bounded time.

use core::ffi::{c_int, c_uint, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::cupti::cupti;
use super::{buffers, tell};
use crate::shared::gpu_news;
use crate::{sys, thread};

const PERIOD: u64 = 250_000_000;
/// The program's end waits for the last records in this many pauses of a millisecond.
const PATIENCE: usize = 5000;
const PAUSE: [u64; 2] = [0, 1_000_000];

/// Room for a `sem_t`.
type Semaphore = [AtomicU64; 16];

#[link(name = "pthread")]
unsafe extern "C" {
    safe fn sem_init(semaphore: &Semaphore, is_shared: c_int, value: c_uint) -> c_int;
    safe fn sem_post(semaphore: &Semaphore) -> c_int;
    safe fn sem_timedwait(semaphore: &Semaphore, until: &[u64; 2]) -> c_int;
    fn __cxa_atexit(function: extern "C" fn(*mut c_void), argument: usize, library: usize) -> c_int;
}

static ENDING: Semaphore = [const { AtomicU64::new(0) }; 16];
/// The process that has the thread, until it ends.
static OWNER: AtomicU32 = AtomicU32::new(0);
static IS_DONE: AtomicBool = AtomicBool::new(false);

pub fn start() -> Option<()> {
    const SET_MASK: c_int = 2;
    extern "C" fn at_exit(_: *mut c_void) {
        finish();
    }
    sem_init(&ENDING, 0, 0);
    // The program's signals are for its own threads.
    let (mask, mut id) = (sys::change_mask(SET_MASK, u64::MAX), 0);
    // SAFETY: the routine takes no notice of its argument.
    let failure = unsafe { thread::real::pthread_create(&raw mut id, null(), run, null_mut()) };
    sys::change_mask(SET_MASK, mask);
    (failure == 0).then(|| {
        OWNER.store(sys::pid(), SeqCst);
        // SAFETY: as above. It is registered after CUPTI's own handlers, so it runs before them.
        unsafe { __cxa_atexit(at_exit, 0, 0) };
    })
}

/// With `forced`, also of work that is not done. Returns whether CUPTI did so.
pub fn flush(forced: bool) -> bool {
    let mut dropped = 0usize;
    // SAFETY: these are the arguments that CUPTI's headers give them.
    let (flushed, _) = unsafe {
        (
            cupti!(cuptiActivityFlushAll, forced),
            cupti!(cuptiActivityGetNumDroppedRecords, 0, 0, &raw mut dropped),
        )
    };
    if dropped > 0 {
        tell(gpu_news::DROPPED, dropped as u64);
    }
    flushed.is_ok()
}

unsafe extern "C" fn run(_: *mut c_void) -> *mut c_void {
    const SET_NAME: usize = 15;
    const REAL_TIME: usize = 0;
    // SAFETY: the kernel reads the name.
    let _ = unsafe { kernel!(PRCTL, SET_NAME, c"callgrove gpu".as_ptr()) };
    tell(gpu_news::BEGAN, 0);
    loop {
        let mut now = [0u64; 2];
        // SAFETY: the kernel writes one `timespec`.
        let _ = unsafe { kernel!(CLOCK_GETTIME, REAL_TIME, &raw mut now) };
        let nanoseconds = now[1] + PERIOD;
        let is_last =
            sem_timedwait(&ENDING, &[now[0] + nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000]) == 0;
        if flush(is_last) && is_last {
            tell(gpu_news::FLUSHED, 0);
        }
        buffers::end_period();
        if is_last {
            IS_DONE.store(true, SeqCst);
            return null_mut();
        }
    }
}

/// Has the last records sent, as the program is ending.
pub fn finish() {
    if OWNER.load(SeqCst) != 0 && OWNER.compare_exchange(sys::pid(), 0, SeqCst, SeqCst).is_ok() {
        sem_post(&ENDING);
        for _ in (0..PATIENCE).take_while(|_| !IS_DONE.load(SeqCst)) {
            // SAFETY: the kernel reads one `timespec`.
            let _ = unsafe { kernel!(NANOSLEEP, PAUSE.as_ptr()) };
        }
    }
}
