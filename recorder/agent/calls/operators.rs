//! Stands in for C++'s `new` and `delete`.
//!
//! The standard libraries' call `malloc` and `free`, and need only be passed on to. An allocator's own do
//! not, but its `malloc` and `free` do the same work, so those are used instead. If the program begins with
//! neither, the agent withdraws its operators, so that a library which is loaded later finds its own.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::heap::{self, allocate};
use crate::next::{self, Next};
use crate::sys;

/// Whether the real operators are known to call `malloc` and `free`.
static PASS_ON: AtomicBool = AtomicBool::new(false);

pub fn look_up() {
    let (new, malloc) = (Next::new("_Znwm\0").get(), heap::real::malloc::NEXT.get());
    PASS_ON.store(!new.is_null() && next::library_of(new) != next::library_of(malloc), Relaxed);
    if new.is_null() {
        withdraw();
    }
}

/// Makes the operators' symbols local, which the loader passes over. Only glibc can say where they are.
fn withdraw() -> Option<()> {
    type Describe = extern "C" fn(*const c_void, &mut [*const c_char; 4], &mut *mut u8, c_int) -> c_int;
    const SYMBOL_ENTRY: c_int = 1;
    const INFO: usize = 4;
    // SAFETY: it is null or has this signature.
    let describe = unsafe { core::mem::transmute::<*mut c_void, Option<Describe>>(next::first(c"dladdr1")) }?;
    for &operator in operators().iter() {
        let mut symbol = core::ptr::null_mut();
        describe(operator, &mut [core::ptr::null(); 4], &mut symbol, SYMBOL_ENTRY);
        // SAFETY: the entry is in the agent's own table, on a private page that may also hold code.
        unsafe {
            let info = symbol.as_mut().map(|_| symbol.add(INFO))?;
            let page = info.addr() & !(sys::page_size() - 1);
            kernel!(MPROTECT, page, 1, READ_WRITE_EXECUTE).ok()?;
            *info &= 0xf;
            let _ = kernel!(MPROTECT, page, 1, READ_EXECUTE);
        }
    }
    Some(())
}

const READ_WRITE_EXECUTE: usize = 7;
const READ_EXECUTE: usize = 5;

type New = unsafe extern "C" fn(usize, usize, usize) -> usize;
type Delete = unsafe extern "C" fn(usize, usize, usize);

/// Each takes up to two more words: an alignment first if it has one, a size, or the tag for not throwing.
macro_rules! operators {
    (new: $($new:ident aligned = $aligned:literal),*; delete: $($delete:ident),*;) => {
        fn operators() -> [*const c_void; 20] {
            [$($new as *const c_void,)* $($delete as *const c_void,)*]
        }

        super::stand_ins! { "callgrove_heap":
            $(fn $new(size: usize, second: usize, third: usize) -> usize {
                static REAL: Next = Next::new(concat!(stringify!($new), "\0"));
                let block = match PASS_ON.load(Relaxed) {
                    true => 0,
                    false if $aligned => allocate(size, || heap::real::memalign(second, size.max(1))),
                    false => allocate(size, || heap::real::malloc(size.max(1))),
                };
                if block != 0 {
                    return block;
                }
                // With no memory, it is the real one that calls the program's handler and throws.
                let real = Some(REAL.get()).filter(|real| !real.is_null()).unwrap_or_else(|| sys::abort());
                core::mem::transmute::<*mut c_void, New>(real)(size, second, third)
            })*
            $(fn $delete(block: usize, second: usize, third: usize) {
                static REAL: Next = Next::new(concat!(stringify!($delete), "\0"));
                match PASS_ON.load(Relaxed).then(|| REAL.get()).filter(|real| !real.is_null()) {
                    Some(real) => core::mem::transmute::<*mut c_void, Delete>(real)(block, second, third),
                    None => heap::release(block),
                }
            })*
        }
    };
}

operators! {
    new: _Znwm aligned = false, _Znam aligned = false, _ZnwmRKSt9nothrow_t aligned = false, _ZnamRKSt9nothrow_t aligned = false,
        _ZnwmSt11align_val_t aligned = true, _ZnamSt11align_val_t aligned = true,
        _ZnwmSt11align_val_tRKSt9nothrow_t aligned = true, _ZnamSt11align_val_tRKSt9nothrow_t aligned = true;
    delete: _ZdlPv, _ZdaPv, _ZdlPvm, _ZdaPvm, _ZdlPvRKSt9nothrow_t, _ZdaPvRKSt9nothrow_t,
        _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t, _ZdlPvmSt11align_val_t, _ZdaPvmSt11align_val_t,
        _ZdlPvSt11align_val_tRKSt9nothrow_t, _ZdaPvSt11align_val_tRKSt9nothrow_t;
}
