//! Frames whose layout is fixed by the kernel, the ABI or a runtime, and which no table describes.

use callgrove_format::arch::Arch;
use smallvec::{SmallVec, smallvec};

use crate::unwind::{Base, Recipe, Step, Trust};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BTI_C: &[u8] = b"\x5f\x24\x03\xd5";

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

/// The step from an instruction of an aarch64 stub that has no tables and leads to no return:
/// the PLT's first entry, which pushes two words for the lazy binder, or a signal trampoline's `svc`.
pub fn within_stub<'a>(arch: Arch, address: u64, code_at: impl Fn(u64) -> &'a [u8]) -> Option<Step> {
    if arch != Arch::Aarch64 {
        return None;
    }
    let earlier = |instructions: i64| code_at(address.wrapping_add_signed(-4 * instructions));
    // stp x16, x30, [sp, #-16]!; adrp x16, ... A `bti` may come first.
    let pushes = |code: &[u8]| matches!(*code, [0xf0, 0x7b, 0xbf, 0xa9, low, _, _, high, ..] if low & 0x1f == 16 && high & 0x9f == 0x90);
    let first = if earlier(0).starts_with(BTI_C) { -1 } else { 0 };
    let Some(passed) = (first..=4).find(|&passed| pushes(earlier(passed))) else {
        return signal_return(arch, earlier(1));
    };
    Some(Step {
        cfa: Recipe::Sum(Base::Register(arch.sp() as u8), if passed > 0 { 16 } else { 0 }),
        return_address: Recipe::Sum(Base::Register(super::link_register(arch)?), 0),
        restored: SmallVec::new(),
        signal: false,
        trust: Trust::Code,
    })
}

/// Whether `function` is glibc's lazy binder on aarch64, whose table forgets the two words that the PLT pushed.
pub fn has_false_table(arch: Arch, function: &[u8]) -> bool {
    // After a `bti` or a `nop`: stp x8, x9, [sp, #-208]!
    arch == Arch::Aarch64 && function.get(4..8) == Some(b"\xe8\x27\xb3\xa9")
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
