//! Reports the program's code as the kernel would: its libraries, and what it maps or makes executable itself.

use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::calls::{heap, keys, libraries};
use crate::link;
use crate::shared::kind;
use crate::sys::{self, PROT_EXEC, Path};
use crate::thread::Thread;

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_X: u32 = 1;
const PATH_WORDS: usize = 512;

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    _physical: usize,
    _file_size: usize,
    size: usize,
    alignment: usize,
}

/// `dl_phdr_info`.
#[repr(C)]
struct Library {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
    loads: u64,
    unloads: u64,
}

unsafe extern "C" {
    fn dl_iterate_phdr(visit: extern "C" fn(&Library, usize, &mut Walk) -> c_int, walk: &mut Walk) -> c_int;
    fn realpath(path: *const c_char, resolved: *mut u8) -> *mut c_char;
}

next! {
    fn mmap(start: usize, length: usize, rights: c_int, flags: c_int, file: c_int, offset: usize) -> *mut c_void;
    fn mprotect(start: usize, length: usize, rights: c_int) -> c_int;
}

/// The loader's counts when the libraries were last reported, and how many there were. Its lock guards them.
static LOADS: AtomicU64 = AtomicU64::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);
static REPORTED: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
struct Walk {
    passed: u64,
}

/// Reports the libraries that are new. They are at the list's end, unless one has been unloaded.
pub fn report_libraries() {
    if link::shared().is_some() {
        // SAFETY: the callback has the signature that it expects.
        unsafe { dl_iterate_phdr(visit, &mut Walk { passed: 0 }) };
    }
}

extern "C" fn visit(library: &Library, _: usize, walk: &mut Walk) -> c_int {
    if walk.passed == 0 {
        if LOADS.swap(library.loads + 1, Relaxed) == library.loads + 1 {
            return 1;
        }
        if UNLOADS.swap(library.unloads, Relaxed) != library.unloads {
            REPORTED.store(0, Relaxed);
            libraries::clear();
            keys::renew(Thread::current().calls.random());
        }
    }
    walk.passed += 1;
    if REPORTED.fetch_max(walk.passed, Relaxed) < walk.passed {
        as_reporter(|thread| report_library(thread, library));
    }
    0
}

fn as_reporter(work: impl FnOnce(&Thread)) {
    let thread = Thread::current();
    thread.handle(|| thread.as_sender(work));
}

fn report_library(thread: &Thread, library: &Library) {
    const AT_SYSINFO_EHDR: c_ulong = 33;
    const AT_PHDR: c_ulong = 3;
    // SAFETY: the loader holds its lock, so the library's name and segments stay.
    let (name, segments) = unsafe {
        let name = if library.name.is_null() { c"" } else { CStr::from_ptr(library.name) };
        (name, core::slice::from_raw_parts(library.segments, library.count.into()))
    };
    let is_program = library.segments as usize == sys::getauxval(AT_PHDR) as usize;
    let (page, mut id) = (sys::page_size(), [0; 3]);
    let found = segments.iter().find_map(|segment| build_id(library.bias, segment)).unwrap_or_default();
    sys::bytes_of(&mut id)[..found.len()].copy_from_slice(found);
    for segment in segments.iter().filter(|segment| segment.kind == PT_LOAD && segment.flags & PF_X != 0) {
        let (first, lead) = (library.bias.wrapping_add(segment.address), segment.offset % page);
        let (start, length) = (first - lead, (lead + segment.size).next_multiple_of(page));
        let table = segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME);
        table.into_iter().for_each(|table| {
            libraries::add(start..start + length, library.bias.wrapping_add(table.address))
        });
        let is_vdso = start == sys::getauxval(AT_SYSINFO_EHDR) as usize;
        // This link is right even if the loader was run as a program, or the name is a descriptor's.
        let link = Path::new(format_args!("/proc/self/map_files/{start:x}-{:x}", start + length));
        let fallback = if is_program { c"/proc/self/exe" } else { name };
        let inode = if is_vdso || !found.is_empty() { None } else { sys::inode(fallback) };
        let fields = [start, length, segment.offset - lead].map(|field| field as u64);
        let fields = [
            fields[0],
            fields[1],
            fields[2],
            inode.unwrap_or_default().0,
            found.len() as u64,
            id[0],
            id[1],
            id[2],
        ];
        if is_vdso {
            link::send_text(thread, kind::MAPPING, &fields, b"[vdso]");
        } else {
            send_with_path(thread, &fields, link.as_c_str(), fallback);
        }
    }
}

/// Sends a mapping with the path that `link` leads to, or else with `name` resolved.
fn send_with_path(thread: &Thread, fields: &[u64], link: &CStr, name: &CStr) {
    link::send(thread, kind::MAPPING, fields, PATH_WORDS, |words| {
        let path = sys::bytes_of(words);
        let length = sys::read_link(link, path).map(<[u8]>::len).or_else(|| {
            // SAFETY: the name ends with a zero, and the buffer has `PATH_MAX` bytes.
            unsafe {
                realpath(name.as_ptr(), path.as_mut_ptr())
                    .as_ref()
                    .map(|start| CStr::from_ptr(start).count_bytes())
            }
        });
        let length = length.unwrap_or(0);
        path[length..length.next_multiple_of(8)].fill(0);
        length.div_ceil(8)
    });
}

fn build_id<'a>(bias: usize, segment: &Segment) -> Option<&'a [u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    let (start, alignment) = (bias.wrapping_add(segment.address), segment.alignment.max(4));
    if segment.kind != PT_NOTE || !sys::is_readable(start) {
        return None;
    }
    // SAFETY: the notes are within a loaded segment.
    let mut notes = unsafe { core::slice::from_raw_parts(start as *const u8, segment.size) };
    loop {
        let field = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name, length, kind) = (field(0)?, field(4)?, field(8)?);
        let value = (12 + name).next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name)? == b"GNU\0" {
            return notes.get(value..value + length).filter(|id| id.len() <= 24);
        }
        notes = notes.get((value + length).next_multiple_of(alignment)..)?;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    start: usize,
    length: usize,
    rights: c_int,
    flags: c_int,
    file: c_int,
    offset: usize,
) -> *mut c_void {
    const MAP_ANONYMOUS: c_int = 0x20;
    const MAP_FIXED: c_int = 0x10;
    const FAILED: usize = usize::MAX;
    // SAFETY: the program's arguments go to the real function.
    let start = unsafe {
        if real::mmap::NEXT.is_known() {
            real::mmap(start, length, rights, flags, file, offset) as usize
        } else {
            sys::as_c_result(kernel!(MMAP, start, length, rights, flags, file, offset))
        }
    };
    if start != FAILED {
        heap::mapped(start, length, flags & MAP_ANONYMOUS != 0 && rights != 0, flags & MAP_FIXED != 0);
    }
    if start != FAILED && rights & PROT_EXEC != 0 && link::shared().is_some() {
        let link = Path::new(format_args!("/proc/self/fd/{file}"));
        let inode =
            (flags & MAP_ANONYMOUS == 0).then(|| sys::inode(link.as_c_str())).flatten().unwrap_or_default().0;
        let fields = [
            start as u64,
            length.next_multiple_of(sys::page_size()) as u64,
            offset as u64,
            inode,
            0,
            0,
            0,
            0,
        ];
        sys::keeping_errno(|| {
            as_reporter(|thread| match inode {
                0 => link::send_text(thread, kind::MAPPING, &fields, b""),
                _ => send_with_path(thread, &fields, link.as_c_str(), c""),
            })
        });
    }
    start as *mut c_void
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    start: usize,
    length: usize,
    rights: c_int,
    flags: c_int,
    file: c_int,
    offset: usize,
) -> *mut c_void {
    // SAFETY: the two are the same.
    unsafe { mmap(start, length, rights, flags, file, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: usize, length: usize, rights: c_int) -> c_int {
    const PROT_READ: c_int = 1;
    if rights & PROT_READ == 0 {
        Thread::current().stack.forbid(
            start
                ..start.saturating_add(length).saturating_add(sys::page_size() - 1) & !(sys::page_size() - 1),
        );
    }
    // SAFETY: the program's arguments go to the real function.
    let result = unsafe { real::mprotect(start, length, rights) };
    if result == 0 && rights & PROT_EXEC != 0 && link::shared().is_some() {
        let fields = [start as u64, length.next_multiple_of(sys::page_size()) as u64];
        as_reporter(|thread| link::send_text(thread, kind::EXECUTABLE, &fields, b""));
    }
    result
}
