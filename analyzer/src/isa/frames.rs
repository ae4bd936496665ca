//! Frames whose layout is fixed by the kernel, the ABI or a runtime, and which no table describes.

use callgrove_format::arch::Arch;
use smallvec::{SmallVec, smallvec};

use crate::unwind::{Base, Recipe, Step, Trust};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

/// The step over a signal frame, if `code` begins with the call to `rt_sigreturn`.
/// Only glibc on x86-64 describes that trampoline in its tables.
pub fn signal_return(arch: Arch, code: &[u8]) -> Option<Step> {
    // The offset of the registers in the kernel's `rt_sigframe`, and their order. The pc follows them.
    let (trampoline, first, order): (&[u8], i32, &mut dyn Iterator<Item = u8>) = match arch {
        Arch::X86_64 => (b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 40, &mut (8..16).chain([5, 4, 6, 3, 1, 0, 2, 7])),
        Arch::Aarch64 => (b"\x68\x11\x80\xd2\x01\0\0\xd4", 312, &mut (0..32)),
    };
    if !code.starts_with(trampoline) {
        return None;
    }
    let sp = Base::Register(arch.sp() as u8);
    let slot = |index: usize| Recipe::Load(sp, first + 8 * index as i32);
    let restored: SmallVec<_> = order.enumerate().map(|(index, register)| (register, slot(index))).collect();
    Some(Step {
        cfa: Recipe::Sum(sp, 0),
        return_address: slot(restored.len()),
        restored,
        signal: true,
        trust: Trust::Table,
    })
}

/// Whether `code` is what glibc's `makecontext` has a coroutine return to. Elsewhere its tables say so.
pub fn is_coroutine_start(arch: Arch, code: &[u8]) -> bool {
    arch == Arch::X86_64
        && code.strip_prefix(ENDBR64).unwrap_or(code).starts_with(b"\x48\x89\xdc\x48\x8b\x3c\x24")
}

/// The step through the record that the frame pointer leads to.
pub fn frame_record(arch: Arch) -> Step {
    let fp = arch.fp() as u8;
    Step {
        cfa: Recipe::Sum(Base::Register(fp), 16),
        return_address: Recipe::Load(Base::Cfa, -8),
        restored: smallvec![(fp, Recipe::Load(Base::Cfa, -16))],
        signal: false,
        trust: Trust::FramePointer,
    }
}

/// The step over one of CPython's trampolines of `length` bytes, if that is the kind with no frame pointer.
pub fn python_trampoline(arch: Arch, length: u64) -> Option<Step> {
    const LENGTH: u64 = 11;
    let cfa = Recipe::Sum(Base::Register(arch.sp() as u8), 16);
    let step = Step { cfa, restored: SmallVec::new(), trust: Trust::Code, ..frame_record(arch) };
    (arch == Arch::X86_64 && [LENGTH, LENGTH + ENDBR64.len() as u64].contains(&length)).then_some(step)
}
