//! The agent's image, and the file from which programs load it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol};
use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

use super::Duties;
use crate::cache::{Cache, write_whole};

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));

/// The start of its file names. It differs between builds, so recorders of several releases can share a cache.
static STEM: LazyLock<String> = LazyLock::new(|| {
    format!("callgrove-agent-{:016x}", std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, IMAGE))
});

/// Whether a mapping's path is that of this build's agent.
pub fn is_agent(path: &[u8]) -> bool {
    let name = path.rsplit(|byte| b"/:".contains(byte)).next().unwrap_or_default();
    name.starts_with(b"callgrove-agent-") && name.starts_with(STEM.as_bytes())
}

/// The agent's image and a name for it, standing in only for the functions that its duties need.
/// The loader passes over a symbol that has been made local.
fn tailor(duties: Duties) -> io::Result<(Vec<u8>, String)> {
    const SYMBOL_SIZE: usize = 24;
    const INFO: usize = 4;
    let (file, mut image) =
        (ElfFile64::<NativeEndian>::parse(IMAGE).map_err(io::Error::other)?, IMAGE.to_vec());
    let (table, _) = file
        .section_by_name(".dynsym")
        .and_then(|table| table.file_range())
        .ok_or(io::ErrorKind::InvalidData)?;
    let mut name = STEM.clone();
    for (group, is_on) in [
        ("timers", duties.timers.is_some()),
        ("heap", duties.heap.is_some()),
        ("io", duties.io.is_some()),
        ("gpu", duties.gpu.is_some()),
        ("jumps", duties.heap.is_some() || duties.io.is_some()),
    ] {
        let section =
            file.section_by_name(&format!("callgrove_{group}")).ok_or(io::ErrorKind::InvalidData)?.index();
        for symbol in
            file.dynamic_symbols().filter(|symbol| !is_on && symbol.section_index() == Some(section))
        {
            image[table as usize + symbol.index().0 * SYMBOL_SIZE + INFO] &= 0xf;
        }
        name.extend(["-", group].into_iter().filter(|_| is_on));
    }
    Ok((image, name + ".so"))
}

pub enum Library {
    /// It outlives `rec`, as the programs that have its path in their environment may.
    Cached(PathBuf),
    InMemory(File),
}

impl Library {
    pub fn place(cache: &Cache, duties: Duties) -> io::Result<Self> {
        let (image, name) = tailor(duties)?;
        // Under `sudo`, root must not load what the cache's owner can change.
        let folder = cache.folder.as_deref().filter(|_| cache.owner.is_none());
        if let Some(path) = folder.and_then(|folder| unpack(&folder.join("agent"), &name, &image)) {
            return Ok(Self::Cached(path));
        }
        let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        file.write_all(&image)?;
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
fn unpack(folder: &Path, name: &str, image: &[u8]) -> Option<PathBuf> {
    let path = folder.join(name);
    if path.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return None;
    }
    if !fs::read(&path).is_ok_and(|content| content == image) {
        write_whole(folder, name, image).ok()?;
    }
    let is_ours =
        std::os::unix::fs::MetadataExt::uid(&folder.metadata().ok()?) == rustix::process::geteuid().as_raw();
    (is_ours && !statvfs(&path).ok()?.f_flag.contains(StatVfsMountFlags::NOEXEC)).then_some(path)
}
