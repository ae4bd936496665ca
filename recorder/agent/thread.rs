//! Each thread's state, from its start to its end.

use core::cell::Cell;
use core::ffi::{c_int, c_uint, c_void};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use crate::calls::{self, Calls};
use crate::shared::kind;
use crate::signal_stack::{self, SignalStack};
use crate::stack::Stack;
use crate::timer::Timer;
use crate::{arch, exec, link, process, signals, sys};

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Attributes = [u64; 8];

#[link(name = "pthread")]
unsafe extern "C" {
    safe fn pthread_self() -> usize;
    fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(usize)) -> c_int;
    safe fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
    fn pthread_attr_init(attributes: *mut Attributes) -> c_int;
    fn pthread_attr_getstacksize(attributes: *const Attributes, size: *mut usize) -> c_int;
}

next! {
    fn pthread_create(id: *mut usize, attributes: *const Attributes, routine: Routine, argument: *mut c_void) -> c_int;
    fn thrd_create(id: *mut usize, routine: Routine, argument: *mut c_void) -> c_int;
}

/// The key whose destructor tells of a thread's end.
static KEY: AtomicU32 = AtomicU32::new(0);
/// The C library goes through the destructors up to four times, and ours waits for the others.
const DESTRUCTOR_ROUNDS: usize = 3;
/// The C library's frames above a thread's function take less than this.
const OUTER_FRAMES: usize = 2048;

/// Zeroes are the state of a thread that the agent does not follow.
pub struct Thread {
    pub pid: Cell<u32>,
    pub tid: Cell<u32>,
    /// The handling-sample flag: the thread is in the agent, and must not enter it again.
    handling: Cell<bool>,
    /// Whether the program believes that it has blocked the agent's signal.
    pub blocks_signal: Cell<bool>,
    /// How often it has read a CPU clock since that was last looked into; the most, once that is settled.
    pub clock_reads: Cell<u8>,
    pub ring: Cell<usize>,
    name: Cell<[u64; 2]>,
    pub stack: Stack,
    pub signal_stack: SignalStack,
    pub timer: Timer,
    pub scratch: exec::Scratch,
    pub calls: Calls,
}

const _: () = assert!(size_of::<Thread>() <= arch::THREAD_BYTES);

impl Thread {
    #[inline]
    pub fn current<'a>() -> &'a Self {
        // SAFETY: the storage is this thread's, large enough and aligned, and zeroes are a valid `Thread`.
        // Its cells keep the reference from being sent to another.
        unsafe { &*arch::thread_local().cast() }
    }

    /// The calling thread, if the agent follows it. A child of `vfork` has its parent's storage, and is not followed.
    pub fn followed<'a>() -> Option<&'a Self> {
        Some(Self::current()).filter(|thread| thread.pid.get() != 0 && thread.pid.get() == sys::pid())
    }

    /// Does `work` with the handling-sample flag set, unless it is set already.
    #[inline]
    pub fn handle<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        if self.handling.replace(true) {
            return None;
        }
        compiler_fence(SeqCst);
        let result = work();
        compiler_fence(SeqCst);
        self.handling.set(false);
        Some(result)
    }

    /// Sends a message from outside the agent's other work.
    pub fn tell(&self, kind: u8, fields: &[u64], text: &[u8]) {
        self.handle(|| link::send_text(self, kind, fields, text));
    }

    /// Does `work` with the thread's ids in place, even if the agent does not follow it.
    #[inline]
    pub fn as_sender<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        let is_followed = self.pid.get() != 0;
        if !is_followed {
            self.tid.set(sys::tid());
            self.pid.set(sys::pid());
        }
        let result = work(self);
        if !is_followed {
            self.pid.set(0);
        }
        result
    }

    /// Both ids in one word, as messages have them.
    pub fn task(&self) -> u64 {
        u64::from(self.tid.get()) << 32 | u64::from(self.pid.get())
    }

    /// Starts to follow the calling thread, whose stack is known. With no parent it is a program's first.
    pub fn begin(&self, parent: Option<u64>) {
        self.pid.set(sys::pid());
        self.tid.set(sys::tid());
        self.name.set(sys::thread_name());
        pthread_setspecific(KEY.load(Relaxed), DESTRUCTOR_ROUNDS);
        let (clock, [first, second], stack) = (sys::thread_clock(), self.name.get(), self.stack.bounds());
        let fields = [clock, first, second, stack.start as u64, stack.end as u64, parent.unwrap_or(0)];
        self.tell(if parent.is_some() { kind::THREAD } else { kind::PROGRAM }, &fields, b"");
        if link::settings().timer_period > 0 {
            signals::unblock(self);
            self.timer.start(self, clock);
        }
    }

    /// Tells the recorder if the thread's name has changed. It must hold the handling-sample flag.
    pub fn check_name(&self) {
        let name = sys::thread_name();
        if self.name.replace(name) != name {
            link::send_text(self, kind::NAME, &name, b"");
        }
    }

    /// Sends the thread's last message, of the given kind.
    pub fn finish(&self, kind: u8) {
        self.timer.delete();
        self.handle(|| self.check_name());
        self.tell(kind, &[sys::thread_clock()], b"");
    }
}

/// Arranges to hear of each thread's end.
pub fn prepare() -> Option<()> {
    real::look_up();
    // SAFETY: the key is written before any thread is followed.
    (unsafe { pthread_key_create(KEY.as_ptr(), end) } == 0).then_some(())
}

extern "C" fn end(rounds_left: usize) {
    if rounds_left > 1 {
        pthread_setspecific(KEY.load(Relaxed), rounds_left - 1);
    } else if let Some(thread) = Thread::followed() {
        thread.finish(kind::THREAD_END);
        thread.pid.set(0);
        thread.signal_stack.remove();
        thread.scratch.release();
        thread.calls.path.release();
    }
}

/// What a new thread needs. It waits in the memory that will be the thread's signal stack.
struct Birth {
    routine: Routine,
    argument: *mut c_void,
    parent: u64,
    blocks_signal: bool,
    stack_size: usize,
    /// The key of the stack that it was created from, or zero.
    origin: u64,
}

unsafe extern "C" fn run(memory: *mut c_void) -> *mut c_void {
    // SAFETY: `create` put a `Birth` there, and the routine and its argument are the program's own.
    unsafe {
        let (routine, argument) = adopt(memory as usize);
        routine(argument)
    }
}

#[inline(never)]
unsafe fn adopt(memory: usize) -> (Routine, *mut c_void) {
    // SAFETY: as in `run`.
    let (thread, birth) = (Thread::current(), unsafe { signal_stack::last_bytes::<Birth>(memory).read() });
    let here = &raw const birth as usize;
    // The C library's own record of the thread lies above the stack, in the same mapping.
    let top = (here + OUTER_FRAMES).min(pthread_self().max(here)) & !7;
    thread.stack.set(top, birth.stack_size);
    thread.blocks_signal.set(birth.blocks_signal);
    if link::settings().timer_period > 0 {
        thread.signal_stack.install(memory)
    } else {
        signal_stack::free(memory)
    }
    thread.begin(Some(birth.parent));
    if birth.origin != 0 {
        calls::report_plainly(kind::BORN, birth.origin as usize, 0);
    }
    (birth.routine, birth.argument)
}

/// Has `start` make a thread that the agent follows. That returns zero on success.
unsafe fn create(
    attributes: *const Attributes,
    routine: Routine,
    argument: *mut c_void,
    start: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    process::start();
    calls::streams::note_thread();
    let Some(memory) = link::shared().and_then(|_| signal_stack::allocate()) else {
        return start(routine, argument);
    };
    let (thread, mut defaults, mut stack_size) = (Thread::current(), Attributes::default(), 0);
    let parent = u64::from(sys::tid()) << 32 | u64::from(sys::pid());
    let origin = if link::settings().creations > 0 { calls::key_of_caller() } else { 0 };
    // SAFETY: the attributes are the program's or fresh ones, and the memory is ours.
    unsafe {
        pthread_attr_init(&raw mut defaults);
        pthread_attr_getstacksize(
            if attributes.is_null() { &raw const defaults } else { attributes },
            &mut stack_size,
        );
        let birth = Birth {
            routine,
            argument,
            parent,
            blocks_signal: thread.blocks_signal.get(),
            stack_size,
            origin,
        };
        signal_stack::last_bytes::<Birth>(memory).write(birth);
    }
    let result = start(run, memory as *mut c_void);
    if result != 0 {
        signal_stack::free(memory);
    }
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    id: *mut usize,
    attributes: *const Attributes,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the program's arguments go to the real function.
    unsafe {
        create(attributes, routine, argument, |routine, argument| {
            real::pthread_create(id, attributes, routine, argument)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(id: *mut usize, routine: Routine, argument: *mut c_void) -> c_int {
    // SAFETY: as above. The routine returns an `int`, in the same register.
    unsafe {
        create(core::ptr::null(), routine, argument, |routine, argument| {
            real::thrd_create(id, routine, argument)
        })
    }
}
