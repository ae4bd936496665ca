//! The agent's start in a new program, and the fork and the end of its process.

use core::ffi::{c_char, c_int, c_ulong, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::shared::{VARIABLE, kind};
use crate::thread::{self, Thread};
use crate::{calls, evasion, exec, gpu, link, mappings, next, sandbox, signal_stack, signals, sys};

unsafe extern "C" {
    fn __cxa_atexit(function: extern "C" fn(*mut c_void), argument: usize, library: usize) -> c_int;
}

next! {
    fn _exit(status: c_int) -> ();
    fn _Fork() -> c_int;
}

static STARTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = __gmon_start__;

/// With glibc, each library calls this before its constructors, if it is defined. The agent thus starts
/// before they run and hears of every `dlopen`, for which it cannot stand in: that looks at its caller.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    start();
    sys::keeping_errno(mappings::report_libraries);
}

/// AddressSanitizer otherwise refuses to run behind a preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Connects to the recorder and starts to follow the calling thread, the first time only.
pub fn start() {
    // SAFETY: the C library sets it before the program's second thread can exist.
    if STARTED.load(Relaxed) || unsafe { sys::environ }.is_null() || STARTED.swap(true, Relaxed) {
        return;
    }
    sys::keeping_errno(|| {
        real::look_up();
        evasion::real::look_up();
        exec::real::look_up();
        mappings::real::look_up();
        signal_stack::real::look_up();
        signals::real::look_up();
        calls::look_up();
        sandbox::real::look_up();
        sys::use_clock(next::innermost(c"__clock_gettime", &evasion::real::clock_gettime::NEXT));
        if follow().is_none() {
            link::disconnect();
        }
    });
}

fn follow() -> Option<()> {
    // SAFETY: the program has not begun, so nothing changes its environment.
    let setting =
        unsafe { sys::strings(sys::environ) }.find(|entry| sys::value_of(entry, VARIABLE).is_some())?;
    exec::remember(setting)?;
    link::connect(sys::value_of(setting, VARIABLE)?)?;
    thread::prepare()?;
    on_fork()?;
    // SAFETY: the function takes no notice of its argument. It is registered early, so it runs late.
    unsafe { __cxa_atexit(end, 0, 0) };
    let thread = Thread::current();
    note_main_stack(thread);
    let settings = link::settings();
    if settings.timer_period > 0 {
        thread.signal_stack.install(signal_stack::allocate()?);
        signals::take_over();
    }
    thread.begin(None);
    if settings.gpu > 0 {
        // SAFETY: as above.
        unsafe { gpu::offer() };
    }
    calls::keys::renew(thread.calls.random());
    mappings::report_libraries();
    if settings.heap_period > 0 && !calls::heap::start(settings.heap_period as usize) {
        thread.tell(kind::OWN_ALLOCATOR, &[], b"");
    }
    Some(())
}

fn note_main_stack(thread: &Thread) {
    const AT_RANDOM: c_ulong = 25;
    const RLIMIT_STACK: usize = 3;
    const LARGEST: usize = 1 << 30;
    let mut limit = [0usize; 2];
    // SAFETY: the kernel writes one `rlimit`.
    let _ = unsafe { kernel!(PRLIMIT, 0, RLIMIT_STACK, 0, &raw mut limit) };
    // The program may raise its limit. These bytes lie above the frames, and below the environment's text.
    thread.stack.set(sys::getauxval(AT_RANDOM) as usize & !7, limit[0].clamp(128 << 20, LARGEST));
}

/// glibc's `pthread_atfork` is a stub in each program, and musl has nothing else.
fn on_fork() -> Option<()> {
    type Register = extern "C" fn(usize, usize, extern "C" fn(), usize) -> c_int;
    let mut found = [c"__register_atfork", c"pthread_atfork"].into_iter().map(next::first);
    // SAFETY: both have this signature, but for the last argument.
    let register =
        unsafe { core::mem::transmute::<*mut c_void, Register>(found.find(|found| !found.is_null())?) };
    (register(0, 0, forked, 0) == 0).then_some(())
}

pub extern "C" fn forked() {
    let thread = Thread::current();
    signals::inherit();
    thread.calls.forked();
    // With no parent in sight, the child is in a new pid namespace.
    if sys::parent_pid() == 0 {
        thread.tell(kind::LAUNCH, &[0, false.into()], b"");
        link::disconnect();
    }
    let parent = u64::from(sys::parent_pid());
    thread.begin(Some(if thread.pid.get() == 0 { parent << 32 | parent } else { thread.task() }));
}

/// It runs no handlers.
#[unsafe(no_mangle)]
unsafe extern "C" fn _Fork() -> c_int {
    // SAFETY: it takes no arguments.
    let child = unsafe { real::_Fork() };
    if child == 0 && link::shared().is_some() {
        forked();
    }
    child
}

extern "C" fn end(_: *mut c_void) {
    gpu::finish();
    if let Some(thread) = Thread::followed() {
        calls::streams::finish();
        thread.finish(kind::PROCESS_END);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _exit(status: c_int) {
    end(core::ptr::null_mut());
    // SAFETY: it takes only the status.
    unsafe { real::_exit(status) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _Exit(status: c_int) {
    // SAFETY: the two are the same.
    unsafe { _exit(status) }
}
