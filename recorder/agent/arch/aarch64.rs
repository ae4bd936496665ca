//! 64-bit Arm.

use core::arch::asm;

pub mod call {
    pub const FACCESSAT: usize = 48;
    pub const OPENAT: usize = 56;
    pub const CLOSE: usize = 57;
    pub const READ: usize = 63;
    pub const READLINKAT: usize = 78;
    pub const FSTATAT: usize = 79;
    pub const NANOSLEEP: usize = 101;
    pub const TIMER_CREATE: usize = 107;
    pub const TIMER_SETTIME: usize = 110;
    pub const TIMER_DELETE: usize = 111;
    pub const CLOCK_GETTIME: usize = 113;
    pub const KILL: usize = 129;
    pub const TGKILL: usize = 131;
    pub const SIGALTSTACK: usize = 132;
    pub const SIGPROCMASK: usize = 135;
    pub const SIGQUEUEINFO: usize = 138;
    pub const PRCTL: usize = 167;
    pub const GETCPU: usize = 168;
    pub const GETPID: usize = 172;
    pub const GETPPID: usize = 173;
    pub const GETTID: usize = 178;
    pub const MUNMAP: usize = 215;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MADVISE: usize = 233;
    pub const PRLIMIT: usize = 261;
    pub const PROCESS_VM_READV: usize = 270;
    pub const SCHED_SETATTR: usize = 274;
    pub const SCHED_GETATTR: usize = 275;
    pub const SECCOMP: usize = 277;
}

pub const ELF_MACHINE: u16 = 183;
pub const REGISTERS: usize = 33;
/// Positions in the order of `perf_regs.h`, and numbers in unwind tables.
pub const SP: usize = 31;
pub const FP: usize = 29;
pub const PC: usize = 32;
pub const DWARF_SP: usize = 31;
pub const DWARF_FP: usize = 29;
/// The bits of a return address that are no signature.
pub const ADDRESS_MASK: usize = (1 << 48) - 1;

/// # Safety
/// The arguments must be what the call expects.
#[inline]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
    let ([a, b, c, d, e, f], result);
    [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller vouches for the call.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

#[inline]
pub fn thread_local() -> *mut u8 {
    let address;
    // SAFETY: it only adds the variable's offset to the thread pointer.
    unsafe {
        asm!("mrs {0}, tpidr_el0", "adrp {1}, :gottprel:callgrove_thread",
            "ldr {1}, [{1}, :gottprel_lo12:callgrove_thread]", "add {0}, {0}, {1}",
            out(reg) address, out(reg) _, options(nostack, pure, nomem));
    }
    address
}

/// The kernel's `ucontext`, as far as the agent uses it.
#[repr(C)]
pub struct Context {
    _head: [u64; 5],
    pub mask: u64,
    _middle: [u64; 17],
    general: [u64; REGISTERS],
}

impl Context {
    /// In the order of `perf_regs.h`.
    pub fn registers(&self) -> [u64; REGISTERS] {
        self.general
    }

    /// Whether the registers look as `rt_sigprocmask` leaves them.
    pub fn follows_unblocking(&self) -> bool {
        self.general[8] == call::SIGPROCMASK as u64 && self.general[0] == 0
    }
}

/// The body of a naked C-variadic function. It calls `$target` with its first argument and an array of the rest.
macro_rules! with_arguments_in_array {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-80]!", ".cfi_def_cfa_offset 80", ".cfi_offset x29, -80", ".cfi_offset x30, -72",
            "str x1, [sp, #24]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
            "add x1, sp, #24", "bl {}",
            "ldp x29, x30, [sp], #80", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}

/// The registers that an unwinder can need, as they are at this place. The link register is among those that
/// this overwrites, so the calling function has saved it.
#[inline(always)]
pub fn own_registers() -> [u64; REGISTERS] {
    let mut registers = [0; REGISTERS];
    // SAFETY: it writes only within the array.
    unsafe {
        asm!("stp x19, x20, [x9, #152]", "stp x21, x22, [x9, #168]", "stp x23, x24, [x9, #184]", "stp x25, x26, [x9, #200]",
            "stp x27, x28, [x9, #216]", "str x29, [x9, #232]", "mov x10, sp", "adr x30, .", "stp x10, x30, [x9, #248]",
            in("x9") &raw mut registers, out("x10") _, out("x30") _, options(nostack));
    }
    registers
}

/// An instruction that jumps to its operand.
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// `va_list`.
#[repr(C)]
pub struct Arguments {
    _on_stack: usize,
    general_end: *const usize,
    _floating_end: usize,
    general: i32,
    _floating: i32,
}

impl Arguments {
    /// # Safety
    /// The next argument must be a word in a register.
    pub unsafe fn take(&mut self) -> usize {
        self.general += 8;
        // SAFETY: the caller says that it is among the saved registers.
        unsafe { *self.general_end.byte_offset(self.general as isize - 8) }
    }
}

/// The body of a naked C-variadic function. It calls `$target` with all of its arguments as [`Arguments`].
macro_rules! with_arguments_in_list {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-240]!", ".cfi_def_cfa_offset 240", ".cfi_offset x29, -240", ".cfi_offset x30, -232",
            "stp x0, x1, [sp, #176]", "stp x2, x3, [sp, #192]", "stp x4, x5, [sp, #208]", "stp x6, x7, [sp, #224]",
            "stp q0, q1, [sp, #48]", "stp q2, q3, [sp, #80]", "stp q4, q5, [sp, #112]", "stp q6, q7, [sp, #144]",
            "add x9, sp, #240", "add x10, sp, #176", "stp x9, x9, [sp, #16]", "str x10, [sp, #32]",
            "mov w9, #-64", "mov w10, #-128", "stp w9, w10, [sp, #40]",
            "add x0, sp, #16", "bl {}",
            "ldp x29, x30, [sp], #240", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}
