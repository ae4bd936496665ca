//! `rec`: records a program's samples to a trace.

// Rust's usual start-up ignores SIGPIPE and reopens closed standard descriptors, and the recorded
// program would inherit both changes.
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    callgrove_recorder::main().into()
}
