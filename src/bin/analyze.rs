//! `analyze`: turns a trace into call trees and flame graphs.

fn main() -> std::process::ExitCode {
    callgrove_analyzer::main()
}
