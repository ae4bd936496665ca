//! Keeps a thread that reads its CPU clock from slipping between the scheduler's ticks.
//!
//! From Linux 6.6, such a read ends the thread's turn if its slice is over. On a busy CPU it then always
//! starts at a tick and stops before the next, and no timer ever fires. From 6.12 a thread may ask for a
//! longer slice, which gives it no more CPU time, so one that is overdue asks for a whole tick.

use core::ffi::{c_int, c_void};

use crate::thread::Thread;
use crate::{link, sys};

/// One read of a CPU clock in this many looks whether the thread is overdue, which it is after this many ticks.
const READS: u8 = 4;
const OVERDUE: u64 = 2;

next! {
    fn clock_gettime(clock: c_int, time: *mut c_void) -> c_int;
    fn clock() -> i64;
    fn getrusage(who: c_int, usage: *mut c_void) -> c_int;
}

/// `struct sched_attr`.
#[derive(Default)]
#[repr(C)]
struct Scheduling {
    size: u32,
    policy: u32,
    _flags_and_priorities: [u64; 2],
    slice: u64,
    _deadlines: [u64; 2],
}

#[cold]
fn note_read() {
    const FAIR: [u32; 2] = [0, 3];
    let (thread, Some(shared)) = (Thread::current(), link::shared()) else { return };
    let (settings, reads) = (&shared.header().settings, thread.clock_reads.get());
    if reads == u8::MAX || settings.timer_period == 0 {
        return;
    }
    thread.clock_reads.set((reads + 1) % READS);
    if reads == 0
        && thread.timer.unsampled(sys::thread_clock()) > settings.timer_period + OVERDUE * settings.tick
    {
        thread.clock_reads.set(u8::MAX);
        let mut scheduling = Scheduling::default();
        // SAFETY: the kernel accesses one `sched_attr`.
        unsafe {
            if kernel!(SCHED_GETATTR, 0, &raw mut scheduling, size_of::<Scheduling>()).is_ok()
                && FAIR.contains(&scheduling.policy)
            {
                scheduling.slice = scheduling.slice.max(settings.tick);
                let _ = kernel!(SCHED_SETATTR, 0, &raw const scheduling);
            }
        }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut c_void) -> c_int {
    // These are the process's clock and the thread's, by name and by id.
    if matches!(clock, ..0 | 2 | 3) {
        note_read();
    }
    // SAFETY: the program's arguments go to the real function, or to the kernel.
    unsafe {
        if real::clock_gettime::NEXT.is_known() {
            real::clock_gettime(clock, time)
        } else {
            sys::as_c_result(kernel!(CLOCK_GETTIME, clock, time)) as c_int
        }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn clock() -> i64 {
    note_read();
    // SAFETY: it takes no arguments.
    unsafe { real::clock() }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn getrusage(who: c_int, usage: *mut c_void) -> c_int {
    note_read();
    // SAFETY: the program's arguments go to the real function.
    unsafe { real::getrusage(who, usage) }
}
