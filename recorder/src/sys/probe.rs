//! Asks a vendor's library for its version. A child process does it, so that whatever the library starts or opens ends with that.

use std::ffi::{CStr, c_int};
use std::io::{Read, Write};
use std::path::Path;

use libloading::Library;

/// `None` if it cannot be loaded; else what `function` stores through its one argument, if that succeeds.
pub fn library_version(path: &Path, function: &CStr) -> Option<Option<u32>> {
    let (mut reader, mut writer) = std::io::pipe().ok()?;
    // SAFETY: events are resolved and listed before `rec` starts a thread. The function has this signature in
    // every release of its library, and the child leaves without running anything of the parent's.
    unsafe {
        let child = super::check(libc::fork()).ok()?;
        if child == 0 {
            if let Ok(library) = Library::new(path)
                && let Ok(ask) =
                    library.get::<unsafe extern "C" fn(&mut u32) -> c_int>(function.to_bytes_with_nul())
            {
                let mut version = 0;
                let version = if ask(&mut version) == 0 { version } else { 0 };
                let _ = writer.write_all(&version.to_ne_bytes());
                libc::_exit(0);
            }
            libc::_exit(1);
        }
        drop(writer);
        let mut answer = [0; 4];
        let read = reader.read_exact(&mut answer);
        libc::waitpid(child, std::ptr::null_mut(), 0);
        read.ok().map(|()| Some(u32::from_ne_bytes(answer)).filter(|&version| version > 0))
    }
}
