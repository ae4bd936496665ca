//! The agent's end of the shared memory: finds the recorder, and sends it messages.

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

/// What the recorder asks for; nothing, if there is none.
pub fn settings() -> Settings {
    shared().map_or(Settings::default(), |shared| shared.header().settings)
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
#[inline(always)]
pub fn send(thread: &Thread, kind: u8, fields: &[u64], more: usize, fill: impl FnOnce(&mut [u64]) -> usize) {
    let (Some(shared), words) = (shared(), fields.len() + more) else { return };
    let claim = shared.ring(thread.ring.get()).claim(thread.tid.get(), words);
    let Some(mut claim) = claim.or_else(|| claim_another(&shared, thread, kind, words)) else { return };
    let (head, rest) = claim.words().split_at_mut(fields.len());
    head.copy_from_slice(fields);
    let length = fields.len() + fill(rest);
    let unread = claim.commit(kind, sys::now(), thread.pid.get(), thread.tid.get(), length);
    if unread > shared::WAKE_WORDS && !shared.header().woken.load(Relaxed) {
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

/// Tries the other small rings, and then the large ones. A call waits for room instead, and leaves the
/// large ones to samples unless it needs them.
#[cold]
fn claim_another<'a>(shared: &'a Shared, thread: &Thread, kind: u8, words: usize) -> Option<Claim<'a>> {
    const PAUSE: [u64; 2] = [0, 100_000];
    let (header, last, small) = (shared.header(), thread.ring.get(), shared.small_rings());
    let end = if kind > kind::STACK { small } else { shared.rings() };
    loop {
        for index in (last..small).chain(0..last).chain(small..end) {
            if let Some(claim) = shared.ring(index).claim(thread.tid.get(), words) {
                thread.ring.set(if index < small { index } else { 0 });
                return Some(claim);
            }
        }
        wake(shared);
        if kind < kind::STACK || header.closed.load(Relaxed) {
            if kind == kind::TICK { &header.lost_samples } else { &header.lost_messages }
                .fetch_add(1, Relaxed);
            return None;
        }
        // SAFETY: the kernel reads one `timespec`.
        let _ = unsafe { kernel!(NANOSLEEP, PAUSE.as_ptr()) };
    }
}

#[cold]
fn wake(shared: &Shared) {
    const OWNER_DIED: u32 = 1 << 30;
    let header = shared.header();
    // The kernel's word is the mutex's first in glibc, and its second in musl.
    if header.lifeline[..2].iter().any(|word| word.load(Relaxed) & OWNER_DIED != 0) {
        header.closed.store(true, Relaxed);
    } else if !header.woken.swap(true, Relaxed) {
        let _ = sys::kill(header.settings.recorder, shared::SIGNAL);
    }
}
