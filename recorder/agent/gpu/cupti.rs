//! Loads the CUPTI that goes with the program's CUDA, and calls it.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::shared::gpu_news;
use crate::{link, next};

const LAZY: c_int = 1;
const IF_LOADED: c_int = 4;

/// By major version, as in [`Header::cupti`](crate::shared::Header::cupti): CUPTI's name and the runtime's.
const NAMES: [(&CStr, &CStr); 2] =
    [(c"libcupti.so.13", c"libcudart.so.13"), (c"libcupti.so.12", c"libcudart.so.12")];
/// Where CUPTI is, from the runtime's folder, in Python's packages and in the toolkit.
const BESIDE: [&str; 4] =
    ["", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/", "../../../extras/CUPTI/lib64/"];

#[link(name = "dl")]
unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
}

static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// One of [`gpu_news`], and its detail.
pub type Failure = (u64, u64);

/// Calls one of CUPTI's functions, all of whose arguments are integers or pointers.
macro_rules! cupti {
    ($name:ident, $($argument:expr),*) => {{
        static FUNCTION: core::sync::atomic::AtomicPtr<core::ffi::c_void> = core::sync::atomic::AtomicPtr::new(core::ptr::null_mut());
        crate::gpu::cupti::call(&FUNCTION, concat!(stringify!($name), "\0"), &[$($argument as usize),*])
    }};
}
pub(crate) use cupti;

/// # Safety
/// The function must take these arguments, of which there are at most four.
pub unsafe fn call(function: &AtomicPtr<c_void>, name: &str, given: &[usize]) -> Result<(), Failure> {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
    if function.load(Relaxed).is_null() {
        function.store(next::find(LIBRARY.load(Relaxed), name.as_ptr().cast()), Relaxed);
    }
    let [a, b, c, d] = core::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
    // SAFETY: the caller vouches for the arguments, and a function ignores registers that it does not take.
    let function = unsafe {
        core::mem::transmute::<*mut c_void, Option<Function>>(function.load(Relaxed))
            .map(|function| function(a, b, c, d))
    };
    match function.ok_or((gpu_news::NO_CUPTI, 0))? {
        0 => Ok(()),
        error => Err((gpu_news::REFUSED, error.into())),
    }
}

fn open(path: &CStr, flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the path ends with a zero.
    let library = Some(unsafe { dlopen(path.as_ptr(), LAZY | flags) }).filter(|library| !library.is_null());
    // The program must not find our failure.
    dlerror();
    library
}

fn open_beside(runtime: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the loader's names end with a zero, and the library is held open.
    let path =
        unsafe { CStr::from_ptr(next::library_of(next::find(runtime, c"cudaMalloc".as_ptr())).as_ref()?) }
            .to_bytes();
    let folder = &path[..=path.iter().rposition(|&byte| byte == b'/')?];
    BESIDE.into_iter().find_map(|way| {
        let mut path = [0; 4096];
        path.iter_mut()
            .zip([folder, way.as_bytes(), name.to_bytes()].into_iter().flatten())
            .for_each(|(to, from)| *to = *from);
        open(CStr::from_bytes_until_nul(&path).ok()?, 0)
    })
}

/// The one that the program has loaded, since two in a process are in each other's way; or else that of its
/// runtime, beside that or as the recorder found it; or else, as the runtime is often linked in, the newest.
pub fn load() -> Result<(), Failure> {
    let found = |major: usize| {
        let path = link::shared()?.header().cupti[major];
        open(CStr::from_bytes_until_nul(&path).ok().filter(|path| !path.is_empty())?, 0)
    };
    let of_runtime = |(major, (name, runtime)): (usize, (&CStr, &CStr))| {
        open_beside(open(runtime, IF_LOADED)?, name).or_else(|| found(major))
    };
    let loaded = NAMES.into_iter().find_map(|(name, _)| open(name, IF_LOADED));
    let library = loaded
        .or_else(|| NAMES.into_iter().enumerate().find_map(of_runtime))
        .or_else(|| (0..NAMES.len()).find_map(found));
    LIBRARY.store(library.ok_or((gpu_news::NO_CUPTI, 0))?, Relaxed);
    Ok(())
}
