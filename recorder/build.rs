//! Compiles the agent, which `rec` carries inside itself. It has no manifest of its own, as
//! `cargo package` would then leave its folder out.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=agent");
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let compiler = variable("RUSTC").expect("cargo names the compiler");
    // Under `cargo clippy` the wrapper is the linter.
    let mut words = variable("RUSTC_WORKSPACE_WRAPPER").into_iter().chain([compiler]);
    let mut rustc = Command::new(words.next().expect("there is a compiler"));
    rustc.args(words).args(["agent/lib.rs", "--crate-name=callgrove_agent", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "-Wclippy::undocumented_unsafe_blocks"]);
    for option in [
        "opt-level=2",
        "lto=fat",
        "panic=abort",
        "force-unwind-tables=yes",
        "strip=symbols",
        "target-feature=-crt-static",
        "link-arg=-Wl,--build-id,-z,now,-z,defs,-Bsymbolic-functions",
    ] {
        rustc.arg("-C").arg(option);
    }
    if let Some(linker) = variable("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    let library = PathBuf::from(variable("OUT_DIR").expect("cargo names a folder")).join("agent.so");
    rustc.arg("--target").arg(variable("TARGET").expect("cargo names the target")).arg("-o").arg(library);
    assert!(rustc.status().expect("cannot run rustc").success(), "the agent does not compile");
}
