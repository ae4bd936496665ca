//! The user behind `sudo`, who should own what a recording leaves.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, io};

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// The user who ran `sudo`.
#[derive(Clone, Debug)]
pub struct Invoker {
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

impl Invoker {
    /// `None` unless `rec` is root by way of `sudo`. Call it before any thread is started.
    pub fn find() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let (uid, gid) = (number("SUDO_UID")?, number("SUDO_GID")?);
        if uid == 0 || !geteuid().is_root() {
            return None;
        }
        // SAFETY: with one thread, the entry stays valid until its folder has been copied.
        let home = unsafe { CStr::from_ptr(libc::getpwuid(uid).as_ref()?.pw_dir) };
        Some(Self { uid, gid, home: OsStr::from_bytes(home.to_bytes()).into() })
    }

    /// Makes the calling thread, and no other, act with this user's rights.
    pub fn act_as(&self) -> io::Result<()> {
        set_thread_groups(&[])?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        Ok(set_thread_res_uid(None, Uid::from_raw(self.uid), None)?)
    }
}
