//! Falls silent when the program installs a seccomp filter that would kill it for the agent's system calls.

use core::ffi::{c_int, c_long};

use crate::arch::{self, call};
use crate::shared::kind;
use crate::thread::Thread;
use crate::{link, sys};

const PR_SET_SECCOMP: c_int = 22;

/// What the agent calls while a program runs on.
const USED: [usize; 12] = [
    call::CLOCK_GETTIME,
    call::GETCPU,
    call::GETPID,
    call::GETTID,
    call::KILL,
    call::PRCTL,
    call::PROCESS_VM_READV,
    call::SIGALTSTACK,
    call::SIGPROCMASK,
    call::TIMER_CREATE,
    call::TIMER_DELETE,
    call::NANOSLEEP,
];

next! {
    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int;
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long;
}

/// `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Step {
    code: u16,
    jumps: [u8; 2],
    constant: u32,
}

/// `struct sock_fprog`.
#[repr(C)]
struct Filter {
    length: u16,
    steps: *const Step,
}

/// Whether a filter lets a call run or fail. One that looks at its arguments, or is unusual, is taken not to.
fn spares(steps: &[Step], number: usize) -> bool {
    const AUDIT_64_BIT_LITTLE_ENDIAN: u32 = 0xc000_0000;
    let (mut at, mut value) = (0, 0);
    while let Some(&Step { code, jumps, constant }) = steps.get(at) {
        let branch = |taken: bool| usize::from(jumps[usize::from(!taken)]);
        at += 1;
        match (code, constant) {
            (0x20, 0) => value = number as u32,
            (0x20, 4) => value = AUDIT_64_BIT_LITTLE_ENDIAN | u32::from(arch::ELF_MACHINE),
            (0x05, _) => at += constant as usize,
            (0x15, _) => at += branch(value == constant),
            (0x25, _) => at += branch(value > constant),
            (0x35, _) => at += branch(value >= constant),
            (0x45, _) => at += branch(value & constant != 0),
            // To fail with an error, to log, or to allow.
            (0x06, _) => return matches!(constant >> 16, 0x0005 | 0x7ffc | 0x7fff),
            _ => break,
        }
    }
    false
}

#[cold]
unsafe fn before_confinement(is_strict: bool, filter: usize) {
    // SAFETY: libraries probe for seccomp with no filter. Otherwise it is what the kernel is about to read.
    let steps = unsafe {
        (filter as *const Filter)
            .as_ref()
            .map(|filter| core::slice::from_raw_parts(filter.steps, filter.length.into()))
    };
    if link::shared().is_some()
        && (is_strict || steps.is_some_and(|steps| !USED.iter().all(|&number| spares(steps, number))))
    {
        let thread = Thread::current();
        thread.tell(kind::CONFINED, &[], b"");
        thread.timer.delete();
        link::disconnect();
        sys::fall_silent();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    // SAFETY: the program's arguments go to the real function.
    unsafe {
        if option == PR_SET_SECCOMP {
            before_confinement(a as u32 == 1, if a as u32 == 2 { b } else { 0 });
        }
        real::prctl(option, a, b, c, d)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    // SAFETY: the program's arguments go to the real function, or to the kernel.
    unsafe {
        if number as usize == call::SECCOMP {
            before_confinement(a as u32 == 0 && b as u32 == 0 && c == 0, if a as u32 == 1 { c } else { 0 });
        }
        // A mapping that the C library made may be released this way.
        if number as usize == call::MUNMAP {
            crate::calls::heap::mapped(a, b, false, true);
        }
        if real::syscall::NEXT.is_known() {
            real::syscall(number, a, b, c, d, e, f)
        } else {
            sys::as_c_result(sys::make_call(number as usize, [a, b, c, d, e, f])) as c_long
        }
    }
}
