//! The memory that agents share with the recorder. Both compile this file.
//!
//! Each ring has one consumer and, at any moment, one producer: a thread claims a ring for one message,
//! and tries the next rather than wait. Memory thus follows the number of CPUs, and a new thread or
//! process needs none. A message is a run of words that never wraps.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Holds `PID/fd/NUMBER:TOKEN`: where under `/proc` the memory is, and what its name ends with.
pub const VARIABLE: &str = "CALLGROVE_AGENT";
/// The signal of the agent's timers, and the one that wakes the recorder. By default it is ignored.
pub const SIGNAL: i32 = 23;

const MOST_SMALL_RINGS: usize = 64;
/// These take deep stacks, and whatever the small rings have no room for.
const LARGE_RINGS: usize = 2;
const SMALL_WORDS: usize = 1 << 17;
const LARGE_WORDS: usize = 1 << 22;
/// The most words of stack in one message.
pub const STACK_WORDS: usize = 2 << 20;
/// The words before a message's own: its kind and length, its time, and its pid and tid.
const PREFIX: usize = 3;
const RELEASE_WORDS: u64 = 1 << 13;
/// The kind of the filler between the last message and the ring's end.
const SKIP: u64 = 0;

/// Marks a stack's key that only one call will name.
pub const ONE_USE: u64 = 1 << 63;

/// What a message says. A clock is the thread's CPU time, and a name takes two words.
pub mod kind {
    /// A program began: the clock, the name, the bottom and the top of the stack.
    pub const PROGRAM: u8 = 1;
    /// A thread or a forked process began: as for `PROGRAM`, then its parent.
    pub const THREAD: u8 = 2;
    /// The thread took a name.
    pub const NAME: u8 = 3;
    /// The thread is ending: the clock.
    pub const THREAD_END: u8 = 4;
    /// The whole process is ending: the clock.
    pub const PROCESS_END: u8 = 5;
    /// The thread is starting a program: the clock, or zero unless it takes this one's place; whether
    /// it can reach the recorder; the path.
    pub const LAUNCH: u8 = 6;
    /// Code was mapped: start, length, offset, inode, the build id's length, three words of it, the path.
    pub const MAPPING: u8 = 7;
    /// Memory became executable: start, length.
    pub const EXECUTABLE: u8 = 8;
    /// A timer fired: the clock, the time since the last, the CPU, the registers in perf's order, the stack.
    pub const TICK: u8 = 9;
    /// The program has an allocator of its own in front of the agent's.
    pub const OWN_ALLOCATOR: u8 = 10;
    /// The process is about to forbid the agent's system calls, and sends no more.
    pub const CONFINED: u8 = 11;
    /// A stack that calls will name: its key, the registers, the stack. From here on no message is ever dropped.
    pub const STACK: u8 = 12;
    /// The rest are calls: a stack's key or zero, an address, an amount.
    pub const ALLOCATE: u8 = 13;
    pub const FREE: u8 = 14;
    pub const MAP: u8 = 15;
    pub const UNMAP: u8 = 16;
    /// A mapping was moved from here, to where the thread's next message says.
    pub const MOVE: u8 = 17;
    pub const MOVED: u8 = 18;
    pub const READ: u8 = 19;
    pub const WRITE: u8 = 20;
    /// The thread was created from the stack whose key is the address.
    pub const BORN: u8 = 21;
    /// The block that was about to be released was not.
    pub const KEEP: u8 = 22;
    /// A GPU was given work, whose correlation id is the address.
    pub const ISSUE: u8 = 23;
    /// These two are no calls. The start of one of CUPTI's records, then a kernel's name.
    pub const GPU_RECORD: u8 = 24;
    /// One of [`gpu_news`](super::gpu_news), and its detail.
    pub const GPU_NEWS: u8 = 25;
}

/// Names the library that the CUDA driver is to start.
pub const INJECTION: &str = "CUDA_INJECTION64_PATH";
/// How much of each of CUPTI's records is sent.
pub const GPU_RECORD_WORDS: usize = 14;

/// What has become of the recording of a process's GPU work.
pub mod gpu_news {
    /// It comes from a thread of the agent's own.
    pub const BEGAN: u64 = 0;
    /// Every record has been sent.
    pub const FLUSHED: u64 = 1;
    /// This many records were dropped.
    pub const DROPPED: u64 = 2;
    pub const NO_CUPTI: u64 = 3;
    /// CUPTI has this version.
    pub const UNKNOWN_VERSION: u64 = 4;
    /// It gave this error.
    pub const REFUSED: u64 = 5;
    pub const NO_THREAD: u64 = 6;
}

/// Whether the records of this version of CUPTI's API have been checked: those of CUDA 12.0 to 12.9, and 13.0 to 13.5.
pub fn is_known_cupti(version: u32) -> bool {
    matches!(version, 18..=28 | 130_000..130_600)
}

/// The start of the memory. The rings' words follow it.
#[repr(C)]
pub struct Header {
    pub settings: Settings,
    /// A robust `pthread_mutex_t` that the recorder holds, so that the kernel marks it if that dies.
    pub lifeline: [AtomicU32; 16],
    /// The recorder has finished or died.
    pub closed: AtomicBool,
    /// The recorder has been signalled since it last looked.
    pub woken: AtomicBool,
    /// Samples that found no room, or that the handling-sample flag blocked.
    pub lost_samples: AtomicU64,
    /// Other messages that found no room.
    pub lost_messages: AtomicU64,
    /// The paths of CUPTI for CUDA 13 and 12, where the recorder found them. They are written before any agent starts.
    pub cupti: [[u8; 2048]; 2],
    rings: [Positions; MOST_SMALL_RINGS + LARGE_RINGS],
}

/// What the recorder asks for. It is written before any agent starts.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Settings {
    pub recorder: u32,
    pub small_rings: u32,
    /// The mean bytes between samples of the heap; zero for none.
    pub heap_period: u64,
    /// One if the creation of threads is recorded.
    pub creations: u64,
    /// One if GPU work is.
    pub gpu: u64,
    /// The nanoseconds of a thread's CPU time between its samples; zero for none.
    pub timer_period: u64,
    /// The nanoseconds between the scheduler's ticks.
    pub tick: u64,
}

impl Settings {
    fn small_rings(&self) -> usize {
        (self.small_rings as usize).min(MOST_SMALL_RINGS)
    }

    /// The size of the whole memory in bytes.
    pub fn size(&self) -> usize {
        size_of::<Header>() + 8 * (self.small_rings() * SMALL_WORDS + LARGE_RINGS * LARGE_WORDS)
    }
}

/// Positions count words, and never go back.
#[repr(C, align(128))]
struct Positions {
    /// The thread that is writing, or zero.
    owner: AtomicU32,
    head: AtomicU64,
    /// A position that lies at the first word. It moves whenever the ring is empty, so that few pages are touched.
    base: AtomicU64,
    tail: Tail,
}

#[repr(align(64))]
struct Tail(AtomicU64);

/// One process's view of the memory.
#[derive(Clone, Copy)]
pub struct Shared {
    start: *mut Header,
    small_rings: usize,
}

impl Shared {
    /// # Safety
    /// `start` must be a page-aligned mapping of `settings.size()` bytes that outlives every use of the view.
    pub unsafe fn new(start: *mut u8, settings: &Settings) -> Self {
        Self { start: start.cast(), small_rings: settings.small_rings() }
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping begins with a header, and whatever changes in it is atomic.
        unsafe { &*self.start }
    }

    pub fn small_rings(&self) -> usize {
        self.small_rings
    }

    pub fn rings(&self) -> usize {
        self.small_rings + LARGE_RINGS
    }

    pub fn ring(&self, index: usize) -> Ring<'_> {
        assert!(index < self.rings());
        let large_before = index.saturating_sub(self.small_rings);
        let offset = (index - large_before) * SMALL_WORDS + large_before * LARGE_WORDS;
        Ring {
            positions: &self.header().rings[index],
            // SAFETY: `Settings::size` leaves room for every ring.
            words: unsafe { self.start.add(1).cast::<u64>().add(offset) },
            capacity: if index < self.small_rings { SMALL_WORDS } else { LARGE_WORDS },
        }
    }
}

pub struct Ring<'a> {
    positions: &'a Positions,
    words: *mut u64,
    capacity: usize,
}

/// A message, borrowed from its ring.
pub struct Message<'a> {
    pub kind: u8,
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub words: &'a [u64],
}

/// The consumer's place in a ring. The base stands still as long as any of this is unread.
#[derive(Clone, Copy, Default)]
pub struct Unread {
    head: u64,
    tail: u64,
    released: u64,
    base: u64,
}

/// The room for one message. Dropping it gives the ring up, with or without the message.
pub struct Claim<'a> {
    ring: Ring<'a>,
    /// Where the message begins, as a position and as an index.
    position: u64,
    at: usize,
    room: usize,
}

impl<'a> Ring<'a> {
    fn index(&self, position: u64) -> usize {
        position.wrapping_sub(self.positions.base.load(Relaxed)) as usize & (self.capacity - 1)
    }

    /// Claims room for `words`, unless the ring is full or another thread has it.
    #[inline]
    pub fn claim(self, tid: u32, words: usize) -> Option<Claim<'a>> {
        self.positions.owner.compare_exchange(0, tid, Acquire, Relaxed).ok()?;
        let position = self.positions.head.load(Acquire);
        let used = position.wrapping_sub(self.positions.tail.0.load(Acquire)) as usize;
        if used == 0 {
            self.positions.base.store(position, Relaxed);
        }
        let mut claim = Claim { position, at: self.index(position), room: words, ring: self };
        let to_end = claim.ring.capacity - claim.at;
        let skipped = if PREFIX + words > to_end { to_end } else { 0 };
        if used.saturating_add(skipped + PREFIX + words) > claim.ring.capacity {
            return None;
        }
        if skipped > 0 {
            // SAFETY: the word is within the ring, and free.
            unsafe { claim.ring.words.add(claim.at).write((skipped as u64) << 8 | SKIP) };
            (claim.position, claim.at) = (position + skipped as u64, 0);
        }
        Some(claim)
    }

    /// Begins to read what has been written so far.
    pub fn unread(&self) -> Unread {
        let head = self.positions.head.load(Acquire);
        let tail = self.positions.tail.0.load(Relaxed);
        Unread { head, tail, released: tail, base: self.positions.base.load(Relaxed) }
    }

    /// The oldest message. If its length makes no sense, all that is unread is dropped.
    ///
    /// # Safety
    /// There must be one consumer, and it must be done with the message before it calls [`Self::advance`].
    #[inline]
    pub unsafe fn peek(&self, unread: &mut Unread) -> Option<Message<'a>> {
        while let Some(left) = unread.head.checked_sub(unread.tail).filter(|&left| left > 0) {
            let at = unread.tail.wrapping_sub(unread.base) as usize & (self.capacity - 1);
            // SAFETY: the words are within the ring, and producers leave them alone until the tail passes.
            let words = unsafe {
                core::slice::from_raw_parts(self.words.add(at), (self.capacity - at).min(left as usize))
            };
            let (kind, length) = (words[0] & 0xff, (words[0] >> 8) as usize);
            match words.get(..length) {
                Some([_, ..]) if kind == SKIP => unread.tail += length as u64,
                Some(&[_, time, task, ref words @ ..]) => {
                    let (pid, tid) = (task as u32, (task >> 32) as u32);
                    return Some(Message { kind: kind as u8, time, pid, tid, words });
                }
                _ => unread.tail = unread.head,
            }
        }
        None
    }

    /// Passes the oldest message, which has `words` of its own. Room goes back in large pieces, as the
    /// producer would otherwise miss its cache for each.
    #[inline]
    pub fn advance(&self, unread: &mut Unread, words: usize) {
        unread.tail += (PREFIX + words) as u64;
        if unread.tail - unread.released >= RELEASE_WORDS {
            self.release(unread);
        }
    }

    /// Hands back the room of the messages that have been passed.
    pub fn release(&self, unread: &mut Unread) {
        if core::mem::replace(&mut unread.released, unread.tail) != unread.tail {
            self.positions.tail.0.store(unread.tail, Release);
        }
    }

    /// Takes the ring from a thread that was killed while it wrote.
    pub fn reclaim(&self, is_dead: impl FnOnce(u32) -> bool) {
        let owner = self.positions.owner.load(Relaxed);
        if owner != 0 && is_dead(owner) {
            let _ = self.positions.owner.compare_exchange(owner, 0, Relaxed, Relaxed);
        }
    }
}

impl Claim<'_> {
    /// Where the message's own words go.
    pub fn words(&mut self) -> &mut [u64] {
        // SAFETY: `claim` found these words free and within the ring, and no other thread has it.
        unsafe { core::slice::from_raw_parts_mut(self.ring.words.add(self.at + PREFIX), self.room) }
    }

    /// Publishes the first `words`, and returns how many of the ring's words are unread.
    #[inline]
    pub fn commit(self, kind: u8, time: u64, pid: u32, tid: u32, words: usize) -> usize {
        let length = (PREFIX + words.min(self.room)) as u64;
        let prefix = [length << 8 | u64::from(kind), time, u64::from(tid) << 32 | u64::from(pid)];
        // SAFETY: as in `words`.
        unsafe { self.ring.words.add(self.at).cast::<[u64; PREFIX]>().write(prefix) };
        self.ring.positions.head.store(self.position + length, Release);
        (self.position + length).wrapping_sub(self.ring.positions.tail.0.load(Relaxed)) as usize
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.ring.positions.owner.store(0, Release);
    }
}

/// With this many words unread in a ring, the recorder should be woken.
pub const WAKE_WORDS: usize = SMALL_WORDS / 2;
