//! x86-64.

use core::arch::asm;

pub mod call {
    pub const READ: usize = 0;
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const NANOSLEEP: usize = 35;
    pub const SIGPROCMASK: usize = 14;
    pub const MADVISE: usize = 28;
    pub const GETPID: usize = 39;
    pub const KILL: usize = 62;
    pub const GETPPID: usize = 110;
    pub const SIGQUEUEINFO: usize = 129;
    pub const SIGALTSTACK: usize = 131;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const TIMER_CREATE: usize = 222;
    pub const TIMER_SETTIME: usize = 223;
    pub const TIMER_DELETE: usize = 226;
    pub const CLOCK_GETTIME: usize = 228;
    pub const TGKILL: usize = 234;
    pub const OPENAT: usize = 257;
    pub const FSTATAT: usize = 262;
    pub const READLINKAT: usize = 267;
    pub const FACCESSAT: usize = 269;
    pub const PRLIMIT: usize = 302;
    pub const GETCPU: usize = 309;
    pub const PROCESS_VM_READV: usize = 310;
    pub const SCHED_SETATTR: usize = 314;
    pub const SCHED_GETATTR: usize = 315;
    pub const SECCOMP: usize = 317;
}

pub const ELF_MACHINE: u16 = 62;
pub const REGISTERS: usize = 17;
/// Positions in the order of `perf_regs.h`, and numbers in unwind tables.
pub const SP: usize = 7;
pub const FP: usize = 6;
pub const PC: usize = 8;
pub const DWARF_SP: usize = 7;
pub const DWARF_FP: usize = 6;
/// The bits of a return address that are no signature.
pub const ADDRESS_MASK: usize = usize::MAX;

/// # Safety
/// The arguments must be what the call expects.
#[inline]
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
    let ([a, b, c, d, e, f], result);
    [a, b, c, d, e, f] = arguments;
    // SAFETY: the caller vouches for the call.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

#[inline]
pub fn thread_local() -> *mut u8 {
    let address;
    // SAFETY: it only adds the variable's offset to the thread pointer.
    unsafe {
        asm!("mov {0}, qword ptr fs:[0]", "add {0}, qword ptr [rip + callgrove_thread@GOTTPOFF]",
            out(reg) address, options(nostack, pure, nomem));
    }
    address
}

/// The kernel's `ucontext`, as far as the agent uses it.
#[repr(C)]
pub struct Context {
    _head: [u64; 5],
    general: [u64; 32],
    pub mask: u64,
}

impl Context {
    /// In the order of `perf_regs.h`.
    pub fn registers(&self) -> [u64; REGISTERS] {
        [13, 11, 14, 12, 9, 8, 10, 15, 16, 0, 1, 2, 3, 4, 5, 6, 7].map(|index| self.general[index])
    }

    /// Whether the registers look as `rt_sigprocmask` leaves them when it unblocks signals.
    pub fn follows_unblocking(&self) -> bool {
        let [r10, rdi, rax, rcx, rip] = [2, 8, 13, 14, 16].map(|index| self.general[index]);
        rcx == rip && rax == 0 && r10 == 8 && matches!(rdi as u32, 1 | 2)
    }
}

/// The body of a naked C-variadic function. It calls `$target` with its first argument and an array of the rest.
macro_rules! with_arguments_in_array {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov r11, [rsp]", "mov [rsp], r9", "sub rsp, 40", ".cfi_def_cfa_offset 48",
            "mov [rsp + 32], r8", "mov [rsp + 24], rcx", "mov [rsp + 16], rdx", "mov [rsp + 8], rsi",
            "mov [rsp], r11", ".cfi_offset rip, -48",
            "lea rsi, [rsp + 8]", "call {}",
            "mov r11, [rsp]", "mov [rsp + 40], r11", "add rsp, 40", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}

/// The registers that an unwinder can need, as they are at this place.
#[inline(always)]
pub fn own_registers() -> [u64; REGISTERS] {
    let mut registers = [0; REGISTERS];
    // SAFETY: it writes only within the array.
    unsafe {
        asm!("mov [rax + 8], rbx", "mov [rax + 48], rbp", "mov [rax + 56], rsp", "mov [rax + 104], r12", "mov [rax + 112], r13",
            "mov [rax + 120], r14", "mov [rax + 128], r15", "lea rcx, [rip]", "mov [rax + 64], rcx",
            in("rax") &raw mut registers, out("rcx") _, options(nostack));
    }
    registers
}

/// An instruction that jumps to its operand.
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

/// `va_list`.
#[repr(C)]
pub struct Arguments {
    general: u32,
    _floating: u32,
    _on_stack: usize,
    saved: *const usize,
}

impl Arguments {
    /// # Safety
    /// The next argument must be a word in a register.
    pub unsafe fn take(&mut self) -> usize {
        self.general += 8;
        // SAFETY: the caller says that it is among the saved registers.
        unsafe { *self.saved.byte_add(self.general as usize - 8) }
    }
}

/// The body of a naked C-variadic function. It calls `$target` with all of its arguments as [`Arguments`].
macro_rules! with_arguments_in_list {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 200", ".cfi_def_cfa_offset 208",
            "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx", "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movups [rsp + 48 + 16 * \\n], xmm\\n", ".endr",
            "lea rdi, [rsp + 176]", "mov dword ptr [rdi], 0", "mov dword ptr [rdi + 4], 48",
            "lea rax, [rsp + 208]", "mov [rdi + 8], rax", "mov [rdi + 16], rsp",
            "call {}",
            "add rsp, 200", ".cfi_def_cfa_offset 8", "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}
