//! Finds the functions that the agent stands in for.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null_mut, without_provenance_mut};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
    fn dladdr(address: *const c_void, found: *mut [*const c_char; 4]) -> c_int;
}

/// Declares functions that call the next definition of their name, and `look_up`, which finds them all.
/// A signal handler or a child of `vfork` may call them only after that.
macro_rules! next {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(unused_imports, reason = "which types the signatures use varies")]
        #[allow(non_snake_case, reason = "the names are the C library's")]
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

    /// Until then an allocator may be starting, and to look up a function that it uses might call it.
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

/// The C library's own definition of a function, where it has one under an `inner` name that sanitizers leave alone.
pub fn innermost(inner: &CStr, outer: &Next) -> *mut c_void {
    Some(first(inner)).filter(|found| !found.is_null()).unwrap_or_else(|| outer.get())
}

/// The path of the library that holds an address, as the loader keeps it. One library always gives the same pointer.
pub fn library_of(address: *const c_void) -> *const c_char {
    let mut found = [core::ptr::null(); 4];
    // SAFETY: it writes one `Dl_info`.
    unsafe { dladdr(address, &raw mut found) };
    found[0]
}

pub fn own_library() -> *const c_char {
    library_of(own_library as *const c_void)
}

/// Whether the agent's is the first definition of a name.
pub fn is_defined_here(name: &CStr) -> bool {
    library_of(first(name)) == own_library()
}

pub fn is_looking_up() -> bool {
    LOOKUPS.load(Relaxed) > 0
}

static LOOKUPS: AtomicUsize = AtomicUsize::new(0);

#[cold]
pub fn find(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    LOOKUPS.fetch_add(1, Relaxed);
    // SAFETY: every caller passes a handle of the loader's, and a name that ends with a zero.
    let address = unsafe { dlsym(handle, name) };
    if address.is_null() {
        // The program must not find our failure, and the second call releases its text.
        dlerror();
        dlerror();
    }
    LOOKUPS.fetch_sub(1, Relaxed);
    address
}
