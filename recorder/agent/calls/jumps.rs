//! Cleans up when a signal handler jumps out of the agent, as a timeout around a `write` may.

use core::ffi::c_int;

use super::stand_ins;
use crate::link;
use crate::thread::Thread;

next! {
    fn longjmp(to: usize, value: c_int) -> ();
    fn _longjmp(to: usize, value: c_int) -> ();
    fn siglongjmp(to: usize, value: c_int) -> ();
    fn __longjmp_chk(to: usize, value: c_int) -> ();
}

/// A jump while a report is under way comes from a handler, and is taken to end that report.
#[inline]
fn abandon() {
    let thread = Thread::current();
    if thread.calls.depth.replace(0) > 0 {
        thread.calls.path.abandon();
        if let Some(shared) = link::shared() {
            (0..shared.rings()).for_each(|index| shared.ring(index).reclaim(|tid| tid == thread.tid.get()));
        }
    }
}

stand_ins! { "callgrove_jumps":
    fn longjmp(to: usize, value: c_int) { abandon(); real::longjmp(to, value) }
    fn _longjmp(to: usize, value: c_int) { abandon(); real::_longjmp(to, value) }
    fn siglongjmp(to: usize, value: c_int) { abandon(); real::siglongjmp(to, value) }
    fn __longjmp_chk(to: usize, value: c_int) { abandon(); real::__longjmp_chk(to, value) }
}
