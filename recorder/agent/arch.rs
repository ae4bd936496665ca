//! What differs between processors: system calls, thread-local storage and the signal context.

pub use host::*;

/// How many bytes each thread has at [`thread_local`]. They start as zeroes.
pub const THREAD_BYTES: usize = 192;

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

#[cfg(target_arch = "x86_64")]
#[macro_use]
mod host {
    use core::arch::asm;

    pub mod call {
        pub const READ: usize = 0;
        pub const CLOSE: usize = 3;
        pub const MMAP: usize = 9;
        pub const MPROTECT: usize = 10;
        pub const MUNMAP: usize = 11;
        pub const SIGPROCMASK: usize = 14;
        pub const MADVISE: usize = 28;
        pub const GETPID: usize = 39;
        pub const KILL: usize = 62;
        pub const GETPPID: usize = 110;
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
    }

    pub const ELF_MACHINE: u16 = 62;
    pub const REGISTERS: usize = 17;
    pub const SP: usize = 7;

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
}

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod host {
    use core::arch::asm;

    pub mod call {
        pub const FACCESSAT: usize = 48;
        pub const OPENAT: usize = 56;
        pub const CLOSE: usize = 57;
        pub const READ: usize = 63;
        pub const READLINKAT: usize = 78;
        pub const FSTATAT: usize = 79;
        pub const TIMER_CREATE: usize = 107;
        pub const TIMER_SETTIME: usize = 110;
        pub const TIMER_DELETE: usize = 111;
        pub const CLOCK_GETTIME: usize = 113;
        pub const KILL: usize = 129;
        pub const TGKILL: usize = 131;
        pub const SIGALTSTACK: usize = 132;
        pub const SIGPROCMASK: usize = 135;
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
    }

    pub const ELF_MACHINE: u16 = 183;
    pub const REGISTERS: usize = 33;
    pub const SP: usize = 31;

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
}
