//! The system calls that have no safe wrapper. With the rings and the agent's memory, this is all of the recorder's `unsafe`.

pub mod launch;
pub mod pfm;
pub mod probe;
pub mod signals;
pub mod usage;
pub mod user;

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use memmap2::Mmap;

/// Turns a C function's -1 into its error.
fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Sends an event's records to the ring that another event owns.
pub fn redirect_event(event: &impl AsRawFd, owner: RawFd) -> io::Result<()> {
    const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
    // SAFETY: the request takes a descriptor by value and touches no memory of ours.
    check(unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_OUTPUT, owner) }).map(drop)
}

/// Maps a file of the cache.
pub fn map_cached(file: &std::fs::File) -> io::Result<Mmap> {
    // SAFETY: the cache is private to its user, and its files are replaced by renaming, never rewritten.
    unsafe { Mmap::map(file) }
}

/// An event's descriptor, which perf-event2 gives up only as a number.
pub fn into_descriptor(event: perf_event::Counter) -> OwnedFd {
    // SAFETY: `into_raw_fd` hands over ownership.
    unsafe { OwnedFd::from_raw_fd(event.into_raw_fd()) }
}

/// Gives the calling thread a table of descriptors of its own, where that is allowed.
/// From then on, no descriptor may pass between it and another thread.
pub fn unshare_descriptors() {
    // SAFETY: it touches no memory. Containers refuse `unshare`, and kernels before 5.9 lack the other call.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) != 0 {
            libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, libc::CLOSE_RANGE_UNSHARE);
        }
    }
}

/// Asks that the calling thread run soon after it wakes, in return for short turns, which needs no privilege and works
/// from Linux 6.12. Where it may, and the user has chosen no other, it also takes the highest ordinary priority:
/// thousands of busy threads would starve it otherwise.
pub fn ask_to_go_first() {
    const TURN: u64 = 300_000;
    // On Linux a priority is one thread's.
    if rustix::process::getpriority_process(None) == Ok(0) {
        let _ = rustix::process::setpriority_process(None, -20);
    }
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: zeroes are a valid `sched_attr`, and the kernel accesses at most `size` bytes of it.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = TURN;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Copies another process's memory without stopping it, and returns how many words could be read.
pub fn read_memory(tid: u32, address: u64, words: &mut [u64]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), ..local };
    // SAFETY: the kernel writes only within `words`, and checks the other process's addresses itself.
    let read = unsafe { libc::process_vm_readv(tid as libc::pid_t, &local, 1, &remote, 1, 0) };
    usize::try_from(read).map(|bytes| bytes / 8).map_err(|_| io::Error::last_os_error())
}

/// Makes writing to a closed pipe an error instead of the end. Commands would inherit this.
pub fn ignore_closed_pipes() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}
