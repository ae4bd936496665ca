//! Gives each thread a stack for signals, so that a sample needs no room on the thread's own.
//!
//! The program does not see it. A signal stack of the program's takes its place, unless that is too
//! small for a sample on top of the program's handler.

use core::cell::Cell;
use core::ffi::c_int;
use core::ptr::null;

use crate::sys;
use crate::thread::Thread;

/// The program's handlers may come to run here too. Its lowest page is a guard.
const SIZE: usize = 1 << 20;
const ON_STACK: c_int = 1;
const DISABLED: c_int = 2;
/// The kernel refuses a smaller one.
const SMALLEST: usize = if cfg!(target_arch = "x86_64") { 2048 } else { 5120 };

/// `stack_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Description {
    start: usize,
    flags: c_int,
    size: usize,
}

const NONE: Description = Description { start: 0, flags: DISABLED, size: 0 };

next! {
    fn sigaltstack(new: *const Description, old: *mut Description) -> c_int;
}

pub struct SignalStack {
    /// Ours, or zero.
    memory: Cell<usize>,
    /// What the program believes that it has while ours is in place.
    pretended: Cell<Description>,
}

pub fn allocate() -> Option<usize> {
    let memory = sys::map_private(SIZE)?;
    // SAFETY: the page is ours.
    let _ = unsafe { kernel!(MPROTECT, memory, sys::page_size(), 0) };
    Some(memory)
}

pub fn free(memory: usize) {
    // SAFETY: it came from `allocate`, and no thread has it as its stack.
    let _ = unsafe { kernel!(MUNMAP, memory, SIZE) };
}

/// Where a value fits at the end of such memory.
pub fn last_bytes<T>(memory: usize) -> *mut T {
    (memory + SIZE - size_of::<T>()) as *mut T
}

fn exchange(new: Option<&Description>) -> Result<Description, c_int> {
    let mut old = NONE;
    // SAFETY: the kernel reads and writes one `stack_t` each.
    unsafe { kernel!(SIGALTSTACK, new.map_or(null(), core::ptr::from_ref), &raw mut old) }.map(|_| old)
}

/// Whether a stack of the program's is absent, or may be too small for a sample on top of its handler.
fn needs_ours(wanted: &Description) -> bool {
    const AMPLE: usize = 64 << 10;
    wanted.flags & DISABLED != 0 || (SMALLEST..AMPLE).contains(&wanted.size)
}

impl SignalStack {
    fn ours(&self) -> Description {
        Description { start: self.memory.get(), flags: 0, size: SIZE }
    }

    /// Takes memory from [`allocate`] for the calling thread.
    pub fn install(&self, memory: usize) {
        self.memory.set(memory);
        self.pretended.set(exchange(None).unwrap_or(NONE));
        if needs_ours(&self.pretended.get()) {
            let _ = exchange(Some(&self.ours()));
        }
    }

    /// A thread that ends within a handler leaves the memory behind.
    pub fn remove(&self) {
        if self.memory.get() != 0 && exchange(Some(&NONE)).is_ok() {
            free(self.memory.replace(0));
        }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "callgrove_timers")]
unsafe extern "C" fn sigaltstack(new: *const Description, old: *mut Description) -> c_int {
    let stack = &Thread::current().signal_stack;
    // SAFETY: the pointers are the program's, and each is null or valid.
    unsafe {
        if stack.memory.get() == 0 {
            return real::sigaltstack(new, old);
        }
        let (wanted, mut previous) = (new.as_ref().copied(), NONE);
        let installed = wanted.map(|wanted| if needs_ours(&wanted) { stack.ours() } else { wanted });
        let result =
            real::sigaltstack(installed.as_ref().map_or(null(), core::ptr::from_ref), &raw mut previous);
        if result != 0 {
            return result;
        }
        if previous.start == stack.memory.get() {
            let pretended = stack.pretended.get();
            let on_stack = if pretended.flags & DISABLED == 0 { previous.flags & ON_STACK } else { 0 };
            previous = Description { flags: pretended.flags | on_stack, ..pretended };
        }
        if let Some(wanted) = wanted {
            stack.pretended.set(if wanted.flags & DISABLED == 0 { wanted } else { NONE });
        }
        if !old.is_null() {
            old.write(previous);
        }
        0
    }
}
