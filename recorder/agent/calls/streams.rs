//! Counts the bytes of a stdio stream that no function's result tells of.
//!
//! glibc's `getc_unlocked` and `putc_unlocked` are inlined, and call it only at a buffer's end. So how far a
//! stream's pointers have moved between two calls is counted with the second.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize};

use super::io::moved;
use crate::shared::kind::{READ, WRITE};
use crate::thread::Thread;
use crate::{next, sys};

/// A `FILE`.
pub type Stream = usize;

unsafe extern "C" {
    static stdin: Stream;
    static stdout: Stream;
    fn fileno_unlocked(stream: Stream) -> c_int;
    fn ftello(stream: Stream) -> isize;
}

static IS_GLIBC: AtomicBool = AtomicBool::new(false);
static HAS_THREADS: AtomicBool = AtomicBool::new(false);
/// By descriptor.
// SAFETY: zeroes are valid atomics.
static MARKS: [Mark; 1024] = unsafe { core::mem::zeroed() };

pub fn look_up() {
    IS_GLIBC.store(!next::first(c"gnu_get_libc_version").is_null(), Relaxed);
}

pub fn standard_input() -> Stream {
    // SAFETY: it is a word that the C library has set.
    unsafe { stdin }
}

pub fn standard_output() -> Stream {
    // SAFETY: as above.
    unsafe { stdout }
}

/// The start of glibc's `FILE`, which its inline functions fix for good.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Pointers {
    _flags: usize,
    read: usize,
    read_end: usize,
    read_start: usize,
    write_start: usize,
    write: usize,
}

impl Pointers {
    unsafe fn of(stream: Stream) -> Self {
        if IS_GLIBC.load(Relaxed) {
            // SAFETY: the caller has an open stream.
            unsafe { (stream as *const Self).read_volatile() }
        } else {
            Self::default()
        }
    }

    /// The bytes that were taken since `before`, if the buffer was filled at most once.
    fn taken_since(self, before: Self) -> usize {
        if self.read_end == before.read_end && self.read >= before.read {
            self.read - before.read
        } else {
            before.read_end.saturating_sub(before.read) + self.read.saturating_sub(self.read_start)
        }
    }
}

/// `None` for a stream that reads or writes memory, or calls the program, and so does no I/O of its own.
unsafe fn descriptor(stream: Stream) -> Option<usize> {
    // SAFETY: the caller has an open stream, or none.
    (stream != 0).then(|| sys::keeping_errno(|| unsafe { fileno_unlocked(stream) }))?.try_into().ok()
}

/// A stream's pointers at the end of its last call.
struct Mark {
    stream: AtomicUsize,
    read: AtomicUsize,
    write: AtomicUsize,
    /// The thread whose inlined code has used it, unless another has used it since. That takes no lock.
    inliner: AtomicU32,
    /// The bytes that have been put back, and not yet taken again.
    pushed_back: AtomicIsize,
}

impl Mark {
    /// Another thread's call may be what has moved the pointers of a stream that is shared.
    unsafe fn catch_up(&self, stream: Stream) {
        if self.stream.load(Relaxed) == stream && (!HAS_THREADS.load(Relaxed) || self.is_used_only_here()) {
            // SAFETY: the caller has an open stream.
            let now = unsafe { Pointers::of(stream) };
            for (kind, last, start, now) in [
                (READ, &self.read, now.read_start, now.read),
                (WRITE, &self.write, now.write_start, now.write),
            ] {
                let last = last.load(Relaxed);
                if (start..now).contains(&last) {
                    self.account(kind, (now - last) as isize);
                }
            }
        }
    }

    fn is_used_only_here(&self) -> bool {
        let is_ours = self.inliner.load(Relaxed) == Thread::current().tid.get();
        if !is_ours {
            self.inliner.store(0, Relaxed);
        }
        is_ours
    }

    /// Bytes that are put back are negative, and do not count when they are taken again.
    #[inline(always)]
    fn account(&self, kind: u8, mut bytes: isize) {
        if kind == READ {
            bytes -= self.pushed_back.load(Relaxed);
            self.pushed_back.store((-bytes).max(0), Relaxed);
        }
        moved(kind, bytes);
    }

    unsafe fn set(&self, stream: Stream) {
        // SAFETY: the caller has an open stream.
        let now = unsafe { Pointers::of(stream) };
        [(&self.stream, stream), (&self.read, now.read), (&self.write, now.write)]
            .into_iter()
            .for_each(|(field, value)| field.store(value, Relaxed));
    }
}

pub fn note_thread() {
    HAS_THREADS.store(true, Relaxed);
}

/// Notes that inlined code uses a stream, and returns it.
pub unsafe fn inlined(stream: Stream) -> Stream {
    // SAFETY: the caller has an open stream.
    if let Some(mark) = unsafe { descriptor(stream) }.and_then(|descriptor| MARKS.get(descriptor)) {
        mark.inliner.store(Thread::current().tid.get(), Relaxed);
    }
    stream
}

/// Makes a call that has no bytes of its own, but moves the pointers of a stream, or with zero those of all.
pub unsafe fn moving<T>(stream: Stream, closes: bool, call: impl FnOnce() -> T) -> T {
    // SAFETY: the caller has an open stream, and a mark is cleared when its stream is closed.
    unsafe {
        let own =
            (stream != 0).then(|| descriptor(stream).map_or(0..0, |descriptor| descriptor..descriptor + 1));
        let marks = MARKS.get(own.unwrap_or(0..MARKS.len())).unwrap_or_default().iter();
        let marks = marks
            .map(|mark| (mark, if stream == 0 { mark.stream.load(Relaxed) } else { stream }))
            .filter(|&(_, stream)| stream != 0);
        for (mark, stream) in marks.clone() {
            mark.catch_up(stream);
            if closes {
                mark.stream.store(0, Relaxed);
                mark.inliner.store(0, Relaxed);
                mark.pushed_back.store(0, Relaxed);
            }
        }
        let result = call();
        marks.filter(|_| !closes).for_each(|(mark, stream)| mark.set(stream));
        result
    }
}

/// Reports what is left in all streams, as the process ends.
pub fn finish() {
    if IS_GLIBC.load(Relaxed) {
        // SAFETY: no stream is named.
        unsafe { moving(0, false, || ()) }
    }
}

/// What a forked child has in its buffers is its parent's to report.
pub fn forked() {
    for mark in MARKS.iter().filter(|_| IS_GLIBC.load(Relaxed)) {
        if let stream @ 1.. = mark.stream.load(Relaxed) {
            // SAFETY: a mark is cleared when its stream is closed.
            unsafe { mark.set(stream) };
        }
    }
}

/// How to tell the bytes of a call.
pub enum Bytes {
    Exactly(isize),
    /// So many, or more if the stream's pointers say so.
    AtLeast(isize),
}

/// Makes a call that reads an unknown amount, and returns that too if the stream can tell its position.
pub unsafe fn measured<T>(stream: Stream, call: impl FnOnce() -> T) -> (T, Bytes) {
    // SAFETY: the caller has an open stream.
    let position = || sys::keeping_errno(|| unsafe { descriptor(stream).map_or(-1, |_| ftello(stream)) });
    let (before, result) = (position(), call());
    (result, if before < 0 { Bytes::AtLeast(0) } else { Bytes::Exactly((position() - before).max(0)) })
}

/// Makes a call on a stream, and reports its bytes.
#[inline(always)]
pub unsafe fn transfer<T>(stream: Stream, kind: u8, call: impl FnOnce() -> (T, Bytes)) -> T {
    // SAFETY: the caller has an open stream.
    unsafe {
        let Some(mark) = descriptor(stream).map(|descriptor| MARKS.get(descriptor)) else { return call().0 };
        mark.inspect(|mark| mark.catch_up(stream));
        let (before, (result, bytes)) = (Pointers::of(stream), call());
        mark.inspect(|mark| mark.set(stream));
        let bytes = match bytes {
            Bytes::Exactly(bytes) => bytes,
            Bytes::AtLeast(least) => least.max(Pointers::of(stream).taken_since(before) as isize),
        };
        mark.map_or_else(|| moved(kind, bytes), |mark| mark.account(kind, bytes));
        result
    }
}
