//! Tells why the agent cannot enter a program.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, NativeEndian, Object, ReadCache, elf};
use rustix::process::{getgid, getuid};

use super::shared::gpu_news;

/// The kernel follows `#!` this many times.
const MOST_INTERPRETERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Static,
    Privileged,
    Foreign,
    Apart,
    Confined,
    OwnAllocator,
}

impl Obstacle {
    /// Whether its loader would complain of the agent on stderr.
    pub fn minds_preloading(self) -> bool {
        self == Self::Foreign
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Static => "it is linked statically; link it dynamically, or record only perf events",
            Self::Privileged => {
                "it is setuid or setgid, or has capabilities; record a plain copy of it, or record as root"
            }
            Self::Apart => {
                "it runs as another user or in namespaces of its own; start rec there, or record only perf events"
            }
            Self::Confined => {
                "it forbids the agent's system calls with seccomp; turn its sandbox off, or record only perf events"
            }
            Self::OwnAllocator => {
                "it has an allocator of its own, of which only mmap is seen; link that as a shared library"
            }
            Self::Foreign => {
                "it is not a 64-bit program for this processor; build it as one, or record only perf events"
            }
        }
    }
}

/// Why a process's GPU work is not recorded, given one of [`gpu_news`] and its detail.
pub fn gpu_failure(news: u64, detail: u64) -> String {
    const PRIVILEGES: [u64; 2] = [35, 40];
    const IN_USE: u64 = 39;
    let cause = match (news, detail) {
        (gpu_news::NO_CUPTI, _) => "CUPTI could not be loaded; name it in CALLGROVE_CUPTI".to_owned(),
        (gpu_news::UNKNOWN_VERSION, _) => format!(
            "its CUPTI has API version {detail}, which this release does not know; use CUDA 12.0 to 13.5"
        ),
        (gpu_news::REFUSED, IN_USE) => "another tool is using CUPTI; run it without that".to_owned(),
        (gpu_news::REFUSED, _) if PRIVILEGES.contains(&detail) => {
            "the driver allows no profiling to this user; ask its administrator".to_owned()
        }
        (gpu_news::REFUSED, _) => {
            format!(
                "CUPTI gave error {detail}; name one that is as new as the GPU and no newer than the driver in CALLGROVE_CUPTI"
            )
        }
        _ => "no thread could be started; raise `ulimit -u`".to_owned(),
    };
    format!("its GPU work is missing, as {cause}")
}

/// The file behind the program with this name or path, if something keeps the agent out of it.
pub fn find(program: &[u8]) -> Option<(PathBuf, Obstacle)> {
    let mut path = PathBuf::from(OsStr::from_bytes(program));
    if !program.contains(&b'/') {
        path = std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join(&path))
            .find(|path| path.is_file())?;
    }
    for _ in 0..=MOST_INTERPRETERS {
        let mut start = [0; 256];
        let file = File::open(path.is_file().then_some(&path)?).ok();
        file.iter().for_each(|file| _ = file.read_at(&mut start, 0));
        let Some(line) = start.strip_prefix(b"#!") else {
            let obstacle =
                if gains_privilege(&path) { Obstacle::Privileged } else { examine(file?, &start)? };
            return Some((path, obstacle));
        };
        path = OsStr::from_bytes(line.split(|byte| b" \t\n\0".contains(byte)).find(|word| !word.is_empty())?)
            .into();
    }
    None
}

fn gains_privilege(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    let has_capabilities = || rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok();
    (metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != getuid().as_raw())
        || (metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != getgid().as_raw())
        || (!getuid().is_root() && has_capabilities())
}

fn examine(file: File, start: &[u8]) -> Option<Obstacle> {
    let host = if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };
    let file = ReadCache::new(start.starts_with(b"\x7fELF").then_some(file)?);
    let Some(program) =
        ElfFile64::<NativeEndian, _>::parse(&file).ok().filter(|program| program.architecture() == host)
    else {
        return Some(Obstacle::Foreign);
    };
    let has_loader =
        program.elf_program_headers().iter().any(|segment| segment.p_type(NativeEndian) == elf::PT_INTERP);
    // The loader has no loader, and may be run as a program.
    let is_loader = || program.elf_dynamic_symbol_table().len() > 8;
    (!has_loader && !is_loader()).then_some(Obstacle::Static)
}
