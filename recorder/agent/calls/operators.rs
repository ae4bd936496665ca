//! Stands in for C++'s `new` and `delete`.
//!
//! The standard libraries' call `malloc` and `free`, and need only be passed on to. An allocator's own do
//! not, but its `malloc` and `free` do the same work, so those are used instead. They are also where the
//! C++ library was loaded later, out of the agent's sight.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::heap::{self, allocate};
use crate::next::{self, Next};
use crate::sys;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

/// Whether the real operators are known to call `malloc` and `free`.
static PASS_ON: AtomicBool = AtomicBool::new(false);

pub fn look_up() {
    let (new, malloc) = (Next::new("_Znwm\0").get(), heap::real::malloc::NEXT.get());
    PASS_ON.store(!new.is_null() && next::library_of(new) != next::library_of(malloc), Relaxed);
}

/// The operator that calls the program's handler and throws, for when there is no memory.
#[cold]
fn last_resort(name: &CStr) -> *mut c_void {
    const LAZY_IF_LOADED: c_int = 5;
    // SAFETY: the names end with a zero, and nothing is loaded.
    let libraries = [c"libstdc++.so.6", c"libc++.so.1"]
        .into_iter()
        .map(|library| unsafe { dlopen(library.as_ptr(), LAZY_IF_LOADED) });
    let mut within =
        libraries.filter(|library| !library.is_null()).map(|library| next::find(library, name.as_ptr()));
    within.find(|found| !found.is_null()).unwrap_or_else(|| sys::abort())
}

type New = unsafe extern "C" fn(usize, usize, usize) -> usize;
type Delete = unsafe extern "C" fn(usize, usize, usize);

/// Each takes up to two more words: an alignment first if it has one, a size, or the tag for not throwing.
macro_rules! operators {
    (new: $($new:ident aligned = $aligned:literal),*; delete: $($delete:ident),*;) => {
        super::stand_ins! { "callgrove_heap":
            $(fn $new(size: usize, second: usize, third: usize) -> usize {
                const NAME: &str = concat!(stringify!($new), "\0");
                static REAL: Next = Next::new(NAME);
                let block = match PASS_ON.load(Relaxed) {
                    true => 0,
                    false if $aligned => allocate(size, || heap::real::memalign(second, size.max(1))),
                    false => allocate(size, || heap::real::malloc(size.max(1))),
                };
                if block != 0 {
                    return block;
                }
                let real = Some(REAL.get()).filter(|real| !real.is_null());
                let real = real.unwrap_or_else(|| last_resort(CStr::from_bytes_with_nul_unchecked(NAME.as_bytes())));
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
