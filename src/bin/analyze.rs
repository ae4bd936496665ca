//! `analyze`: turns a trace into call trees and flame graphs.

/// Each change of view frees and takes tens of megabytes, which the system's allocator has the kernel clear anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    callgrove_analyzer::main()
}
