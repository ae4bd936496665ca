//! Reports a CUDA program's launches with their stacks, and CUPTI's records of what the devices did.
//!
//! The driver calls [`InitializeInjection`] when the program first uses it, so no other pays anything.

mod buffers;
mod cupti;
mod flush;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cupti::{Failure, cupti};
pub use flush::finish;

use crate::calls::{self, stand_ins};
use crate::shared::{INJECTION, gpu_news, is_known_cupti, kind};
use crate::thread::Thread;
use crate::{link, next, sys};

const DRIVER_CALLS: u32 = 1;
const AT_ENTRY: u32 = 0;
/// Above the number of any of the driver's functions; CUDA 13.5 has 876.
const FUNCTIONS: u32 = 2048;
/// Copies, fills, kernels that may overlap, and copies between devices.
const ACTIVITIES: [u32; 4] = [1, 2, 10, 22];

/// How the names of the functions that give a device work begin, and of those after which its records are gone.
const ISSUERS: [&str; 5] = ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset", "cuMemBatchDecompress"];
const DESTROYERS: [&str; 4] =
    ["cuCtxDestroy", "cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease", "cuGreenCtxDestroy"];

/// The attribute that spares a launching thread from clearing each new buffer.
const BUFFERS_ARE_ZERO: u32 = 5;

static STARTED_IN: AtomicU32 = AtomicU32::new(0);

/// A child of `fork` has a copy of CUPTI's records, and of its locks as they were.
fn is_owner() -> bool {
    STARTED_IN.load(Relaxed) == sys::pid()
}

/// `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: u32,
    function: *const c_char,
    _others: [usize; 6],
    correlation: u32,
}

stand_ins! { "callgrove_gpu":
    fn InitializeInjection() -> c_int {
        if link::settings().gpu > 0 && STARTED_IN.compare_exchange(0, sys::pid(), Relaxed, Relaxed).is_ok() && let Err((news, detail)) = sys::keeping_errno(start) {
            tell(news, detail);
        }
        1
    }
}

/// Names the agent to the driver, where a parent has started this program with an environment of its own making.
///
/// # Safety
/// The program must not have begun.
pub unsafe fn offer() -> Option<()> {
    // SAFETY: nothing else uses the environment yet, and the memory has room for the pointers and then the text.
    unsafe {
        let (entries, library) = (sys::strings(sys::environ), CStr::from_ptr(next::own_library().as_ref()?));
        entries.clone().all(|entry| sys::value_of(entry, INJECTION).is_none()).then_some(())?;
        let (count, text) = (
            entries.clone().count() + 2,
            INJECTION.bytes().chain(*b"=").chain(library.to_bytes().iter().copied()),
        );
        let list = sys::map_private(8 * count + text.clone().count() + 1)? as *mut *const c_char;
        let entry = list.add(count).cast::<u8>();
        text.enumerate().for_each(|(at, byte)| entry.add(at).write(byte));
        entries
            .map(CStr::as_ptr)
            .chain([entry.cast_const().cast()])
            .enumerate()
            .for_each(|(at, entry)| list.add(at).write(entry));
        sys::environ = list;
    }
    Some(())
}

fn tell(news: u64, detail: u64) {
    Thread::current().as_sender(|thread| link::send(thread, kind::GPU_NEWS, &[news, detail], 0, |_| 0));
}

fn begins_with(function: *const c_char, names: &[&str]) -> bool {
    // SAFETY: CUPTI's names end with a zero, and last.
    let function = unsafe { function.as_ref().map(|name| CStr::from_ptr(name).to_bytes()) };
    function.is_some_and(|function| names.iter().any(|name| function.starts_with(name.as_bytes())))
}

fn start() -> Result<(), Failure> {
    cupti::load()?;
    let (mut version, mut subscriber) = (0u32, core::ptr::null_mut::<c_void>());
    // SAFETY: each call has the arguments that CUPTI's headers give it.
    unsafe {
        cupti!(cuptiGetVersion, &raw mut version)?;
        if !is_known_cupti(version) {
            return Err((gpu_news::UNKNOWN_VERSION, version.into()));
        }
        cupti!(cuptiSubscribe, &raw mut subscriber, called as *const (), 0)?;
        cupti!(cuptiActivityRegisterTimestampCallback, now as *const ())?;
        let (mut size, mut yes) = (1usize, 1u8);
        let _ = cupti!(cuptiActivitySetAttribute, BUFFERS_ARE_ZERO, &raw mut size, &raw mut yes);
        cupti!(
            cuptiActivityRegisterCallbacks,
            buffers::request as *const (),
            buffers::complete as *const ()
        )?;
        for function in 1..FUNCTIONS {
            let mut name = core::ptr::null::<c_char>();
            if cupti!(cuptiGetCallbackName, DRIVER_CALLS, function, &raw mut name).is_ok()
                && (begins_with(name, &ISSUERS) || begins_with(name, &DESTROYERS))
            {
                // An older driver may not have it.
                let _ = cupti!(cuptiEnableCallback, 1, subscriber, DRIVER_CALLS, function);
            }
        }
        ACTIVITIES.into_iter().try_for_each(|activity| cupti!(cuptiActivityEnable, activity))?;
    }
    flush::start().ok_or((gpu_news::NO_THREAD, 0))
}

extern "C" fn now() -> u64 {
    sys::now()
}

extern "C" fn called(_: usize, domain: u32, _: u32, call: *const Call) {
    // SAFETY: in this domain, that is what CUPTI passes.
    let call = (domain == DRIVER_CALLS).then(|| unsafe { &*call });
    match call.filter(|call| call.site == AT_ENTRY) {
        Some(call) if begins_with(call.function, &DESTROYERS) => _ = is_owner() && flush::flush(false),
        Some(call) => sys::keeping_errno(|| calls::report(kind::ISSUE, call.correlation as usize, 0)),
        None => {}
    }
}
