//! The memory that agents write to, and the sign by which they know that the recorder lives.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::shared::{Header, Settings, Shared};
use crate::gpu::Cupti;

pub struct Memory {
    file: File,
    token: String,
    pub shared: Shared,
    _map: MmapRaw,
}

impl Memory {
    /// The calling thread must live, and be the one to drop it.
    pub fn new(settings: Settings, cupti: &Cupti) -> io::Result<Self> {
        let token = format!("{:016x}", fastrand::u64(..));
        let file = File::from(memfd_create(
            format!("callgrove-{token}"),
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(settings.size() as u64)?;
        // A program that cut the file short would otherwise end the recorder with SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let (map, mut attributes) = (MmapRaw::map_raw(&file)?, MaybeUninit::uninit());
        // SAFETY: the mapping has the size that the settings give, begins with them, and lives as long as the
        // view. The lifeline has room for a mutex, and the attributes are initialised before their use.
        unsafe {
            map.as_mut_ptr().cast::<Settings>().write(settings);
            let paths = &raw mut (*map.as_mut_ptr().cast::<Header>()).cupti;
            for (place, path) in (*paths).iter_mut().zip(cupti) {
                let bytes = path.iter().flat_map(|path| path.as_os_str().as_encoded_bytes());
                place.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
            }
            let memory = Self { file, token, shared: Shared::new(map.as_mut_ptr(), &settings), _map: map };
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(memory.lifeline(), attributes.as_ptr());
            libc::pthread_mutex_lock(memory.lifeline());
            Ok(memory)
        }
    }

    fn lifeline(&self) -> *mut libc::pthread_mutex_t {
        self.shared.header().lifeline.as_ptr().cast_mut().cast()
    }

    /// How an agent finds it.
    pub fn address(&self) -> String {
        format!("{}/fd/{}:{}", std::process::id(), self.file.as_raw_fd(), self.token)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.shared.header().closed.store(true, Relaxed);
        // SAFETY: this thread locked it.
        unsafe { libc::pthread_mutex_unlock(self.lifeline()) };
    }
}
