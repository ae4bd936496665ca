//! The agent: a library that `rec` preloads, to sample a program from the inside.
//!
//! It writes raw registers and stacks to rings that it shares with the recorder, and leaves the rest to
//! that. It holds no descriptor, starts no thread but for `gpu`, and never allocates, and a sample takes no lock. If it
//! finds no recorder, each function that it stands in for does only what the real one does.

#![no_std]

#[macro_use]
mod arch;
#[macro_use]
mod next;
#[macro_use]
mod sys;

mod bytes;
mod calls;
mod evasion;
mod exec;
mod gpu;
mod link;
mod mappings;
mod process;
mod sandbox;
#[allow(dead_code, reason = "the recorder uses the other half")]
mod shared;
mod signal_stack;
mod signals;
mod stack;
mod thread;
mod timer;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}
