//! What the unwinder knows about each architecture's instructions and signal frames.

use callgrove_format::arch::Arch;

use super::rule::{Base, Recipe, Step};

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
    let restored: smallvec::SmallVec<_> =
        order.enumerate().map(|(index, register)| (register, slot(index))).collect();
    Some(Step { cfa: Recipe::Sum(sp, 0), return_address: slot(restored.len()), restored, signal: true })
}
