//! A timer on each thread's CPU clock, and the sample that it triggers.
//!
//! The kernel looks at such timers only on the scheduler's tick, so a sample weighs the CPU time since the last.

use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::{Context, REGISTERS, SP};
use crate::shared::{SIGNAL, kind};
use crate::thread::Thread;
use crate::{link, stack, sys};

/// The value that tells the timers' signals from the program's own.
pub const MARK: usize = usize::from_le_bytes(*b"callgrov");
/// By chance a thread may run for this many ticks' time and meet none. A sample does not stand for more.
const LATE: u64 = 8;

pub struct Timer {
    /// The kernel's id, plus one.
    id: Cell<c_int>,
    /// The thread's clock at the last sample, and its ticks.
    last: Cell<u64>,
    ticks: Cell<u64>,
}

impl Timer {
    /// Makes a timer for the calling thread. A forked child has none, whatever the state says.
    pub fn start(&self, thread: &Thread, clock: u64) {
        const SIGEV_THREAD_ID: usize = 4;
        let mut id: c_int = -1;
        let event = [MARK, SIGEV_THREAD_ID << 32 | SIGNAL as usize, thread.tid.get() as usize, 0, 0, 0, 0, 0];
        // SAFETY: the kernel reads one `sigevent` and writes one id.
        let _ = unsafe { kernel!(TIMER_CREATE, sys::THREAD_CLOCK, &raw const event, &raw mut id) };
        self.id.set(id + 1);
        self.resume(clock);
    }

    pub fn resume(&self, clock: u64) {
        self.last.set(clock);
        self.ticks.set(sys::thread_ticks());
        self.set(link::settings().timer_period);
    }

    /// The CPU time since the last sample.
    pub fn unsampled(&self, clock: u64) -> u64 {
        clock.saturating_sub(self.last.get())
    }

    pub fn suspend(&self) {
        self.set(0);
    }

    fn set(&self, period: u64) {
        let times = [[period / 1_000_000_000, period % 1_000_000_000]; 2];
        // SAFETY: the kernel reads one `itimerspec`.
        let _ = unsafe { kernel!(TIMER_SETTIME, self.id.get() - 1, 0, &raw const times) };
    }

    pub fn delete(&self) {
        // SAFETY: it touches no memory.
        let _ = unsafe { kernel!(TIMER_DELETE, self.id.replace(0) - 1) };
    }
}

/// Takes a sample of the code that the signal interrupted.
pub fn fire(thread: &Thread, context: &Context) {
    let Some(shared) = link::shared() else { return thread.timer.delete() };
    let (timer, settings) = (&thread.timer, &shared.header().settings);
    let (clock, ticks) = (sys::thread_clock(), sys::thread_ticks());
    // A long system call meets its ticks. A thread that runs only between them has been elsewhere unseen.
    let met = ticks.saturating_sub(timer.ticks.replace(ticks)).max(settings.timer_period);
    let weight = timer.unsampled(clock).min(met + LATE * settings.tick);
    timer.last.set(clock);
    // The time for which the signal was blocked was not spent in the code that unblocks it.
    if weight > settings.timer_period + LATE * settings.tick && context.follows_unblocking() {
        return;
    }
    let taken = thread.handle(|| {
        thread.check_name();
        let mut fields = [0; 3 + REGISTERS];
        fields[..3].copy_from_slice(&[clock, weight, sys::cpu().into()]);
        fields[3..].copy_from_slice(&context.registers());
        stack::send_with_stack(thread, kind::TICK, &fields, fields[3 + SP] as usize);
    });
    if taken.is_none() {
        shared.header().lost_samples.fetch_add(1, Relaxed);
    }
}
