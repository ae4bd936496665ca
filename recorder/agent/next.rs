//! Finds the functions that the agent stands in for.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{null_mut, without_provenance_mut};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
}

/// Declares functions that call the next definition of their name, and `look_up`, which finds them all.
/// A signal handler or a child of `vfork` may call them only after that.
macro_rules! next {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(unused_imports, reason = "which types the signatures use varies")]
        pub mod real {
            use super::*;

            $(pub mod $name {
                pub static NEXT: crate::next::Next = crate::next::Next::new(concat!(stringify!($name), "\0"));
            }

            #[inline]
            #[allow(clippy::too_many_arguments, reason = "the signature is the C library's")]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: a program that calls the name has a definition of it, with this signature.
                unsafe { core::mem::transmute::<*mut core::ffi::c_void, Function>($name::NEXT.get())($($argument),*) }
            })*

            pub fn look_up() {
                $($name::NEXT.get();)*
            }
        }
    };
}

/// The definition of a name that comes after the agent's.
pub struct Next {
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends with a zero.
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    pub fn is_known(&self) -> bool {
        !self.address.load(Relaxed).is_null()
    }

    #[inline]
    pub fn get(&self) -> *mut c_void {
        const RTLD_NEXT: *mut c_void = without_provenance_mut(usize::MAX);
        if !self.is_known() {
            self.address.store(find(RTLD_NEXT, self.name.as_ptr().cast()), Relaxed);
        }
        self.address.load(Relaxed)
    }
}

/// The first definition of a name, if there is one.
pub fn first(name: &CStr) -> *mut c_void {
    find(null_mut(), name.as_ptr())
}

#[cold]
fn find(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: both callers pass one of the special handles, and a name that ends with a zero.
    let address = unsafe { dlsym(handle, name) };
    if address.is_null() {
        // The program must not find our failure.
        dlerror();
    }
    address
}
