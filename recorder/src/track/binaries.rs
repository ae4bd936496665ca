//! Identifies each mapped binary and holds it open, so that it can be stored if a stack reaches it.
//!
//! A path proves nothing: the process may live in another mount namespace, and the file may have
//! been replaced since. A file is taken only if it has the build id or inode that the kernel reported.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use callgrove_format::identity::{Identity, Stamp};
use callgrove_format::kernel::{MappedFile, RawMapping};
use callgrove_format::record::Backing;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use crate::machine::Clock;

/// Something that a stack passed through, and that the analyzer will need.
pub enum Wanted {
    Vdso,
    File(Found),
}

/// A file that was seen to be the one that a process mapped.
pub struct Found {
    pub identity: Identity,
    pub stamp: Stamp,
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
pub struct Binary {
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
    mapped: FxHashMap<(Identity, Vec<u8>), Weak<Binary>>,
    /// Has one more reference for each binary that holds a descriptor.
    held: Rc<()>,
    most_held: usize,
    /// What stacks have reached since this was last emptied.
    pub wanted: Vec<Wanted>,
}

impl Binaries {
    pub fn new(clock: Clock) -> Self {
        let vdso = Rc::new(Binary { unsent: Cell::new(Some(Wanted::Vdso)), _held: None });
        let most_held = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize / 4;
        Self { clock, vdso, mapped: FxHashMap::default(), held: Rc::new(()), most_held, wanted: Vec::new() }
    }

    /// Says what lies behind an executable mapping that was made at `time`.
    pub fn identify(&mut self, time: u64, raw: &RawMapping, parent: u32) -> (Backing, Option<Rc<Binary>>) {
        let path = raw.path.strip_suffix(b" (deleted)").unwrap_or(raw.path);
        // A 32-bit process has a vDSO of its own, which is not the one that we can save.
        if path == b"[vdso]" && raw.start > u32::MAX.into() {
            return (Backing::Vdso, Some(self.vdso.clone()));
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
                let nothing = Rc::new(Binary { unsent: Cell::new(None), _held: None });
                return (backing(reported.unwrap_or(Identity::Unknown)), Some(nothing));
            }
        };
        let identity = found.identity.clone();
        if let Some(binary) = known(&identity) {
            return (backing(identity), Some(binary));
        }
        let held = (Rc::strong_count(&self.held) <= self.most_held).then(|| self.held.clone());
        found.file.take_if(|_| held.is_none());
        let binary = Rc::new(Binary { unsent: Cell::new(Some(Wanted::File(found))), _held: held });
        if self.mapped.len() == self.mapped.capacity() {
            self.mapped.retain(|_, binary| binary.strong_count() > 0);
        }
        self.mapped.insert((identity.clone(), path.to_vec()), Rc::downgrade(&binary));
        (backing(identity), Some(binary))
    }

    fn find(&self, time: u64, raw: &RawMapping, path: &[u8], parent: u32) -> Search {
        let pid = raw.task.pid;
        let within = |pid: u32| [format!("/proc/{pid}/root").as_bytes(), path].concat();
        let routes = [
            within(pid),
            format!("/proc/{pid}/exe").into_bytes(),
            format!("/proc/{pid}/map_files/{:x}-{:x}", raw.start, raw.start + raw.length).into_bytes(),
            within(parent),
            path.to_vec(),
        ];
        for route in routes {
            let path = PathBuf::from(OsStr::from_bytes(&route));
            let Some((file, stamp)) = open_regular(&path) else { continue };
            let identity = match raw.file {
                MappedFile::BuildId(id) if build_id(&file).flatten().as_deref() == Some(id) => {
                    Identity::BuildId(id.to_vec())
                }
                // Overlay file systems put a layer's number in the high bits.
                MappedFile::Inode(inode) if inode as u32 == stamp.inode as u32 => {
                    let rewritten =
                        (self.clock.real(time)..=self.clock.real(self.clock.now())).contains(&stamp.modified);
                    match build_id(&file) {
                        None => return Search::NotElf,
                        Some(_) if rewritten => continue,
                        Some(id) => id.map_or(Identity::Stamp(stamp), Identity::BuildId),
                    }
                }
                _ => continue,
            };
            return Search::Found(Found { identity, stamp, path, file: Some(file) });
        }
        Search::Gone
    }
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

/// `None` if the file is not ELF. Only the notes are read: the rings are waiting.
fn build_id(file: &File) -> Option<Option<Vec<u8>>> {
    fn read<Header: FileHeader>(file: &ReadCache<&File>) -> Option<Option<Vec<u8>>> {
        let header = Header::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).ok()?;
        let mut notes = segments
            .iter()
            .filter_map(|segment| segment.notes(endian, file).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok));
        let id = notes
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
        Some(id.map(|note| note.desc().to_vec()).filter(|id| !id.is_empty()))
    }
    let file = ReadCache::new(file);
    read::<elf::FileHeader64<Endianness>>(&file).or_else(|| read::<elf::FileHeader32<Endianness>>(&file))
}
