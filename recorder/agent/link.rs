//! The agent's end of the shared memory: finds the recorder, and sends it messages.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shared::{self, Claim, Settings, Shared, kind};
use crate::sys::{self, Path};
use crate::thread::Thread;

static MEMORY: AtomicPtr<Settings> = AtomicPtr::new(null_mut());

/// The shared memory, while there is a recorder.
#[inline]
pub fn shared() -> Option<Shared> {
    let start = MEMORY.load(Acquire);
    // SAFETY: `connect` mapped it with the size that its settings give, and it is never unmapped.
    let shared = unsafe { Shared::new(start.cast(), start.as_ref()?) };
    (!shared.header().closed.load(Relaxed)).then_some(shared)
}

/// The path of the memory that `address`, the value of [`shared::VARIABLE`], names, if this process can reach it.
pub fn reach(address: &[u8]) -> Option<Path> {
    let (place, token) = str::from_utf8(address).ok()?.split_once(':')?;
    let (path, mut link) = (Path::new(format_args!("/proc/{place}")), [0; 96]);
    // Another process may have the recorder's pid by now.
    let name = sys::read_link(path.as_c_str(), &mut link)?.strip_suffix(b" (deleted)")?;
    name.ends_with(token.as_bytes()).then_some(path)
}

/// Maps the recorder's memory.
pub fn connect(address: &[u8]) -> Option<()> {
    const MAP_SHARED: usize = 1;
    const MADV_DONTDUMP: usize = 16;
    let (path, mut buffer) = (reach(address)?, [0; size_of::<Settings>()]);
    // In a pid namespace of its own, this process's ids would mean other threads to the recorder.
    let own = str::from_utf8(sys::read_link(c"/proc/self", &mut [0; 12])?).ok()?.parse() == Ok(sys::pid());
    let start = sys::with_file(path.as_c_str(), true, |file| {
        let read = sys::read(file, &mut buffer).filter(|read| own && read.len() == size_of::<Settings>())?;
        // SAFETY: any bytes are valid settings, and the kernel chooses an address that is not in use.
        unsafe {
            let size = read.as_ptr().cast::<Settings>().read_unaligned().size();
            let start = kernel!(MMAP, 0, size, 3, MAP_SHARED, file).ok()?;
            let _ = kernel!(MADVISE, start, size, MADV_DONTDUMP);
            Some(start)
        }
    })?;
    MEMORY.store(start as *mut Settings, Release);
    Some(())
}

/// Stops this process from sending.
pub fn disconnect() {
    MEMORY.store(null_mut(), Release);
}

/// Sends a message of `fields`, and of as many of `more` words as `fill` says that it wrote.
/// The thread must hold its handling-sample flag.
#[inline]
pub fn send(thread: &Thread, kind: u8, fields: &[u64], more: usize, fill: impl FnOnce(&mut [u64]) -> usize) {
    let Some(shared) = shared() else { return };
    let Some(mut claim) = claim(&shared, thread, fields.len() + more) else {
        let header = shared.header();
        if kind == kind::TICK { &header.lost_samples } else { &header.lost_messages }.fetch_add(1, Relaxed);
        return wake(&shared);
    };
    let (head, rest) = claim.words().split_at_mut(fields.len());
    head.copy_from_slice(fields);
    let length = fields.len() + fill(rest);
    let unread = claim.commit(kind, sys::now(), thread.pid.get(), thread.tid.get(), length);
    if unread > shared::WAKE_WORDS && !shared.header().woken.swap(true, Relaxed) {
        wake(&shared);
    }
}

/// Sends a message of `fields` and a text.
pub fn send_text(thread: &Thread, kind: u8, fields: &[u64], text: &[u8]) {
    send(thread, kind, fields, text.len().div_ceil(8), |words| {
        words.fill(0);
        sys::bytes_of(words)[..text.len()].copy_from_slice(text);
        words.len()
    });
}

/// Tries the ring that the thread had last, then the other small ones, then the large ones.
#[inline]
fn claim<'a>(shared: &'a Shared, thread: &Thread, words: usize) -> Option<Claim<'a>> {
    let (last, small) = (thread.ring.get(), shared.small_rings());
    (last..small).chain(0..last).chain(small..shared.rings()).find_map(|index| {
        let claim = shared.ring(index).claim(thread.tid.get(), words)?;
        thread.ring.set(if index < small { index } else { 0 });
        Some(claim)
    })
}

#[cold]
fn wake(shared: &Shared) {
    const ESRCH: c_int = 3;
    if sys::kill(shared.header().settings.recorder, shared::SIGNAL) == Err(ESRCH) {
        shared.header().closed.store(true, Relaxed);
    }
}
