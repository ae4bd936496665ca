//! Shares one signal with the program, which may handle it, block it or wait for it as if it were its own.
//!
//! The signal is `SIGURG`. Few programs use it and by default it is ignored, so one that gets past
//! these functions, with a system call of its own, loses samples and nothing else.

use core::ffi::{c_int, c_void};
use core::ptr::null;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};

use crate::arch::Context;
use crate::shared::SIGNAL;
use crate::thread::Thread;
use crate::{next, sys, timer};

const BIT: u64 = 1 << (SIGNAL - 1);
const BLOCK: c_int = 0;
const UNBLOCK: c_int = 1;
const SET_MASK: c_int = 2;
const SA_SIGINFO: c_int = 4;
const SA_ONSTACK: c_int = 0x0800_0000;
const SA_RESTART: c_int = 0x1000_0000;
const SA_NODEFER: c_int = 0x4000_0000;
const SA_RESETHAND: c_int = c_int::MIN;
/// A larger "handler" than this is a function.
const IGNORE: usize = 1;

type Mask = [u64; 16];

/// The C library's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    handler: usize,
    mask: Mask,
    flags: c_int,
    restorer: usize,
}

/// The start of `siginfo_t`.
#[repr(C)]
struct Info {
    _numbers: [c_int; 2],
    code: c_int,
    _sender: u64,
    value: usize,
}

next! {
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn __sysv_signal(signal: c_int, handler: usize) -> usize;
    fn sigprocmask(how: c_int, new: *const Mask, old: *mut Mask) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const Mask, old: *mut Mask) -> c_int;
}

/// The process in which our handler is in place. Its child of `vfork` shares this memory, but not its handlers.
static OWNER: AtomicI32 = AtomicI32::new(0);
/// What the program has asked to be done with the signal.
static HANDLER: AtomicUsize = AtomicUsize::new(0);
static FLAGS: AtomicI32 = AtomicI32::new(0);
static MASK: AtomicU64 = AtomicU64::new(0);
/// The other signals whose handlers were meant to block ours.
static BLOCKED_BY: AtomicU64 = AtomicU64::new(0);
/// The C library's `sigaction`. A sanitizer's would hold the signal back.
static INSTALL: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());
/// Go changes its masks by system calls of its own, so what it is believed to block means nothing.
static HAS_GO: AtomicBool = AtomicBool::new(false);

/// Puts the agent's handler in place.
pub fn take_over() {
    INSTALL.store(next::innermost(c"__sigaction", &real::sigaction::NEXT), Relaxed);
    HAS_GO.store(!next::first(c"_cgo_topofstack").is_null(), Relaxed);
    swap_action(Some(&install(SA_RESTART)));
    OWNER.store(sys::pid() as c_int, Relaxed);
}

/// Notes that a forked child has the handler too.
pub fn inherit() {
    let _ = OWNER.fetch_update(Relaxed, Relaxed, |owner| (owner != 0).then(|| sys::pid() as c_int));
}

fn is_ours() -> bool {
    OWNER.load(Relaxed) == sys::pid() as c_int
}

fn install(restart: c_int) -> Action {
    let flags = SA_SIGINFO | SA_ONSTACK | restart;
    let (ours, mut old) = (
        Action { handler: handle as *const () as usize, mask: [!0; 16], flags, restorer: 0 },
        Action::default(),
    );
    type Install = extern "C" fn(c_int, &Action, &mut Action) -> c_int;
    // SAFETY: it is that function, and the handler has the signature that its flags say.
    unsafe { core::mem::transmute::<*mut c_void, Install>(INSTALL.load(Relaxed))(SIGNAL, &ours, &mut old) };
    old
}

/// Gives the program's action, and sets it.
fn swap_action(new: Option<&Action>) -> Action {
    let mut old = Action { handler: HANDLER.load(Relaxed), flags: FLAGS.load(Relaxed), ..Action::default() };
    old.mask[0] = MASK.load(Relaxed);
    if let Some(new) = new {
        FLAGS.store(new.flags, Relaxed);
        MASK.store(new.mask[0], Relaxed);
        HANDLER.store(new.handler, Relaxed);
        install(if new.handler > IGNORE { new.flags & SA_RESTART } else { SA_RESTART });
    }
    old
}

/// Lets the signal reach a thread that began with it blocked.
pub fn unblock(thread: &Thread) {
    if sys::change_mask(BLOCK, 0) & BIT != 0 {
        thread.blocks_signal.set(true);
        sys::change_mask(UNBLOCK, BIT);
    }
}

extern "C" fn handle(signal: c_int, info: &Info, context: &mut Context) {
    const SI_TIMER: c_int = -2;
    const SI_TKILL: c_int = -6;
    let thread = Thread::current();
    if info.code == SI_TIMER && info.value == timer::MARK {
        timer::fire(thread, context);
        // Go preempts with this signal. It does not mind one too many, but one that merged with ours is never sent again.
        if !HAS_GO.load(Relaxed) {
            return;
        }
    } else if thread.blocks_signal.get() && context.mask & BIT == 0 && !HAS_GO.load(Relaxed) {
        // It must stay pending, so the thread really blocks it, and has no samples, until it next changes its mask.
        context.mask |= BIT;
        thread.timer.suspend();
        // SAFETY: the kernel reads at most the `siginfo_t` that it gave.
        let _ = unsafe {
            match info.code {
                SI_TKILL => kernel!(TGKILL, sys::pid(), sys::tid(), signal),
                _ => kernel!(SIGQUEUEINFO, sys::pid(), signal, core::ptr::from_ref(info))
                    .or_else(|_| sys::kill(sys::pid(), signal)),
            }
        };
        return;
    }
    let action = swap_action(None);
    if action.handler > IGNORE {
        if action.flags & SA_RESETHAND != 0 {
            HANDLER.store(0, Relaxed);
        }
        sys::change_mask(
            SET_MASK,
            context.mask | action.mask[0] | if action.flags & SA_NODEFER == 0 { BIT } else { 0 },
        );
        type Handler = extern "C" fn(c_int, &Info, &mut Context);
        // SAFETY: the program gave it as a handler, and one that takes only the number ignores the rest.
        unsafe { core::mem::transmute::<usize, Handler>(action.handler)(signal, info, context) }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the pointers are the program's, and each is null or valid.
    unsafe {
        if !(1..=64).contains(&signal) || !is_ours() {
            return real::sigaction(signal, new, old);
        }
        let (mut wanted, bit) = (new.as_ref().copied(), 1 << (signal - 1));
        if signal == SIGNAL {
            let previous = swap_action(wanted.as_ref());
            old.as_mut().into_iter().for_each(|old| *old = previous);
            return 0;
        }
        // Time in the program's handlers is sampled too.
        let blocks = wanted.as_mut().map(|wanted| take_bit(&mut wanted.mask));
        let result = real::sigaction(signal, wanted.as_ref().map_or(null(), core::ptr::from_ref), old);
        if result == 0 {
            let blocked_by = match blocks {
                Some(true) => BLOCKED_BY.fetch_or(bit, Relaxed),
                Some(false) => BLOCKED_BY.fetch_and(!bit, Relaxed),
                None => BLOCKED_BY.load(Relaxed),
            };
            old.as_mut().filter(|_| blocked_by & bit != 0).into_iter().for_each(|old| old.mask[0] |= BIT);
        }
        result
    }
}

/// Removes the signal from a mask, and says whether it did. A program that handles the signal and blocks it
/// in particular has its way, since a jump or a handler's return may change the real mask unseen.
fn take_bit(mask: &mut Mask) -> bool {
    const MANY: u32 = 20;
    let is_particular =
        HANDLER.load(Relaxed) > IGNORE && mask[0].count_ones() < MANY && !HAS_GO.load(Relaxed);
    let taken = mask[0] & BIT != 0 && !is_particular;
    mask[0] &= if taken { !BIT } else { !0 };
    taken
}

fn set_handler(signal: c_int, handler: usize, flags: c_int, real: impl FnOnce() -> usize) -> usize {
    if signal != SIGNAL || !is_ours() {
        return real();
    }
    swap_action(Some(&Action { handler, flags, ..Action::default() })).handler
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program's arguments go to the real function.
    set_handler(signal, handler, SA_RESTART, || unsafe { real::signal(signal, handler) })
}

/// This is `signal` for a program that is compiled as strict ISO C.
#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn __sysv_signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: as above.
    set_handler(signal, handler, SA_RESETHAND | SA_NODEFER, || unsafe {
        real::__sysv_signal(signal, handler)
    })
}

type ChangeMask = unsafe fn(c_int, *const Mask, *mut Mask) -> c_int;

/// Changes the mask as the program asks, except that the signal is only believed to be blocked.
unsafe fn change_mask(real: ChangeMask, how: c_int, new: *const Mask, old: *mut Mask) -> c_int {
    // SAFETY: the pointers are the program's, and each is null or valid. Only a mask's first word is in use.
    unsafe {
        let Some(thread) =
            Thread::followed().filter(|_| is_ours() && (new.is_null() || (0..=2).contains(&how)))
        else {
            return real(how, new, old);
        };
        let (believed, mut mask, mut previous) =
            (thread.blocks_signal.get(), Mask::default(), Mask::default());
        mask[0] = new.cast::<u64>().as_ref().copied().unwrap_or(0);
        let how = if new.is_null() { BLOCK } else { how };
        if how == SET_MASK || mask[0] & BIT != 0 {
            thread.blocks_signal.set(how != UNBLOCK && take_bit(&mut mask));
        }
        let result = real(how, &raw const mask, &raw mut previous);
        let held = previous[0] & BIT != 0;
        if held && (how == SET_MASK || mask[0] & BIT != 0) && sys::change_mask(BLOCK, 0) & BIT == 0 {
            thread.timer.resume(sys::thread_clock());
        }
        if !old.is_null() {
            old.cast::<u64>().write(previous[0] | if believed && !HAS_GO.load(Relaxed) { BIT } else { 0 });
        }
        result
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn sigprocmask(how: c_int, new: *const Mask, old: *mut Mask) -> c_int {
    // SAFETY: the arguments are the program's.
    unsafe { change_mask(real::sigprocmask, how, new, old) }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn pthread_sigmask(how: c_int, new: *const Mask, old: *mut Mask) -> c_int {
    // SAFETY: as above.
    unsafe { change_mask(real::pthread_sigmask, how, new, old) }
}
