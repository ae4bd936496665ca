//! What differs between processors: system calls, thread-local storage, registers and variadic calls.

#[macro_use]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod host;

pub use host::*;

/// How many bytes each thread has at [`thread_local`]. They start as zeroes.
pub const THREAD_BYTES: usize = 256;

// Stable Rust has thread-local storage only with `std`, and that may allocate at a thread's first use.
core::arch::global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".balign 16",
    ".globl callgrove_thread",
    ".hidden callgrove_thread",
    "callgrove_thread: .zero {size}",
    ".popsection",
    size = const THREAD_BYTES,
);
