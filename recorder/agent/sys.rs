//! System calls. They are made directly, so that they leave `errno` alone, reach no other preloaded
//! library, and are no points at which a thread can be cancelled.

use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use crate::arch::{call, syscall};

#[link(name = "c")]
unsafe extern "C" {
    pub static mut environ: *const *const c_char;
    pub safe fn getauxval(kind: c_ulong) -> c_ulong;
    pub safe fn abort() -> !;
    safe fn __errno_location() -> *mut c_int;
}

pub const PROT_EXEC: c_int = 4;
/// The smallest page of any machine.
pub const SMALL_PAGE: usize = 4096;
const CURRENT_FOLDER: usize = -100_isize as usize;

/// Makes a system call, and gives its result or its error number.
macro_rules! kernel {
    ($name:ident $(, $argument:expr)*) => {
        $crate::sys::make_call($crate::arch::call::$name, [$($argument as usize),*])
    };
}

/// # Safety
/// The arguments must be what the call expects.
#[inline]
pub unsafe fn make_call<const N: usize>(number: usize, given: [usize; N]) -> Result<usize, c_int> {
    const ENOSYS: c_int = 38;
    if SILENT.load(Relaxed) {
        return Err(ENOSYS);
    }
    // SAFETY: the caller vouches for the call.
    match unsafe { syscall(number, core::array::from_fn(|at| given.get(at).copied().unwrap_or(0))) } {
        error @ -4095..0 => Err(-error as c_int),
        result => Ok(result as usize),
    }
}

static SILENT: AtomicBool = AtomicBool::new(false);

/// From now on, every system call of the agent's fails without being made.
pub fn fall_silent() {
    SILENT.store(true, Relaxed);
}

pub fn errno() -> &'static mut c_int {
    // SAFETY: it is this thread's, and no caller keeps the reference across another call.
    unsafe { &mut *__errno_location() }
}

/// A system call's result as the C library gives it.
pub fn as_c_result(result: Result<usize, c_int>) -> usize {
    result.map_err(|error| *errno() = error).unwrap_or(usize::MAX)
}

/// Does `work` without changing `errno`.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let (saved, result) = (*errno(), work());
    *errno() = saved;
    result
}

fn id(number: usize) -> u32 {
    // SAFETY: the calls that give an id take no arguments.
    unsafe { make_call(number, []) }.unwrap_or(0) as u32
}

pub fn pid() -> u32 {
    id(call::GETPID)
}

pub fn parent_pid() -> u32 {
    id(call::GETPPID)
}

pub fn tid() -> u32 {
    id(call::GETTID)
}

pub fn cpu() -> u32 {
    let mut cpu = 0u32;
    // SAFETY: the kernel writes one `u32`.
    let _ = unsafe { kernel!(GETCPU, &raw mut cpu) };
    cpu
}

fn read_clock(clock: usize) -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: the kernel writes one `timespec`.
    let _ = unsafe { kernel!(CLOCK_GETTIME, clock, &raw mut time) };
    time[0] * 1_000_000_000 + time[1]
}

const MONOTONIC: usize = 1;
type ClockFunction = extern "C" fn(usize, *mut [u64; 2]) -> c_int;
/// The C library's `clock_gettime`, which needs no system call, once it has been seen to tell the truth.
static QUICK_CLOCK: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Another preloaded library may be faking the time.
pub fn use_clock(function: *mut c_void) {
    let before = now();
    QUICK_CLOCK.store(function, Relaxed);
    if ![before, now(), read_clock(MONOTONIC)].is_sorted() {
        QUICK_CLOCK.store(core::ptr::null_mut(), Relaxed);
    }
}

#[inline]
pub fn now() -> u64 {
    // SAFETY: it is null or that function.
    let quick =
        unsafe { core::mem::transmute::<*mut c_void, Option<ClockFunction>>(QUICK_CLOCK.load(Relaxed)) };
    let (Some(quick), mut time) = (quick, [0; 2]) else { return read_clock(MONOTONIC) };
    quick(MONOTONIC, &raw mut time);
    time[0] * 1_000_000_000 + time[1]
}

pub const THREAD_CLOCK: usize = 3;

pub fn thread_clock() -> u64 {
    read_clock(THREAD_CLOCK)
}

/// The thread's CPU time as the scheduler's ticks have found it: a whole tick for each that came while it ran.
pub fn thread_ticks() -> u64 {
    read_clock(-4_isize as usize)
}

pub fn thread_name() -> [u64; 2] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 2];
    // SAFETY: the kernel writes 16 bytes.
    let _ = unsafe { kernel!(PRCTL, PR_GET_NAME, &raw mut name) };
    name
}

pub fn page_size() -> usize {
    const AT_PAGESZ: c_ulong = 6;
    getauxval(AT_PAGESZ) as usize
}

pub fn kill(pid: u32, signal: c_int) -> Result<usize, c_int> {
    // SAFETY: it touches no memory.
    unsafe { kernel!(KILL, pid, signal) }
}

/// Changes the real signal mask, and returns the old one.
pub fn change_mask(how: c_int, mask: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the kernel reads and writes one word each.
    let _ = unsafe { kernel!(SIGPROCMASK, how, &raw const mask, &raw mut old, 8) };
    old
}

/// Whether the word at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    const EINVAL: c_int = 22;
    // SAFETY: the kernel reads the mask, and only then refuses the operation.
    unsafe { kernel!(SIGPROCMASK, -1_isize, address, 0, 8) == Err(EINVAL) }
}

/// Private zeroed memory.
pub fn map_private(size: usize) -> Option<usize> {
    const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
    // SAFETY: the kernel chooses an address that is not in use.
    unsafe { kernel!(MMAP, 0, size, 3, PRIVATE_ANONYMOUS_NORESERVE, -1_isize) }.ok()
}

/// Opens a file for as long as `work` takes.
pub fn with_file<T>(path: &CStr, write: bool, work: impl FnOnce(usize) -> Option<T>) -> Option<T> {
    const CLOEXEC_NONBLOCK_NOCTTY: usize = 0o2004400;
    // SAFETY: the path ends with a zero, and the descriptor is ours.
    unsafe {
        let flags = CLOEXEC_NONBLOCK_NOCTTY | if write { 2 } else { 0 };
        let file = kernel!(OPENAT, CURRENT_FOLDER, path.as_ptr(), flags).ok()?;
        let result = work(file);
        let _ = kernel!(CLOSE, file);
        result
    }
}

pub fn read(file: usize, buffer: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel writes only within the buffer.
    let length = unsafe { kernel!(READ, file, buffer.as_mut_ptr(), buffer.len()) }.ok()?;
    buffer.get(..length)
}

pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the path ends with a zero, and the kernel writes only within the buffer.
    let length =
        unsafe { kernel!(READLINKAT, CURRENT_FOLDER, path.as_ptr(), buffer.as_mut_ptr(), buffer.len()) };
    buffer.get(..length.ok()?)
}

pub fn may_read(path: &CStr) -> bool {
    // SAFETY: the path ends with a zero.
    unsafe { kernel!(FACCESSAT, CURRENT_FOLDER, path.as_ptr(), 4) }.is_ok()
}

/// A file's inode number, and whether it is a regular file.
pub fn inode(path: &CStr) -> Option<(u64, bool)> {
    let mut status = [0u64; 18];
    // SAFETY: the path ends with a zero, and the kernel writes one `stat`.
    unsafe { kernel!(FSTATAT, CURRENT_FOLDER, path.as_ptr(), &raw mut status) }.ok()?;
    let mode = status[if cfg!(target_arch = "x86_64") { 3 } else { 2 }];
    Some((status[1], mode & 0o170000 == 0o100000))
}

/// A short path, put together on the stack.
pub struct Path {
    bytes: [u8; 64],
    length: usize,
}

impl Path {
    pub fn new(text: fmt::Arguments) -> Self {
        let mut path = Self { bytes: [0; 64], length: 0 };
        let _ = path.write_fmt(text);
        path
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl Write for Path {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes
            .get_mut(self.length..self.length + text.len())
            .ok_or(fmt::Error)?
            .copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}

/// The strings of an array that ends with a null pointer, such as an environment.
///
/// # Safety
/// `list` must be null or such an array, and stay as it is.
pub unsafe fn strings<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> + Clone {
    (0..).map_while(move |at| {
        // SAFETY: the walk stops at the null pointer.
        unsafe { (!list.is_null() && !(*list.add(at)).is_null()).then(|| CStr::from_ptr(*list.add(at))) }
    })
}

/// The value in an environment's entry, if that is for `name`.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

pub fn bytes_of(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: the bytes are those of the words, and any value is valid for both.
    unsafe { core::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}
