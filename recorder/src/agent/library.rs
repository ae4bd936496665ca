//! The agent's image, and the file from which programs load it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

use crate::keep::{self, Cache};

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

/// It differs between builds, so recorders of several releases can share a cache.
static NAME: LazyLock<String> = LazyLock::new(|| {
    format!("callgrove-agent-{:016x}.so", std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, IMAGE))
});

/// Whether a mapping's path is that of this build's agent.
pub fn is_agent(path: &[u8]) -> bool {
    path.ends_with(NAME.as_bytes())
}

pub enum Library {
    /// It outlives `rec`, as the programs that have its path in their environment may.
    Cached(PathBuf),
    InMemory(File),
}

impl Library {
    pub fn place(cache: &Cache) -> io::Result<Self> {
        // Under `sudo`, root must not load what the cache's owner can change.
        let folder = cache.folder.as_deref().filter(|_| cache.owner.is_none());
        if let Some(path) = folder.and_then(|folder| unpack(&folder.join("agent"))) {
            return Ok(Self::Cached(path));
        }
        let mut file = File::from(memfd_create(NAME.as_str(), MemfdFlags::CLOEXEC)?);
        file.write_all(IMAGE)?;
        Ok(Self::InMemory(file))
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Cached(path) => path.clone(),
            Self::InMemory(file) => format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into(),
        }
    }
}

/// `None` if the library cannot be written there, loaded from there, or named in `LD_PRELOAD`.
fn unpack(folder: &Path) -> Option<PathBuf> {
    let path = folder.join(NAME.as_str());
    if path.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return None;
    }
    if !fs::read(&path).is_ok_and(|content| content == IMAGE) {
        let mut file = keep::private_file(folder).ok()?;
        file.write_all(IMAGE).ok()?;
        file.persist(&path).ok()?;
    }
    let is_ours =
        std::os::unix::fs::MetadataExt::uid(&folder.metadata().ok()?) == rustix::process::geteuid().as_raw();
    (is_ours && !statvfs(&path).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC)).then_some(path)
}
