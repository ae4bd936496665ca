//! Passes the agent on to the programs that this one starts, whatever environment it gives them.
//!
//! It is withheld where the loader would complain on stderr: from a program for another processor, and
//! once the recorder or the library is out of reach. All of this may run in a child of `vfork`.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_int};
use core::ptr::null;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::shared::{VARIABLE, kind};
use crate::thread::Thread;
use crate::{arch, gpu, link, next, sys};

type Text = *const c_char;
type List = *const Text;

const PRELOAD: &str = "LD_PRELOAD";

next! {
    fn execve(path: Text, arguments: List, environment: List) -> c_int;
    fn execvpe(name: Text, arguments: List, environment: List) -> c_int;
    fn fexecve(file: c_int, arguments: List, environment: List) -> c_int;
    fn system(command: Text) -> c_int;
    fn popen(command: Text, mode: Text) -> usize;
    fn posix_spawn(pid: usize, path: Text, actions: usize, attributes: usize, arguments: List, environment: List) -> c_int;
    fn posix_spawnp(pid: usize, name: Text, actions: usize, attributes: usize, arguments: List, environment: List) -> c_int;
}

/// The agent's path, as the loader was given it.
static LIBRARY: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());
/// A copy of the entry for [`VARIABLE`], as programs write over their first environment to set their title.
static mut SETTING: [u8; 128] = [0; 128];

/// Notes how the agent was loaded. It is called once, before the program has threads.
pub fn remember(setting: &CStr) -> Option<()> {
    let setting = setting.to_bytes_with_nul();
    // SAFETY: nothing reads the setting until the library is known.
    unsafe {
        (*(&raw mut SETTING).cast::<[u8; 128]>()).get_mut(..setting.len())?.copy_from_slice(setting);
    }
    LIBRARY.store(next::own_library().cast_mut(), Relaxed);
    Some(())
}

/// Memory for a changed environment. The thread keeps it, since a child of `vfork` cannot give it back.
#[derive(Default)]
pub struct Scratch {
    start: Cell<usize>,
    size: Cell<usize>,
}

impl Scratch {
    fn take(&self, size: usize) -> Option<usize> {
        if self.size.get() < size {
            self.release();
            self.start.set(sys::map_private(2 * size)?);
            self.size.set(2 * size);
        }
        Some(self.start.get())
    }

    pub fn release(&self) {
        if self.size.get() > 0 {
            // SAFETY: the memory is ours, and no longer in use.
            let _ = unsafe { kernel!(MUNMAP, self.start.get(), self.size.replace(0)) };
        }
    }
}

fn is_for_another_processor(path: &CStr) -> bool {
    let differs = |file| match *sys::read(file, &mut [0; 20])? {
        [0x7f, b'E', b'L', b'F', class, .., low, high] => {
            Some(class != 2 || u16::from_le_bytes([low, high]) != arch::ELF_MACHINE)
        }
        _ => None,
    };
    sys::inode(path).is_some_and(|(_, regular)| regular) && sys::with_file(path, false, differs) == Some(true)
}

/// The agent's path, and the entry for [`VARIABLE`].
fn remembered() -> Option<(&'static CStr, &'static CStr)> {
    // SAFETY: `remember` made both strings.
    unsafe {
        Some((CStr::from_ptr(LIBRARY.load(Relaxed).as_ref()?), CStr::from_ptr((&raw const SETTING).cast())))
    }
}

/// Whether a program that this one starts could load the agent and find a recorder.
fn is_within_reach<'a>(mut entries: impl Iterator<Item = &'a CStr>) -> Option<bool> {
    let (library, setting) = remembered()?;
    // A recorder that this program is, or runs, has named itself.
    let address =
        entries.find_map(|entry| sys::value_of(entry, VARIABLE)).or(sys::value_of(setting, VARIABLE))?;
    Some(link::reach(address).is_some() && sys::may_read(library))
}

/// An environment with the agent if it is `wanted`, and else without, unless `entries` are that already.
fn adjusted<'a>(
    entries: impl Iterator<Item = &'a CStr> + Clone,
    wanted: bool,
    scratch: &Scratch,
) -> Option<List> {
    let (library, setting) = remembered()?;
    let address = entries.clone().find_map(|entry| sys::value_of(entry, VARIABLE));
    let is_ours = |preloaded: &&[u8]| *preloaded == library.to_bytes();
    let preloads =
        entries.clone().filter_map(|entry| sys::value_of(entry, PRELOAD)).last().unwrap_or_default();
    let preloads = preloads.split(|byte| b": ".contains(byte)).filter(|preloaded| !preloaded.is_empty());
    if preloads.clone().any(|preloaded| is_ours(&preloaded)) == wanted && address.is_some() == wanted {
        return None;
    }

    let preloads =
        wanted.then_some(library.to_bytes()).into_iter().chain(preloads.filter(|other| !is_ours(other)));
    let preload =
        PRELOAD.bytes().chain(preloads.enumerate().flat_map(|(at, path)| {
            [if at == 0 { b'=' } else { b':' }].into_iter().chain(path.iter().copied())
        }));
    let kept = entries.filter(|entry| {
        sys::value_of(entry, PRELOAD).is_none() && (wanted || sys::value_of(entry, VARIABLE).is_none())
    });
    let (pointers, bytes) = (kept.clone().count() + 3, preload.clone().count());
    let list = scratch.take(8 * pointers + bytes + 1)? as *mut Text;
    // SAFETY: the memory has room for the pointers, and then for the text.
    unsafe {
        let text = list.add(pointers).cast::<u8>();
        preload.chain([0]).enumerate().for_each(|(at, byte)| text.add(at).write(byte));
        let added = [
            (bytes > PRELOAD.len()).then_some(text as Text),
            (wanted && address.is_none()).then_some(setting.as_ptr()),
        ];
        let all = kept.map(CStr::as_ptr).chain(added.into_iter().flatten()).chain([null()]);
        all.enumerate().for_each(|(at, entry)| list.add(at).write(entry));
    }
    Some(list)
}

/// Tells the recorder of a program that is about to start, and returns its environment.
unsafe fn prepare(path: Text, environment: List, replaces: bool) -> List {
    // SAFETY: the path and the list are the program's.
    let (path, entries) =
        unsafe { (path.as_ref().map_or(c"", |start| CStr::from_ptr(start)), sys::strings(environment)) };
    let Some(reachable) = is_within_reach(entries.clone()) else { return environment };
    if replaces {
        gpu::finish();
    }
    let clock = Thread::followed().filter(|_| replaces).map_or(0, |_| sys::thread_clock());
    // In a child of `vfork` the message goes out as the parent's, which is waiting.
    Thread::current().tell(kind::LAUNCH, &[clock, reachable.into()], path.to_bytes());
    adjusted(entries, reachable && !is_for_another_processor(path), &Thread::current().scratch)
        .unwrap_or(environment)
}

/// `system` and `popen` start their shell out of the agent's sight, with the process's own environment.
fn adjust_own_environment() {
    // SAFETY: the list is the C library's, and its replacement is never released.
    unsafe {
        let entries = sys::strings(sys::environ);
        if let Some(list) =
            is_within_reach(entries.clone()).and_then(|wanted| adjusted(entries, wanted, &Scratch::default()))
        {
            sys::environ = list;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Text, mode: Text) -> usize {
    adjust_own_environment();
    // SAFETY: the program's arguments go to the real function.
    unsafe { real::popen(command, mode) }
}

macro_rules! stand_in {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the program's arguments go to the real function, with an environment that stays valid.
            unsafe { $body }
        })*
    };
}

stand_in! {
    fn execve(path: Text, arguments: List, environment: List) {
        real::execve(path, arguments, prepare(path, environment, true))
    }
    fn execvpe(name: Text, arguments: List, environment: List) {
        real::execvpe(name, arguments, prepare(name, environment, true))
    }
    fn fexecve(file: c_int, arguments: List, environment: List) {
        real::fexecve(file, arguments, prepare(null(), environment, true))
    }
    fn system(command: Text) {
        adjust_own_environment();
        real::system(command)
    }
    fn execv(path: Text, arguments: List) { execve(path, arguments, sys::environ) }
    fn execvp(name: Text, arguments: List) { execvpe(name, arguments, sys::environ) }
    fn posix_spawn(pid: usize, path: Text, actions: usize, attributes: usize, arguments: List, environment: List) {
        real::posix_spawn(pid, path, actions, attributes, arguments, prepare(path, environment, false))
    }
    fn posix_spawnp(pid: usize, name: Text, actions: usize, attributes: usize, arguments: List, environment: List) {
        real::posix_spawnp(pid, name, actions, attributes, arguments, prepare(name, environment, false))
    }
}

unsafe extern "C" fn exec_with_environment_last(path: Text, arguments: List) -> c_int {
    // SAFETY: `execle` takes the environment after the null pointer that ends the arguments.
    unsafe { execve(path, arguments, arguments.add(sys::strings(arguments).count() + 1).read().cast()) }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn execl() {
    with_arguments_in_array!(execv)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn execlp() {
    with_arguments_in_array!(execvp)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn execle() {
    with_arguments_in_array!(exec_with_environment_last)
}
