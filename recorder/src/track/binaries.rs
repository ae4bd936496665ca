//! Identifies each mapped binary and holds it open, so that it can be stored if a stack reaches it.
//!
//! A path proves nothing: the process may live in another mount namespace, and the file may have
//! been replaced since. A file is taken only if it has the build id or inode that the kernel reported.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use callgrove_format::identity::{Identity, Stamp};
use callgrove_format::kernel::{MappedFile, RawMapping};
use callgrove_format::record::Backing;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::notes::Notes;
use crate::machine::{Clock, Machine};

/// Something that a stack passed through, and that the analyzer will need.
pub enum Wanted {
    Vdso,
    Agent,
    File(Found),
}

/// A file that was seen to be the one that a process mapped.
pub struct Found {
    pub identity: Identity,
    pub stamp: Stamp,
    /// The path that the process saw.
    pub mapped_as: Vec<u8>,
    is_go: bool,
    path: PathBuf,
    /// Closed early only when descriptors are short.
    file: Option<File>,
}

impl Found {
    /// The open file, if its content is still what it was.
    pub fn open(&mut self) -> Option<File> {
        let (file, stamp) = self.file.take().map_or_else(|| open_regular(&self.path), stamped)?;
        (stamp == self.stamp).then_some(file)
    }
}

/// A binary that some live process maps. The file closes with the last of them,
/// since an open file would keep its file system from being unmounted.
#[derive(Default)]
pub struct Binary {
    /// Whether Go's linker made it.
    pub is_go: bool,
    unsent: Cell<Option<Wanted>>,
    _held: Option<Rc<()>>,
}

impl Binary {
    /// Yields the binary the first time only.
    pub fn want(&self) -> Option<Wanted> {
        self.unsent.take()
    }
}

pub struct Binaries {
    clock: Clock,
    vdso: Rc<Binary>,
    agent: Rc<Binary>,
    mapped: FxHashMap<(Identity, Vec<u8>), Weak<Binary>>,
    /// Has one more reference for each binary that holds a descriptor.
    held: Rc<()>,
    most_held: usize,
    /// What stacks have reached since this was last emptied.
    pub wanted: Vec<Wanted>,
    /// Whether any binary so far was Go's.
    pub has_go: bool,
}

impl Binaries {
    pub fn new(machine: &Machine) -> Self {
        let [vdso, agent] = [Wanted::Vdso, Wanted::Agent]
            .map(|wanted| Rc::new(Binary { unsent: Cell::new(Some(wanted)), ..Binary::default() }));
        let (clock, limit) =
            (machine.clock, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize);
        // Half of what the rings and the events leave.
        let most_held = limit.saturating_sub(8 * machine.cpus.len() + 32) / 2;
        Self {
            clock,
            vdso,
            agent,
            mapped: FxHashMap::default(),
            held: Rc::new(()),
            most_held,
            wanted: Vec::new(),
            has_go: false,
        }
    }

    /// Says what lies behind an executable mapping that was made at `time`.
    pub fn identify(&mut self, time: u64, raw: &RawMapping, parent: u32) -> (Backing, Option<Rc<Binary>>) {
        let path = raw.path.strip_suffix(b" (deleted)").unwrap_or(raw.path);
        // A 32-bit process has a vDSO of its own, which is not the one that we can save.
        if path == b"[vdso]" && raw.start > u32::MAX.into() {
            return (Backing::Vdso, Some(self.vdso.clone()));
        }
        if crate::agent::is_agent(path) {
            return (Backing::Agent, Some(self.agent.clone()));
        }
        if raw.file == MappedFile::Inode(0) {
            return (Backing::Anonymous, None);
        }
        let reported = match raw.file {
            MappedFile::BuildId(id) => Some(Identity::BuildId(id.to_vec())),
            MappedFile::Inode(_) => None,
        };
        let known = |identity: &Identity| self.mapped.get(&(identity.clone(), path.to_vec()))?.upgrade();
        let backing = |identity| Backing::File { path: path.to_vec(), identity };
        if let Some(identity) = &reported
            && let Some(binary) = known(identity)
        {
            return (backing(identity.clone()), Some(binary));
        }
        let mut found = match self.find(time, raw, path, parent) {
            Search::Found(found) => found,
            Search::NotElf => return (Backing::Anonymous, None),
            Search::Gone if reported.is_none() && is_shared_memory(path) => {
                return (Backing::Anonymous, None);
            }
            Search::Gone => {
                return (backing(reported.unwrap_or(Identity::Unknown)), Some(Rc::default()));
            }
        };
        let identity = found.identity.clone();
        if let Some(binary) = known(&identity) {
            return (backing(identity), Some(binary));
        }
        let held = (Rc::strong_count(&self.held) <= self.most_held).then(|| self.held.clone());
        found.file.take_if(|_| held.is_none());
        self.has_go |= found.is_go;
        let binary =
            Rc::new(Binary { is_go: found.is_go, unsent: Cell::new(Some(Wanted::File(found))), _held: held });
        if self.mapped.len() == self.mapped.capacity() {
            self.mapped.retain(|_, binary| binary.strong_count() > 0);
        }
        self.mapped.insert((identity.clone(), path.to_vec()), Rc::downgrade(&binary));
        (backing(identity), Some(binary))
    }

    fn find(&self, time: u64, raw: &RawMapping, path: &[u8], parent: u32) -> Search {
        let mapped_as = path;
        for path in routes(raw, path, parent) {
            let Some((file, stamp)) = open_regular(&path) else { continue };
            if matches!(raw.file, MappedFile::Inode(inode) if !is_same_inode(inode, stamp)) {
                continue;
            }
            let rewritten =
                (self.clock.real(time)..=self.clock.real(self.clock.now())).contains(&stamp.modified);
            let (identity, is_go) = match (raw.file, Notes::read(&file)) {
                (MappedFile::BuildId(id), Some(notes)) if notes.build_id.as_deref() == Some(id) => {
                    (Identity::BuildId(id.to_vec()), notes.is_go)
                }
                (MappedFile::Inode(_), Some(notes)) if !rewritten => {
                    (notes.build_id.map_or(Identity::Stamp(stamp), Identity::BuildId), notes.is_go)
                }
                (MappedFile::Inode(_), None) if stamp.size > 0 || !rewritten => return Search::NotElf,
                _ => continue,
            };
            return Search::Found(Found {
                identity,
                stamp,
                mapped_as: mapped_as.to_vec(),
                is_go,
                path,
                file: Some(file),
            });
        }
        Search::Gone
    }
}

/// The paths by which a mapped file may be reached, should its process or its name be gone.
fn routes(raw: &RawMapping, path: &[u8], parent: u32) -> [PathBuf; 5] {
    let pid = raw.task.pid;
    let within = |pid: u32| [format!("/proc/{pid}/root").as_bytes(), path].concat();
    let routes = [
        within(pid),
        format!("/proc/{pid}/exe").into_bytes(),
        format!("/proc/{pid}/map_files/{:x}-{:x}", raw.start, raw.start + raw.length).into_bytes(),
        within(parent),
        path.to_vec(),
    ];
    routes.map(|route| OsString::from_vec(route).into())
}

/// Overlay file systems put a layer's number in the high bits.
fn is_same_inode(reported: u64, stamp: Stamp) -> bool {
    reported as u32 == stamp.inode as u32
}

/// The jitdump file that a JIT compiler announces by mapping it as code.
pub fn open_jitdump(raw: &RawMapping) -> Option<File> {
    let name = raw.path.rsplit(|&byte| byte == b'/').next()?;
    let MappedFile::Inode(inode) = raw.file else { return None };
    if !(raw.executable && name.starts_with(b"jit-") && name.ends_with(b".dump")) {
        return None;
    }
    let mut opened = routes(raw, raw.path, raw.task.pid).into_iter().filter_map(|path| open_regular(&path));
    opened.find(|&(_, stamp)| is_same_inode(inode, stamp)).map(|(file, _)| file)
}

enum Search {
    Found(Found),
    NotElf,
    Gone,
}

/// Memory that has a file's name but never was on a disk.
fn is_shared_memory(path: &[u8]) -> bool {
    ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"].iter().any(|name| path.starts_with(name.as_bytes()))
}

/// Never blocks on a FIFO, and never opens a device.
fn open_regular(path: &Path) -> Option<(File, Stamp)> {
    path.is_file()
        .then(|| stamped(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?))?
}

fn stamped(file: File) -> Option<(File, Stamp)> {
    let stamp = Stamp::of(&file.metadata().ok().filter(|metadata| metadata.is_file())?);
    Some((file, stamp))
}
